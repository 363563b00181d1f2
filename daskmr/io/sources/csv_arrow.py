"""CSV lines as an Arrow table, wherever Arrow is sure to read them as ``csv`` does."""

from __future__ import annotations

import codecs
import struct

import numpy as np
import pyarrow as pa
import pyarrow.csv as arrow_csv

from daskmr.io.sources.csv_layout import Layout
from daskmr.io.sources.rows import Converters

_ARROW_TYPES = {None: pa.string(), int: pa.int64(), float: pa.float64()}


def as_table(data: bytes, layout: Layout, converters: Converters) -> pa.Table | None:
    """Return the rows of ``data``, or ``None`` if any of them needs the Python reader."""
    dialect = layout.dialect
    if dialect.spaced or data.startswith(codecs.BOM_UTF8):
        return None
    if any(kind not in (int, float) for kind in converters.values()):
        return None
    if converters and _has_c_numbers(data):
        return None
    quoted = dialect.quoting and b'"' in data
    if quoted and not _well_quoted(data, dialect.delimiter):
        return None
    try:
        table = arrow_csv.read_csv(
            pa.py_buffer(data),
            arrow_csv.ReadOptions(
                column_names=layout.names, use_threads=False, block_size=len(data) + 1
            ),
            arrow_csv.ParseOptions(
                delimiter=dialect.delimiter, quote_char=quoted and '"', newlines_in_values=quoted
            ),
            arrow_csv.ConvertOptions(
                column_types={name: _ARROW_TYPES[converters.get(name)] for name in layout.names},  # type: ignore[index]
                null_values=[""],
                check_utf8=not data.isascii(),
            ),
        )
    except pa.ArrowInvalid:
        return None
    # A column with no empty cell shows that no row is blank.
    return table if any(map(_is_full, table.columns)) else None


def _has_c_numbers(data: bytes) -> bool:
    """Look for ``0x1F`` and ``nan(1)``, which are numbers to Arrow but not to Python."""
    return any(mark[1:] in data and mark in data for mark in (b"0x", b"0X", b"n(", b"N("))


def _well_quoted(data: bytes, delimiter: str) -> bool:
    """Arrow reads ``"a"b`` as ``ab``, where the Python reader reports it."""
    import pyarrow.compute as pc  # Slow to import, and most files have no use for it.

    end = f"\\r\\n\\x{ord(delimiter):02x}"
    cell = f'(?:"(?:[^"]|"")*"|[^"{end}][^{end}]*|)'
    offsets = pa.py_buffer(struct.pack("=qq", 0, len(data)))
    whole = pa.Array.from_buffers(pa.large_binary(), 1, [None, offsets, pa.py_buffer(data)])
    return bool(pc.match_substring_regex(whole, f"\\A(?:{cell}[{end}])*{cell}\\z")[0].as_py())


def _is_full(column: pa.ChunkedArray) -> bool:
    if column.type != pa.string():
        return not column.null_count
    return all(
        np.diff(np.frombuffer(chunk.buffers()[1], np.int32, len(chunk) + 1, 4 * chunk.offset)).all()
        for chunk in column.chunks
        if len(chunk)
    )
