"""Throughput, CPU and memory while upserting a full topic into a SQL table."""

from . import plain_client
from .backlog import Stopwatch
from .job import Job, Run
from .rig import PLAIN, Figures, Rig
from .store import fresh_store


def upserts(rig: Rig, job: Job, contender: str) -> Figures:
    assert job.database
    wanted = job.expected()
    with job.database.fresh() as database:
        if contender == PLAIN:
            figures = plain_client.upsert_all(database, job.dataset)
        else:
            rig.kafka.page_in(job.dataset)
            with fresh_store() as store:
                run = Run(job, rig.kafka.brokers, store, job.dataset.topic, database)
                stopwatch = Stopwatch(rig, run)
                with rig.etl.running(run) as process:
                    figures = stopwatch.measure(
                        process, lambda: database.wait_until_written(wanted, job.dataset, process)
                    )
        database.verify(wanted)
    return figures
