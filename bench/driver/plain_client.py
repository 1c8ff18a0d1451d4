"""What a SQL server takes from a batched client that has nothing to do but send."""

import time
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

from .data import Dataset
from .database import Database, Send
from .expected import Row

# The size of etl's pool, and about that of its transactions.
CONNECTIONS = 4
BATCH_ROWS = 2_600


def upsert_all(database: Database, dataset: Dataset) -> dict[str, float]:
    """Every batch is encoded before the clock starts. Each user's rows go over one connection, in order."""
    shares: list[list[Row]] = [[] for _ in range(CONNECTIONS)]
    for event in dataset.events():
        shares[event.user % CONNECTIONS].append(Row.of(event))
    with ExitStack() as cleanup:
        encoders = [cleanup.enter_context(database.upserter()) for _ in shares]
        queues = [list(map(encode, _batches(rows))) for encode, rows in zip(encoders, shares, strict=True)]
        with ThreadPoolExecutor(CONNECTIONS) as threads:
            cpu, sql_cpu, began = time.process_time(), database.cpu_seconds(), time.monotonic()
            list(threads.map(_send_all, queues))
            return {
                "rate": dataset.records / (time.monotonic() - began),
                "cpu_us": (time.process_time() - cpu) / dataset.records * 1e6,
                "sql_cpu_us": (database.cpu_seconds() - sql_cpu) / dataset.records * 1e6,
            }


def _batches(rows: Iterable[Row]) -> Iterator[list[Row]]:
    """PostgreSQL refuses a key twice in a statement, so a scaled-down dataset gives shorter batches."""
    batch: dict[int, Row] = {}
    for row in rows:
        if len(batch) == BATCH_ROWS or row.user_id in batch:
            yield list(batch.values())
            batch = {}
        batch[row.user_id] = row
    if batch:
        yield list(batch.values())


def _send_all(queue: Iterable[Send]) -> None:
    for send in queue:
        send()
