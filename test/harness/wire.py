"""Just enough of DataHub's binary formats to build requests and replies by hand."""

import struct
from collections import defaultdict
from typing import Any

PROTOBUF = "application/x-protobuf"
BATCH = "application/x-binary"


def crc32c(data: bytes) -> int:
    crc = 0xFFFFFFFF
    for byte in data:
        crc ^= byte
        for _ in range(8):
            crc = crc >> 1 ^ (0x82F63B78 if crc & 1 else 0)
    return crc ^ 0xFFFFFFFF


def frame(content: bytes) -> bytes:
    return b"DHUB" + struct.pack(">II", crc32c(content), len(content)) + content


def unframe(body: bytes) -> bytes:
    if body != frame(body[12:]):
        raise ValueError("the frame's header does not fit its message")
    return body[12:]


def varint(number: int) -> bytes:
    number &= (1 << 64) - 1
    return bytes([number]) if number < 0x80 else bytes([number & 0x7F | 0x80]) + varint(number >> 7)


def message(*pairs: tuple[int, int | bytes]) -> bytes:
    """A protobuf message of (field number, value) pairs."""
    return b"".join(varint(number << 3) + varint(value) if isinstance(value, int)
                    else varint(number << 3 | 2) + varint(len(value)) + value
                    for number, value in pairs)


def fields(data: bytes) -> dict[int, list[Any]]:
    """The values of each field of a protobuf message."""
    position = 0

    def next_varint() -> int:
        nonlocal position
        position += 1
        byte = data[position - 1]
        return byte if byte < 0x80 else byte & 0x7F | next_varint() << 7

    found: dict[int, list[Any]] = defaultdict(list)
    while position < len(data):
        tag, number = next_varint(), next_varint()
        if tag & 7 == 0:
            found[tag >> 3].append(number - (number >> 63 << 64))
        else:
            found[tag >> 3].append(data[position:position + number])
            position += number
    return found


def cells(*values: bytes | None) -> bytes:
    """The data of a protobuf record."""
    return message(*((1, b"" if value is None else message((1, value))) for value in values))


def avro_batch(body: bytes, records: int, *, codec: int = 0, raw_size: int | None = None,
               schema_version: int = 0, field_count: int = 0, row_encoding: int = 2) -> bytes:
    """A batch of version 1 around a body as stored."""
    return b"DHUB" + struct.pack(
        "<IIIIHHiIII", 1, 40 + len(body), len(body) if raw_size is None else raw_size, crc32c(body),
        codec, row_encoding, schema_version, 40, records, field_count) + body
