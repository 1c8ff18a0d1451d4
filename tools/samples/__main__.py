"""Writes the samples, the registry's contents and a descriptor set."""

import json
from collections.abc import Iterable

from confluent_kafka.schema_registry import SchemaRegistryClient

from . import avro_samples, protobuf_samples
from .sample import OUTPUT, registered


def write_lines(name: str, entries: Iterable[dict[str, object]]) -> None:
    lines = (json.dumps(entry, ensure_ascii=False) + "\n" for entry in entries)
    (OUTPUT / name).write_text("".join(lines), encoding="utf-8")


def main() -> None:
    # This scheme gives the client's own registry in memory.
    registry = SchemaRegistryClient.new_client({"url": "mock://samples"})
    samples = [*avro_samples.samples(registry), *protobuf_samples.samples(registry)]
    write_lines("values.jsonl", (sample.entry() for sample in samples))
    write_lines("registry.jsonl", registered(registry))
    (OUTPUT / "shop.desc").write_bytes(protobuf_samples.descriptor_set("shop.proto"))


if __name__ == "__main__":
    main()
