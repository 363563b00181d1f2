"""Joining Parquet files of one schema without decoding their rows, which Arrow cannot do.

A file is its row groups, end to end, and then a footer that says where each one starts. So the
groups of all files are copied as they are, under one footer in which those offsets have moved. The
footer is a struct in Thrift's compact protocol, whose fields ``parquet.thrift`` numbers. The files
are daskmr's own, and have no page index or Bloom filter, which would hold offsets too.
"""

from __future__ import annotations

import io
from collections.abc import Iterable
from itertools import count
from typing import IO, Any

from daskmr.io.writers import COPY_BYTES

_MAGIC = b"PAR1"

# Thrift's types. A field that is a bool has its value in its type.
_TRUE, _FALSE, _BYTE, _I16, _I32, _I64, _DOUBLE, _BINARY, _LIST, _STRUCT = *range(1, 10), 12
_WIDTHS = {_TRUE: 0, _FALSE: 0, _BYTE: 1, _DOUBLE: 8}
_LONG_LIST = 15

# The fields of FileMetaData, RowGroup, ColumnChunk and ColumnMetaData.
_ROWS, _GROUPS = 3, 4
_CHUNKS, _GROUP_START, _ORDINAL = 1, 5, 7
_CHUNK_START, _COLUMN = 2, 3
_PAGE_STARTS = 9, 10, 11

#: A type and a value for each field's number. A list's value is its items' type, and the items.
Struct = dict[int, tuple[int, Any]]


def join(files: Iterable[IO[bytes]], target: IO[bytes]) -> None:
    """Write the rows of ``files``, of which there is at least one, to ``target``."""
    target.write(_MAGIC)
    groups, rows, shift = [], 0, 0
    for file in files:
        end = file.seek(-8, io.SEEK_END)
        end -= int.from_bytes(file.read(4), "little")
        file.seek(end)
        footer: Struct = _read(io.BytesIO(file.read()), _STRUCT)
        groups += [_moved(group, shift) for group in footer[_GROUPS][1][1]]
        rows += footer[_ROWS][1]
        for start in range(file.seek(len(_MAGIC)), end, COPY_BYTES):
            target.write(file.read(min(COPY_BYTES, end - start)))
        shift += end - len(_MAGIC)
    data = _written(footer | {_ROWS: (_I64, rows), _GROUPS: (_LIST, (_STRUCT, groups))}, _STRUCT)
    target.write(data + len(data).to_bytes(4, "little") + _MAGIC)


def _moved(group: Struct, shift: int) -> Struct:
    """Change a row group to start ``shift`` bytes later. An offset of 0 stands for none."""
    offsets = [(group, _GROUP_START)]
    for chunk in group[_CHUNKS][1][1]:
        offsets += [(chunk, _CHUNK_START), *((chunk[_COLUMN][1], page) for page in _PAGE_STARTS)]
    for struct, field in offsets:
        if field in struct and (offset := struct[field][1]):
            struct[field] = _I64, offset + shift
    group.pop(_ORDINAL, None)  # Only an encrypted file needs it.
    return group


def _read(data: IO[bytes], kind: int) -> Any:
    if kind in _WIDTHS:
        return data.read(_WIDTHS[kind])
    if kind in (_I16, _I32, _I64):
        zigzag = _read_varint(data)
        return zigzag >> 1 ^ -(zigzag & 1)
    if kind == _BINARY:
        return data.read(_read_varint(data))
    if kind == _LIST:
        length, item = divmod(data.read(1)[0], 16)
        length = _read_varint(data) if length == _LONG_LIST else length
        return item, [_read(data, max(item, _BYTE)) for _ in range(length)]  # A bool takes a byte.
    if kind != _STRUCT:
        raise ValueError(f"a Parquet footer has a field of the unknown type {kind}")
    struct: Struct = {}
    number = 0
    while head := data.read(1)[0]:
        step, kind = divmod(head, 16)
        number = number + step if step else _read(data, _I16)
        struct[number] = kind, _read(data, kind)
    return struct


def _read_varint(data: IO[bytes]) -> int:
    number = 0
    for shift in count(0, 7):
        number |= ((byte := data.read(1)[0]) & 0x7F) << shift
        if byte < 0x80:
            break
    return number


def _written(value: Any, kind: int) -> bytes:
    if kind in _WIDTHS:
        return bytes(value)
    if kind in (_I16, _I32, _I64):
        return _varint(value << 1 ^ value >> 63)
    if kind == _BINARY:
        return _varint(len(value)) + bytes(value)
    if kind == _LIST:
        item, items = value
        head = bytes([min(len(items), _LONG_LIST) << 4 | item])
        head += _varint(len(items)) if len(items) >= _LONG_LIST else b""
        return head + b"".join(_written(each, item) for each in items)
    parts, last = [], 0
    for number, (kind, field) in value.items():
        is_near = 0 < number - last < 16
        parts.append(bytes([(number - last if is_near else 0) << 4 | kind]))
        parts += [b"" if is_near else _written(number, _I16), _written(field, kind)]
        last = number
    return b"".join(parts) + b"\0"


def _varint(number: int) -> bytes:
    *lower, last = [number >> shift & 0x7F for shift in range(0, number.bit_length() or 1, 7)]
    return bytes([*(byte | 0x80 for byte in lower), last])
