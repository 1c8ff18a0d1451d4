"""One value in each of its forms, and the registry that its framed form refers to."""

import base64
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.serialization import MessageField, SerializationContext

FORMATS = Path(__file__).resolve().parents[2] / "tests" / "formats"
SCHEMAS = FORMATS / "schemas"
OUTPUT = FORMATS / "samples"


@dataclass(frozen=True)
class Sample:
    name: str
    schema: str  # a file in SCHEMAS
    plain: bytes  # by Apache Avro's library, or Google's protobuf
    framed: bytes  # by Confluent's serializer
    json: str  # what the table of types makes of it, stated by hand
    message: str | None = None

    def entry(self) -> dict[str, object]:
        return {
            "name": self.name,
            "schema": self.schema,
            "message": self.message,
            "plain": base64.b64encode(self.plain).decode(),
            "framed": base64.b64encode(self.framed).decode(),
            "json": self.json,
        }


def json_object(fields: Mapping[str, str]) -> str:
    """Joins values that are JSON already, so that no digit passes through a float."""
    return "{" + ",".join(f'"{name}":{value}' for name, value in fields.items()) + "}"


def value_of(topic: str) -> SerializationContext:
    return SerializationContext(topic, MessageField.VALUE)


def registered(registry: SchemaRegistryClient) -> Sequence[dict[str, object]]:
    """Every version of every subject, in the order of their ids."""
    versions = [
        registry.get_version(subject, version)
        for subject in registry.get_subjects()
        for version in registry.get_versions(subject)
    ]
    entries = [
        {"subject": version.subject, "id": version.schema_id, **version.schema.to_dict()}
        for version in sorted(versions, key=lambda version: version.schema_id or 0)
    ]
    # Confluent's registry leaves out the type of an Avro schema, and an empty list of references.
    return [{key: value for key, value in entry.items() if value not in ("AVRO", [])} for entry in entries]
