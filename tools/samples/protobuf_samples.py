"""The Protobuf samples, and a descriptor set."""

import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.confluent.type import decimal_pb2
from confluent_kafka.schema_registry.protobuf import ProtobufSerializer
from google.protobuf import message_factory, text_format
from google.protobuf.descriptor_pb2 import FileDescriptorSet
from google.protobuf.descriptor_pool import DescriptorPool
from google.type import date_pb2, timeofday_pb2  # type: ignore[import-untyped]

from .sample import SCHEMAS, Sample, json_object, value_of

ROWS = ("usual", "lowest", "highest", "unset")


def _integers(usual: int, lowest: int, highest: int) -> list[tuple[str, str | None]]:
    return [*((str(number), str(number)) for number in (usual, lowest, highest)), ("", "0")]


def _decimal(digits: int, scale: int) -> str:
    escaped = "".join(f"\\x{byte:02x}" for byte in digits.to_bytes(digits.bit_length() // 8 + 1, signed=True))
    return f"{{value: '{escaped}' precision: {len(str(abs(digits)))} scale: {scale}}}"


ABSENT = ("", None)
INT32, INT64 = _integers(-7, -(2**31), 2**31 - 1), _integers(2**53 + 1, -(2**63), 2**63 - 1)
UINT32, UINT64 = _integers(7, 0, 2**32 - 1), _integers(2**63, 0, 2**64 - 1)

# For each field of every_type.proto and each of ROWS: the value in Protobuf's text format, which is
# empty if it is not set, and the JSON that it arrives as, which is None if it is absent.
EVERY_TYPE: dict[str, Sequence[tuple[str, str | None]]] = {
    "flag": [("true", "true"), ("false", "false"), ("true", "true"), ("", "false")],
    "small": INT32,
    "large": INT64,
    "small_unsigned": UINT32,
    "large_unsigned": UINT64,
    "small_zigzag": INT32,
    "large_zigzag": INT64,
    "small_fixed": UINT32,
    "large_fixed": UINT64,
    "small_signed_fixed": INT32,
    "large_signed_fixed": INT64,
    "narrow": [("0.1", "0.1"), ("-1.5", "-1.5"), ("65504.25", "65504.25"), ("", "0.0")],
    "wide": [("0.1", "0.1"), ("5e-324", "5e-324"), ("0.30000000000000004",) * 2, ("", "0.0")],
    "text": [("'tea'", '"tea"'), ("''", '""'), (r"'\"\\\n\0é茶🍵'", r'"\"\\\n\u0000é茶🍵"'), ("", '""')],
    "blob": [("'tea'", '"dGVh"'), ("''", '""'), (r"'\xfb\xff'", '"+/8="'), ("", '""')],
    "size": [("MEDIUM", '"MEDIUM"'), ("-1", "-1"), ("LARGE", '"LARGE"'), ("", '"SMALL"')],
    "numbers": [("[1,-2,3]",) * 2, ("[0]",) * 2, ("[9223372036854775807]",) * 2, ("", "[]")],
    "words": [('["a","b"]',) * 2, ('[""]',) * 2, ('["é"]',) * 2, ("", "[]")],
    "links": [("[{}, {next {}}]", '[{},{"next":{}}]'), ("[{}]", "[{}]"), ("", "[]"), ("", "[]")],
    "labels": [
        ("{key: 'a' value: 'b'}", '{"a":"b"}'),
        ("{key: '' value: ''}", '{"":""}'),
        ("{key: '\"' value: 'é'}", r'{"\"":"é"}'),
        ("", "{}"),
    ],
    "sizes": [
        ("{key: 7 value: LARGE}", '{"7":"LARGE"}'),
        ("{key: -9223372036854775808 value: SMALL}", '{"-9223372036854775808":"SMALL"}'),
        ("", "{}"),
        ("", "{}"),
    ],
    "maybe": [("7", "7"), ("0", "0"), ABSENT, ABSENT],
    "count": [("5", "5"), ("0", "0"), ABSENT, ABSENT],
    "name": [ABSENT, ABSENT, ("'five'", '"five"'), ABSENT],
    "chain": [("{next {}}", '{"next":{}}'), ("{}", "{}"), ABSENT, ABSENT],
    "wrapped_number": [("{value: 7}", "7"), ("{}", "0"), (f"{{value: {2**63 - 1}}}", str(2**63 - 1)), ABSENT],
    "wrapped_text": [("{value: 'tea'}", '"tea"'), ("{}", '""'), ABSENT, ABSENT],
    "at": [
        ("{seconds: 1738317600 nanos: 250000000}", '"2025-01-31T10:00:00.25Z"'),
        ("{seconds: -62135596800 nanos: 1}", '"0001-01-01T00:00:00.000000001Z"'),
        ("{seconds: 253402300799 nanos: 999999999}", '"9999-12-31T23:59:59.999999999Z"'),
        ABSENT,
    ],
    "span": [
        ("{seconds: 90}", '"90s"'),
        ("{nanos: -500000000}", '"-0.5s"'),
        ("{seconds: 315576000000 nanos: 1}", '"315576000000.000000001s"'),
        ABSENT,
    ],
    "anything": [
        (
            "{fields {key: 'a' value {list_value {values: [{number_value: 1.5}, {null_value: NULL_VALUE},"
            " {string_value: 'x'}, {bool_value: false}, {struct_value {}}]}}}}",
            '{"a":[1.5,null,"x",false,{}]}',
        ),
        ("{}", "{}"),
        ABSENT,
        ABSENT,
    ],
    "day": [
        ("{year: 2025 month: 1 day: 31}", '"2025-01-31"'),
        ("{year: 1 month: 1 day: 1}", '"0001-01-01"'),
        ("{year: 9999 month: 12 day: 31}", '"9999-12-31"'),
        ABSENT,
    ],
    "clock": [
        ("{hours: 10}", '"10:00:00"'),
        ("{}", '"00:00:00"'),
        ("{hours: 23 minutes: 59 seconds: 59 nanos: 999999999}", '"23:59:59.999999999"'),
        ABSENT,
    ],
    "price": [
        (_decimal(130000, 2), "1300.00"),
        (_decimal(1 - 10**38, 2), f"-{'9' * 36}.99"),
        (_decimal(10**38 - 1, 38), f"0.{'9' * 38}"),
        ABSENT,
    ],
    "last": [("true", "true"), ("false", "false"), ("true", "true"), ("", "false")],
}

# The name, the schema's file, the message, the topic whose subject has it, the value and its JSON.
OTHERS = (
    ("order", "shop.proto", "shop.Order", "orders", "id: 7 item: 'tea'", '{"id":7,"item":"tea"}'),
    (
        "order v2",
        "order_v2.proto",
        "shop.v2.Order",
        "orders",
        "id: 8 channel: 'web'",
        '{"id":8,"channel":"web"}',
    ),
    ("key", "shop.proto", "shop.OrderKey", "shop", "region: 'eu' id: 7", '{"region":"eu","id":7}'),
    (
        "delivery",
        "shop.proto",
        "shop.Delivery",
        "shop",
        "customer {name: 'Ada' home {city: 'Oslo'}} to {city: 'Bodø'}",
        '{"customer":{"name":"Ada","home":{"city":"Oslo"}},"to":{"city":"Bodø"}}',
    ),
    ("label", "shop.proto", "shop.Delivery.Parcel.Label", "shop", "code: 'A1'", '{"code":"A1"}'),
    ("bin", "shop.proto", "shop.Shelf.Bin", "shop", "row: 3", '{"row":3}'),
    (
        "proto2",
        "legacy.proto",
        "samples.Legacy",
        "legacy",
        "id: 0 loose: [1, 2] tight: [3, 4] Extra {remark: 'old'}",
        '{"id":0,"loose":[1,2],"tight":[3,4],"extra":{"remark":"old"}}',
    ),
)


def samples(registry: SchemaRegistryClient) -> Iterator[Sample]:
    def sample(name: str, file: str, message: str, topic: str, text: str, expected: str) -> Sample:
        pool = DescriptorPool()
        for compiled in FileDescriptorSet.FromString(descriptor_set(file)).file:
            pool.Add(compiled)
        kind = message_factory.GetMessageClass(pool.FindMessageTypeByName(message))
        value = text_format.Parse(text, kind())
        serializer = ProtobufSerializer(kind, registry, {"subject.name.strategy.type": "TOPIC"})
        framed = serializer(value, value_of(f"protobuf-{topic}"))
        assert framed is not None
        return Sample(f"protobuf {name}", file, value.SerializeToString(), framed, expected, message)

    for index, name in enumerate(ROWS):
        row = {field: cases[index] for field, cases in EVERY_TYPE.items()}
        text = "\n".join(f"{field}: {value}" for field, (value, _) in row.items() if value)
        expected = json_object({field: json for field, (_, json) in row.items() if json is not None})
        yield sample(name, "every_type.proto", "samples.EveryType", "every-type", text, expected)
    for other in OTHERS:
        yield sample(*other)


def descriptor_set(file: str) -> bytes:
    """What `protoc --include_imports` makes of a file."""
    with tempfile.TemporaryDirectory() as folder:
        known, output = Path(folder) / "known", Path(folder) / "output"
        modules = (decimal_pb2, date_pb2, timeofday_pb2)
        files = FileDescriptorSet()
        for module in modules:
            module.DESCRIPTOR.CopyToProto(files.file.add())
        known.write_bytes(files.SerializeToString())
        options = [f"-I{SCHEMAS}", f"--descriptor_set_in={known}", "--include_imports", f"-o{output}"]
        subprocess.run([sys.executable, "-m", "grpc_tools.protoc", *options, file], check=True)
        return output.read_bytes()
