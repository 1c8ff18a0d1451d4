"""The time from producing a record to its key being visible in Redis, under a steady load."""

import gc
import statistics
import time

from confluent_kafka import KafkaError, Message
from redis.client import PubSub

from .job import Job, Run
from .kafka import Kafka
from .process import PATIENCE, BenchError, Process
from .rig import Figures, Rig

RATE = 10_000
# The Java producer's default linger. A request each millisecond would saturate a small machine's broker.
TICK_SECONDS = 0.005
PER_TICK = round(RATE * TICK_SECONDS)
# The first part of the load is not counted.
SETTLING_SHARE = 0.2
CHANNEL = "__keyspace@0__:view:"
# One record in ten is watched: those whose user id ends in this digit.
WATCHED_DIGIT = 7


def latency(rig: Rig, job: Job, contender: str) -> Figures:
    with rig.run(job) as run:
        run.topic, run.low_latency = run.name, True
        rig.kafka.create(run.topic, job.dataset.partitions)
        run.store.first.call("CONFIG", "SET", "notify-keyspace-events", "K$")
        with rig.contender(contender).running(run) as process:
            load = Load(rig.kafka, run)
            load.prime(process)
            # A pause of the driver's own must not count against the contender.
            gc.disable()
            try:
                delays = load.play()
            finally:
                gc.enable()
            run.store.wait_until_written(job.expected(), process)
    return {
        "p50_ms": _percentile_ms(delays, 50),
        "p99_ms": _percentile_ms(delays, 99),
        "broker_p99_ms": _percentile_ms(load.acknowledgements, 99),
    }


def _percentile_ms(seconds: list[float], rank: int) -> float:
    return statistics.quantiles(seconds[int(len(seconds) * SETTLING_SHARE) :], n=100)[rank - 1] * 1000


class Load:
    """Produces and listens on one thread. Each tick's records go to the next partition in turn."""

    def __init__(self, kafka: Kafka, run: Run) -> None:
        self._run = run
        self._producer = kafka.producer(linger_ms=0.5)
        self._records = [(str(event.user), event.json()) for event in run.job.dataset.events()]
        self._partitions = run.job.dataset.partitions
        self._seen: dict[int, float] = {}
        # For each tick, the seconds until the broker had its records: a part that no contender can save.
        self.acknowledgements: list[float] = []

    def prime(self, process: Process) -> None:
        """Returns once a record has come through from each partition."""
        for tick in range(self._partitions):
            self._produce(tick)
        store, written = self._run.store, self._partitions * PER_TICK * 9 // 10
        process.wait_for("its first writes", lambda: store.expiring_keys() >= written)

    def play(self) -> list[float]:
        """Returns each watched record's delay in seconds."""
        sent: dict[int, float] = {}
        with self._run.store.first.client.pubsub() as notifications:
            notifications.psubscribe(f"{CHANNEL}*{WATCHED_DIGIT}")
            notifications.get_message(timeout=PATIENCE)
            due = time.monotonic()
            for tick in range(self._partitions, len(self._records) // PER_TICK):
                due += TICK_SECONDS
                while (remaining := due - time.monotonic()) > 0:
                    self._listen(notifications, remaining)
                sent[tick] = time.monotonic()
                self._produce(tick)
            if time.monotonic() - due > 0.05 * len(sent) * TICK_SECONDS:
                raise BenchError(f"the driver could not produce {RATE} records a second")
            watched = len(sent) * PER_TICK // 10
            while len(self._seen) < watched:
                if time.monotonic() > due + PATIENCE:
                    raise BenchError(f"only {len(self._seen)} of {watched} watched records arrived")
                self._listen(notifications, 1)
        self._producer.flush(PATIENCE)
        return [moment - sent[user // PER_TICK] for user, moment in sorted(self._seen.items())]

    def _produce(self, tick: int) -> None:
        for index, (key, value) in enumerate(self._records[tick * PER_TICK : (tick + 1) * PER_TICK]):
            report = self._acknowledged if index == WATCHED_DIGIT else None
            self._producer.produce(self._run.topic, value, key, tick % self._partitions, on_delivery=report)
        self._producer.poll(0)

    def _acknowledged(self, _error: KafkaError | None, message: Message) -> None:
        # A record that Kafka refuses never arrives, which fails the run.
        self.acknowledgements.append(message.latency() or 0)

    def _listen(self, notifications: PubSub, seconds: float) -> None:
        if message := notifications.get_message(timeout=seconds):
            user = int(message["channel"][len(CHANNEL) :])
            self._seen.setdefault(user, time.monotonic())
