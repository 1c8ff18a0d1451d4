"""One Kafka broker in KRaft mode. Its seeded topics stay in the cache from one invocation to the next."""

import shutil
from collections.abc import Iterable
from contextlib import closing, suppress
from itertools import chain

from confluent_kafka import Consumer, KafkaException, Producer, TopicPartition
from confluent_kafka.admin import AdminClient
from confluent_kafka.cimpl import NewTopic

from .data import Dataset
from .expected import seeded_folder
from .places import CACHE, KAFKA_JARS, WORK
from .process import HOST, PATIENCE, BenchError, Process, free_ports

# Topics and groups whose names start with this belong to a single run.
RUN_PREFIX = "run-"

SETTINGS = """
process.roles=broker,controller
node.id=1
controller.listener.names=CONTROLLER
listener.security.protocol.map=PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT
auto.create.topics.enable=false
group.initial.rebalance.delay.ms=0
offsets.topic.num.partitions=1
offsets.topic.replication.factor=1
log.retention.ms=-1
log.segment.delete.delay.ms=1000
log.index.size.max.bytes=1048576
num.network.threads=2
num.io.threads=2
socket.send.buffer.bytes=-1
socket.receive.buffer.bytes=-1
"""


def _java(*arguments: str) -> list[str]:
    # The quick compiler alone: the optimising one would take a core from whoever is measured first.
    options = ["-XX:TieredStopAtLevel=1"]
    # A large young generation, so that the broker's pauses are too rare to set the latency's p99.
    options += ["-Xms1280m", "-Xmx1280m", "-Xmn1g", "-XX:+UseSerialGC", "-XX:+AlwaysPreTouch"]
    properties = [
        "-Djava.net.preferIPv4Stack=true",
        "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
        "-Dorg.slf4j.simpleLogger.log.kafka.server.KafkaRaftServer=info",
    ]
    return ["java", *options, *properties, "-cp", f"{KAFKA_JARS}/*", *arguments]


class Kafka:
    def __init__(self) -> None:
        for folder in CACHE.glob("seeded-*"):
            if folder != seeded_folder():
                shutil.rmtree(folder)
        self._data = seeded_folder() / "kafka"
        self.brokers, controller = (f"{HOST}:{port}" for port in free_ports(2))
        (WORK / "kafka.properties").write_text(
            f"{SETTINGS}log.dirs={self._data}\n"
            f"listeners=PLAINTEXT://{self.brokers},CONTROLLER://{controller}\n"
            f"controller.quorum.voters=1@{controller}\n"
        )
        if not (self._data / "meta.properties").exists():
            arguments = ["format", "--config", "kafka.properties", "--cluster-id", "ZXRsLWJlbmNoLWNsdXN0ZQ"]
            Process("kafka-format", _java("kafka.tools.StorageTool", *arguments)).finish()
        self.process = Process("kafka", _java("kafka.Kafka", "kafka.properties"))

    def connect(self) -> None:
        self.process.wait_for("serving", lambda: "Kafka Server started" in self.process.output(), 0.1)
        self._admin = AdminClient({"bootstrap.servers": self.brokers, "log_level": 0})
        self.delete_run_topics()

    def disconnect(self) -> None:
        del self._admin

    def producer(self, linger_ms: float) -> Producer:
        return Producer(
            {
                "bootstrap.servers": self.brokers,
                "enable.idempotence": True,
                "log_level": 3,
                "linger.ms": linger_ms,
                "batch.size": 65_536,
                "queue.buffering.max.messages": 0,
                "socket.nagle.disable": True,
            }
        )

    def create(self, topic: str, partitions: int) -> None:
        self._admin.create_topics([NewTopic(topic, partitions, 1)])[topic].result(PATIENCE)
        self.process.wait_for(f"creating {topic}", lambda: topic in self._topics())

    def delete_run_topics(self) -> None:
        self._delete(topic for topic in self._topics() if topic.startswith(RUN_PREFIX))

    def seed(self, dataset: Dataset) -> None:
        """Fills the dataset's topic, unless an earlier invocation has."""
        total = dataset.records + len(list(dataset.closing_events()))
        if dataset.topic in self._topics():
            if self._count(dataset) == total:
                return
            self._delete([dataset.topic])
        print(f"seeding {dataset.topic}", flush=True)
        self.create(dataset.topic, dataset.partitions)
        producer = self.producer(linger_ms=500)
        for event in chain(dataset.events(), dataset.closing_events()):
            value, partition = event.written_as(dataset.format), event.user % dataset.partitions
            producer.produce(dataset.topic, value, str(event.user), partition, timestamp=event.ts)
            # A record leaves the producer's queue only when its report is taken.
            producer.poll(0)
        producer.flush(PATIENCE)
        if self._count(dataset) != total:
            raise BenchError(f"Kafka did not take all {total} records of {dataset.topic}")

    def page_in(self, dataset: Dataset) -> None:
        """Reads the topic's files, so that no contender is the one to wait for the disk."""
        for segment in self._data.glob(f"{dataset.topic}-*/*.log"):
            with segment.open("rb") as file:
                while file.read(1 << 20):
                    pass

    def _topics(self) -> list[str]:
        return list(self._admin.list_topics(timeout=PATIENCE).topics)

    def _delete(self, topics: Iterable[str]) -> None:
        for topic in topics:
            self._admin.delete_topics([topic])[topic].result(PATIENCE)

    def _count(self, dataset: Dataset) -> int:
        ends: list[int] = []

        def counted() -> bool:
            # A broker that has just started refuses until it leads the partition.
            with suppress(KafkaException):
                while len(ends) < dataset.partitions:
                    partition = TopicPartition(dataset.topic, len(ends))
                    ends.append(consumer.get_watermark_offsets(partition, PATIENCE)[1])
            return len(ends) == dataset.partitions

        with closing(Consumer({"bootstrap.servers": self.brokers, "group.id": "unused"})) as consumer:
            self.process.wait_for(f"serving {dataset.topic}", counted, every=0.1)
        return sum(ends)
