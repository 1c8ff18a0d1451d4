"""PostgreSQL: its server, and its fastest ordinary upsert."""

import os
import signal
import subprocess
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import psycopg
from psycopg.adapt import PyFormat, Transformer
from psycopg.pq import ExecStatus, Format
from psycopg.pq.abc import PGresult

from .database import COLUMNS, REPLACED_COLUMNS, Database, Send
from .expected import Row
from .places import WORK
from .process import HOST, BenchError, Process

# PostgreSQL refuses to run as root, so root runs it as this user.
NOBODY = 65_534
# Root's cache is closed to that user. Unlike /tmp, this folder is on a disk.
OPEN_FOLDER = Path("/var/tmp")

ARRAY_TYPES = [
    psycopg.adapters.types[name].array_oid for name in ("int8", "int4", "text", "text", "int8", "int8")
]
UPSERT = (
    f"INSERT INTO views ({COLUMNS}) SELECT * FROM unnest($1, $2, $3, $4, $5, $6) "
    "ON CONFLICT (user_id) DO UPDATE SET amount = views.amount + excluded.amount, "
    + ", ".join(f"{column} = excluded.{column}" for column in REPLACED_COLUMNS)
)


def version() -> str:
    return subprocess.check_output([_program("postgres"), "--version"], text=True).split()[2]


class Postgres(Database):
    def _start(self, cleanup: ExitStack) -> None:
        user = NOBODY if os.geteuid() == 0 else None
        temporary = TemporaryDirectory(prefix="etl-postgres-", dir=OPEN_FOLDER if user else WORK)
        folder = Path(cleanup.enter_context(temporary))
        if user:
            os.chown(folder, user, user)
        command = [_program("initdb"), "-D", "data", "--username=etl", "--auth=trust"]
        command += ["--encoding=UTF8", "--no-locale"]
        Process("postgres-init", command, folder=folder, user=user).finish()

        command = [_program("postgres"), "-D", "data", "-h", HOST, "-p", str(self.port), "-k", ""]
        self.process = Process("postgres", command, folder=folder, user=user)
        # A server that is killed outright leaves its children and its shared memory behind.
        cleanup.callback(self.process.stop, signal.SIGQUIT)
        self.process.wait_for("serving", lambda: "ready to accept connections" in self.process.output())
        self.url = f"postgres://etl@{HOST}:{self.port}/postgres"
        self._connection = cleanup.enter_context(self._connect())

    def query(self, statement: str) -> Sequence[Sequence[Any]]:
        # A plan that is kept from when the table was empty might scan all of it.
        cursor = self._connection.execute(statement.encode(), prepare=False)
        return cursor.fetchall() if cursor.description else []

    @contextmanager
    def upserter(self) -> Iterator[Callable[[Sequence[Row]], Send]]:
        """The statement is prepared once, and each column of a batch is one binary array."""
        with self._connect() as connection:
            libpq, formats = connection.pgconn, [Format.BINARY] * len(ARRAY_TYPES)
            _check(libpq.prepare(b"upsert", UPSERT.encode(), ARRAY_TYPES))
            transformer = Transformer(connection)
            transformer.set_dumper_types(ARRAY_TYPES, Format.BINARY)

            def encode(rows: Sequence[Row]) -> Send:
                columns = [list(column) for column in zip(*rows, strict=True)]
                arrays: Any = transformer.dump_sequence(columns, [PyFormat.BINARY] * len(columns))
                return lambda: _check(libpq.exec_prepared(b"upsert", arrays, formats))

            yield encode

    def _connect(self) -> psycopg.Connection[Any]:
        # What is spelled out here is safe from PG* variables.
        return psycopg.connect(self.url, hostaddr=HOST, sslmode="disable", options="", autocommit=True)


def _check(result: PGresult) -> None:
    if result.status != ExecStatus.COMMAND_OK:
        raise BenchError(f"PostgreSQL refused the upsert: {result.get_error_message()}")


def _program(name: str) -> str:
    """That of the newest version in Debian's place for them, else from PATH."""
    servers = Path("/usr/lib/postgresql").glob("*/bin/postgres")
    newest = max(servers, key=lambda server: float(server.parent.parent.name), default=None)
    return str(newest.with_name(name)) if newest else name
