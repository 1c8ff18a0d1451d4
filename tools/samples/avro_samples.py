"""The Avro samples."""

import io
import json
import math
import struct
import warnings
from collections.abc import Iterator, Sequence
from datetime import UTC, date, datetime, time
from decimal import Decimal
from uuid import UUID

import avro.errors
import avro.io
import avro.name
import avro.schema
from confluent_kafka.schema_registry import Schema, SchemaReference, SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroSerializer

from .sample import SCHEMAS, Sample, json_object, value_of

UUID_TEXT = "0a1b2c3d-4e5f-4a6b-8c7d-9e0f1a2b3c4d"
NO_UUID, FULL_UUID = str(UUID(int=0)), str(UUID(int=2**128 - 1))

# The files that a schema takes names from, each after those that it uses itself.
REFERENCES = {
    "delivery.avsc": ("parts/address.avsc", "parts/customer.avsc"),
    "parts/customer.avsc": ("parts/address.avsc",),
}


def _big_decimal(digits: int, scale: int) -> bytes:
    """The library has no `big-decimal`, which is the digits as bytes and then the scale."""
    out = io.BytesIO()
    encoder = avro.io.BinaryEncoder(out)
    encoder.write_bytes(digits.to_bytes(digits.bit_length() // 8 + 1, signed=True))
    encoder.write_int(scale)
    return out.getvalue()


def _number(text: str) -> tuple[Decimal, str]:
    return Decimal(text), text


def _span(months: int, days: int, ms: int) -> tuple[bytes, str]:
    return struct.pack("<III", months, days, ms), f'{{"months":{months},"days":{days},"milliseconds":{ms}}}'


ROWS = ("usual", "lowest", "highest")

# For each field of every_type.avsc and each of ROWS: the value, and the JSON that it arrives as.
EVERY_TYPE: dict[str, Sequence[tuple[object, str]]] = {
    "nothing": [(None, "null")] * 3,
    "flag": [(True, "true"), (False, "false"), (True, "true")],
    "small": [(7, "7"), (-(2**31), "-2147483648"), (2**31 - 1, "2147483647")],
    "large": [
        (2**53 + 1, "9007199254740993"),
        (-(2**63), "-9223372036854775808"),
        (2**63 - 1, "9223372036854775807"),
    ],
    "narrow": [(0.1, "0.1"), (-1.5, "-1.5"), (65504.25, "65504.25")],
    "wide": [(0.1, "0.1"), (5e-324, "5e-324"), (0.1 + 0.2, "0.30000000000000004")],
    "text": [("tea", '"tea"'), ("", '""'), ('"\\\n\x00é茶🍵', r'"\"\\\n\u0000é茶🍵"')],
    "blob": [(b"tea", '"dGVh"'), (b"", '""'), (b"\xfb\xff", '"+/8="')],
    "digest": [(b"abc", '"YWJj"'), (b"\0\0\0", '"AAAA"'), (b"\xff\xff\xff", '"////"')],
    "same_digest": [(b"abc", '"YWJj"')] * 3,
    "size": [("MEDIUM", '"MEDIUM"'), ("SMALL", '"SMALL"'), ("LARGE", '"LARGE"')],
    "numbers": [([1, -2, 3], "[1,-2,3]"), ([], "[]"), ([2**63 - 1], "[9223372036854775807]")],
    "labels": [({"a": "b", "c": None}, '{"a":"b","c":null}'), ({}, "{}"), ({'"': ""}, r'{"\"":""}')],
    "note": [("gift", '"gift"'), (None, "null"), ("null", '"null"')],
    "either": [(5, "5"), ("5", '"5"'), ({"x": 5}, '{"x":5}')],
    "chain": [
        ({"next": {"next": None}}, '{"next":{"next":null}}'),
        ({"next": None}, '{"next":null}'),
        ({"next": {"next": {"next": None}}}, '{"next":{"next":{"next":null}}}'),
    ],
    "price": [_number("1300.00"), _number(f"-{'9' * 36}.99"), _number(f"{'9' * 36}.99")],
    "rate": [
        _number("0.000000000000000001"),
        _number("-0.500000000000000000"),
        _number("12345678901234567890.123456789012345678"),
    ],
    "any_scale": [
        (_big_decimal(12345, 3), "12.345"),
        (_big_decimal(-1, 30), f"-0.{'0' * 29}1"),
        (_big_decimal(10**30 + 1, 0), f"1{'0' * 29}1"),
    ],
    "day": [(date(2025, 1, 31), '"2025-01-31"'), (date.min, '"0001-01-01"'), (date.max, '"9999-12-31"')],
    "clock_ms": [
        (time(10), '"10:00:00"'),
        (time(), '"00:00:00"'),
        (time(23, 59, 59, 999_000), '"23:59:59.999"'),
    ],
    "clock_us": [
        (time(10, 0, 0, 250_000), '"10:00:00.25"'),
        (time(0, 0, 0, 1), '"00:00:00.000001"'),
        (time.max, '"23:59:59.999999"'),
    ],
    "at_ms": [
        (datetime(2025, 1, 31, 10, 0, 0, 250_000, UTC), '"2025-01-31T10:00:00.25Z"'),
        (datetime(1969, 12, 31, 23, 59, 59, 999_000, UTC), '"1969-12-31T23:59:59.999Z"'),
        (datetime(9999, 12, 31, 23, 59, 59, 0, UTC), '"9999-12-31T23:59:59Z"'),
    ],
    "at_us": [
        (datetime(2025, 1, 31, 10, 0, 0, 123_456, UTC), '"2025-01-31T10:00:00.123456Z"'),
        (None, "null"),
        (datetime(2100, 1, 1, tzinfo=UTC), '"2100-01-01T00:00:00Z"'),
    ],
    "at_ns": [
        (1_738_317_600_000_000_001, '"2025-01-31T10:00:00.000000001Z"'),
        (-(2**63), '"1677-09-21T00:12:43.145224192Z"'),
        (2**63 - 1, '"2262-04-11T23:47:16.854775807Z"'),
    ],
    "local_ms": [
        (1_738_317_600_000, '"2025-01-31T10:00:00"'),
        (0, '"1970-01-01T00:00:00"'),
        (1_738_317_600_500, '"2025-01-31T10:00:00.5"'),
    ],
    "uuid": [(text, f'"{text}"') for text in (UUID_TEXT, NO_UUID, FULL_UUID)],
    "short_uuid": [(UUID(text).bytes, f'"{text}"') for text in (UUID_TEXT, NO_UUID, FULL_UUID)],
    "span": [_span(1, 2, 3), _span(0, 0, 0), _span(2**32 - 1, 2**32 - 1, 2**32 - 1)],
    "custom": [(43, "43"), (-1, "-1"), (0, "0")],
}

NOT_FINITE = [math.nan, math.inf, -math.inf, 0.5]

# The name, the schema's file, the topic whose subject has it, the value and its JSON.
OTHERS: Sequence[tuple[str, str, str, object, str]] = (
    (
        "not finite",
        "not_finite.avsc",
        "not-finite",
        {"narrow": NOT_FINITE, "wide": NOT_FINITE},
        '{"narrow":[null,null,null,0.5],"wide":[null,null,null,0.5]}',
    ),
    (
        "order",
        "order.avsc",
        "orders",
        {"id": 7, "item": "tea", "total": Decimal("12.50")},
        '{"id":7,"item":"tea","total":12.50}',
    ),
    (
        "order v2",
        "order_v2.avsc",
        "orders",
        {"channel": "web", "id": 8, "total": Decimal("0.05"), "note": None},
        '{"channel":"web","id":8,"total":0.05,"note":null}',
    ),
    ("key", "order_key.avsc", "keys", {"region": "eu", "id": 7}, '{"region":"eu","id":7}'),
    ("id", "id.avsc", "ids", {"id": 7}, '{"id":7}'),
    ("text", "text.avsc", "texts", "seven", '"seven"'),
    (
        "delivery",
        "delivery.avsc",
        "deliveries",
        {"customer": {"name": "Ada", "home": {"city": "Oslo"}}, "to": {"city": "Bodø"}},
        '{"customer":{"name":"Ada","home":{"city":"Oslo"}},"to":{"city":"Bodø"}}',
    ),
)


def samples(registry: SchemaRegistryClient) -> Iterator[Sample]:
    def sample(name: str, file: str, topic: str, value: object, expected: str) -> Sample:
        serializer = AvroSerializer(
            registry, _schema(registry, file), conf={"subject.name.strategy.type": "TOPIC"}
        )
        framed = serializer(value, value_of(f"avro-{topic}"))
        assert framed is not None
        return Sample(f"avro {name}", file, _plain(file, value), framed, expected)

    for index, name in enumerate(ROWS):
        value = {field: cases[index][0] for field, cases in EVERY_TYPE.items()}
        expected = json_object({field: cases[index][1] for field, cases in EVERY_TYPE.items()})
        yield sample(name, "every_type.avsc", "every-type", value, expected)
    for other in OTHERS:
        yield sample(*other)


def _schema(registry: SchemaRegistryClient, file: str) -> Schema:
    """Registers the schemas that it refers to, each under its file's name."""
    references = []
    for part in REFERENCES.get(file, ()):
        registry.register_schema(part, _schema(registry, part))
        declared = json.loads((SCHEMAS / part).read_text())
        references.append(SchemaReference(f"{declared['namespace']}.{declared['name']}", part, 1))
    return Schema(json.dumps(json.loads((SCHEMAS / file).read_text())), "AVRO", references)


def _plain(file: str, value: object) -> bytes:
    names, out = avro.name.Names(), io.BytesIO()
    # The library takes a logical type that it does not know as the type beneath, which is how it is given.
    with warnings.catch_warnings(action="ignore", category=avro.errors.IgnoredLogicalType):
        for each in (*REFERENCES.get(file, ()), file):
            schema = avro.schema.make_avsc_object(json.loads((SCHEMAS / each).read_text()), names)
    avro.io.DatumWriter(schema).write(value, avro.io.BinaryEncoder(out))
    return out.getvalue()
