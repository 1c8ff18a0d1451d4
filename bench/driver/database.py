"""A fresh SQL server for one run, and the table that the upserts go to."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any, Self

from . import expected
from .data import Dataset
from .expected import Contents, Row
from .process import PATIENCE, Process, free_ports

CREATE_TABLE = """
CREATE TABLE views (
    user_id bigint PRIMARY KEY, store_id integer NOT NULL, page varchar(100) NOT NULL,
    country varchar(2) NOT NULL, ts bigint NOT NULL, amount bigint NOT NULL
)
"""
COLUMNS = ", ".join(Row._fields)
REPLACED_COLUMNS = ("store_id", "page", "country", "ts")
# Records a second. A large backlog outlasts PATIENCE, so a writer also gets the time that this rate needs.
SLOWEST_RATE = 10_000

# Sends one batch, which is encoded already, and returns once it is committed.
Send = Callable[[], object]


class Database(ABC):
    """A server on its default settings. Making one starts it, and `cleanup` then ends and removes it."""

    process: Process
    url: str

    def __init__(self, cleanup: ExitStack) -> None:
        [self.port] = free_ports(1)
        self._start(cleanup)

    @classmethod
    @contextmanager
    def fresh(cls) -> Iterator[Self]:
        with ExitStack() as cleanup:
            database = cls(cleanup)
            database.query(CREATE_TABLE)
            yield database

    @abstractmethod
    def _start(self, cleanup: ExitStack) -> None: ...

    @abstractmethod
    def query(self, statement: str) -> Sequence[Sequence[Any]]:
        """Commits the statement, and gives its rows."""

    @abstractmethod
    def upserter(self) -> AbstractContextManager[Callable[[Sequence[Row]], Send]]:
        """Opens a connection, and gives the function that encodes a batch for it."""

    def cpu_seconds(self) -> float:
        return self.process.family_cpu_seconds()

    def wait_until_written(self, wanted: Contents, dataset: Dataset, writer: Process) -> float:
        """Returns when the last write was seen.

        A partition's records are committed in order, so it is enough to look for the last row of each. That
        costs the server one read by primary key for each look.
        """
        last: dict[int, bytes] = {}
        for key in reversed(wanted):
            last.setdefault(int(key) % dataset.partitions, key)
            if len(last) == dataset.partitions:
                break
        keys = list(last.values())

        def written() -> bool:
            while keys and self._contents(f"user_id = {int(keys[-1])}") == {keys[-1]: wanted[keys[-1]]}:
                keys.pop()
            return not keys

        patience = PATIENCE + dataset.records / SLOWEST_RATE
        return writer.wait_for("writing all rows", written, patience=patience)

    def verify(self, wanted: Contents) -> None:
        """Every row is there, and there are no others."""
        found: Contents = {}
        condition = "true"
        while chunk := self._contents(f"{condition} ORDER BY user_id LIMIT 100000"):
            found.update(chunk)
            condition = f"user_id > {int(next(reversed(chunk)))}"
        expected.compare(found, wanted, "the table")

    def _contents(self, condition: str) -> Contents:
        rows = self.query(f"SELECT {COLUMNS} FROM views WHERE {condition}")
        return {str(row[0]).encode(): expected.encode(row).encode() for row in rows}
