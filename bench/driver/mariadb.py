"""MariaDB: its server, and its fastest ordinary upsert."""

import getpass
import shutil
import subprocess
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from tempfile import TemporaryDirectory
from typing import Any

import pymysql

from .database import COLUMNS, REPLACED_COLUMNS, Database, Send
from .expected import Row
from .places import WORK
from .process import HOST, Process

# Debian leaves /usr/sbin out of an ordinary user's PATH.
SERVER = shutil.which("mariadbd") or "/usr/sbin/mariadbd"

UPDATES = "amount = amount + VALUES(amount), " + ", ".join(
    f"{column} = VALUES({column})" for column in REPLACED_COLUMNS
)


def version() -> str:
    return subprocess.check_output([SERVER, "--version"], text=True).split()[2].partition("-")[0]


class MariaDb(Database):
    def _start(self, cleanup: ExitStack) -> None:
        folder = cleanup.enter_context(TemporaryDirectory(prefix="mariadb-", dir=WORK))
        options = ["--no-defaults", f"--datadir={folder}", "--skip-name-resolve"]
        command = ["mariadb-install-db", *options, "--auth-root-authentication-method=normal"]
        Process("mariadb-init", [*command, "--skip-test-db"]).finish()

        options += [f"--bind-address={HOST}", f"--port={self.port}", "--socket=socket"]
        # It runs as root only when told to.
        self.process = Process("mariadb", [SERVER, *options, f"--user={getpass.getuser()}"])
        cleanup.callback(self.process.kill)
        self.process.wait_for("serving", lambda: "ready for connections" in self.process.output())
        self.url = f"mysql://root@{HOST}:{self.port}/bench"
        self._cursor = cleanup.enter_context(self._connect()).cursor()
        self.query("CREATE DATABASE bench CHARACTER SET utf8mb4")
        self.query("USE bench")

    def query(self, statement: str) -> Sequence[Sequence[Any]]:
        self._cursor.execute(statement)
        return list(self._cursor.fetchall())

    @contextmanager
    def upserter(self) -> Iterator[Callable[[Sequence[Row]], Send]]:
        """A batch is the text of one statement."""
        with self._connect("bench") as connection:
            # As etl does. The default level also locks the gaps between rows, where writers would meet.
            connection.query("SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED")
            cursor = connection.cursor()

            def encode(rows: Sequence[Row]) -> Send:
                values = ",".join(cursor.mogrify("(%s,%s,%s,%s,%s,%s)", row) for row in rows)
                statement = f"INSERT INTO views ({COLUMNS}) VALUES {values} ON DUPLICATE KEY UPDATE {UPDATES}"
                encoded = statement.encode()
                return lambda: connection.query(encoded)

            yield encode

    def _connect(self, database: str | None = None) -> "pymysql.Connection[pymysql.cursors.Cursor]":
        return pymysql.connect(
            host=HOST, port=self.port, user="root", database=database, autocommit=True, ssl_disabled=True
        )
