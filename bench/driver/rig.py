"""All that a measurement works with."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from .etl import Etl
from .flink import Flink
from .job import Job, Run
from .kafka import Kafka
from .store import fresh_store

ETL, FLINK, COMMON, CEILING = REDIS_CONTENDERS = ("etl", "flink", "flink-common", "ceiling")
PLAIN = "plain"
CONTENDERS = (*REDIS_CONTENDERS, PLAIN)

# One run's figures, by name. Those in report.METRICS are shown in the tables.
Figures = dict[str, float]


@dataclass
class Rig:
    kafka: Kafka
    etl: Etl
    flinks: dict[str, Flink]

    def contender(self, name: str) -> Etl | Flink:
        return self.etl if name == ETL else self.flinks[name]

    @contextmanager
    def run(self, job: Job) -> Iterator[Run]:
        """Sets a run up on an empty Redis, and checks what Redis holds once it is over."""
        self.kafka.page_in(job.dataset)
        wanted = job.expected()
        with fresh_store(job.shards) as store:
            if job.pipeline == "lookup":
                store.load_profiles()
            yield Run(job, self.kafka.brokers, store, job.dataset.topic)
            store.verify(wanted)
        self.kafka.delete_run_topics()
