"""The events as Avro and as Protobuf behind a schema registry's prefix, and a registry with both schemas."""

import json
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, HTTPServer

from .process import HOST

Fields = Mapping[str, int | str]

AVRO_ID, PROTOBUF_ID = 1, 2


def avro(fields: Fields) -> bytes:
    """No number is negative, so its zigzag form is its double."""
    parts = [_prefix(AVRO_ID)]
    for value in fields.values():
        if isinstance(value, int):
            parts.append(_varint(2 * value))
        else:
            text = value.encode()
            parts += [_varint(2 * len(text)), text]
    return b"".join(parts)


def protobuf(fields: Fields) -> bytes:
    """The zero after the prefix names the schema's first message. A field at its default is left out."""
    parts = [_prefix(PROTOBUF_ID), b"\0"]
    for number, value in enumerate(fields.values(), 1):
        if isinstance(value, int) and value:
            parts += [_varint(number << 3), _varint(value)]
        elif isinstance(value, str) and value:
            text = value.encode()
            parts += [_varint(number << 3 | 2), _varint(len(text)), text]
    return b"".join(parts)


@contextmanager
def registry(example: Fields) -> Iterator[str]:
    """Serves the schemas of records that have the fields of `example`, and gives its URL."""
    replies = {
        f"/schemas/ids/{AVRO_ID}": {"schema": _avro_schema(example)},
        f"/schemas/ids/{PROTOBUF_ID}": {"schema": _protobuf_schema(example), "schemaType": "PROTOBUF"},
    }

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            reply = replies.get(self.path.partition("?")[0])
            if reply is None:
                self.send_error(HTTPStatus.NOT_FOUND)
                return
            self.send_response(HTTPStatus.OK)
            self.end_headers()
            self.wfile.write(json.dumps(reply).encode())

        def log_request(self, code: int | str = "-", size: int | str = "-") -> None:
            """Only errors are logged."""

    with HTTPServer((HOST, 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://{HOST}:{server.server_port}"
        finally:
            server.shutdown()


def _avro_schema(example: Fields) -> str:
    types = {name: "long" if isinstance(value, int) else "string" for name, value in example.items()}
    fields = [{"name": name, "type": kind} for name, kind in types.items()]
    return json.dumps({"type": "record", "name": "Event", "fields": fields})


def _protobuf_schema(example: Fields) -> str:
    types = {name: "int64" if isinstance(value, int) else "string" for name, value in example.items()}
    fields = (f"{kind} {name} = {number};" for number, (name, kind) in enumerate(types.items(), 1))
    return f'syntax = "proto3"; message Event {{ {" ".join(fields)} }}'


def _prefix(schema_id: int) -> bytes:
    return b"\0" + schema_id.to_bytes(4)


def _varint(number: int) -> bytes:
    out = bytearray()
    while number > 0x7F:
        out.append(number & 0x7F | 0x80)
        number >>= 7
    out.append(number)
    return bytes(out)
