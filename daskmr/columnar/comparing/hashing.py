"""The stable hashes of a column of keys, and which of its rows are equal to their neighbours.

``daskmr.shuffle.hashing.stable_hash`` defines the hash. These kernels give the same numbers, and
leave to it the keys that they have no quicker way for.
"""

from __future__ import annotations

import operator
from functools import cache, reduce
from itertools import count
from typing import Any
from zlib import crc32

import numpy as np

from daskmr.columnar import Unsupported
from daskmr.columnar.columns import (
    Coded,
    Column,
    Dicts,
    Lists,
    Maps,
    Mixed,
    Moments,
    Nones,
    Nullable,
    Objects,
    Tuples,
    Words,
    compacted,
    sliced,
)
from daskmr.columnar.columns.buffer import LOW_BYTES, Array
from daskmr.columnar.columns.text import Text
from daskmr.columnar.columns.words import width_for
from daskmr.core.equality import groupable, groupables
from daskmr.shuffle.hashing import GOLDEN, PRIME, stable_hash, stable_hashes

#: This many keys stay in the CPU's cache while they are worked on.
_ROWS_AT_ONCE = 2**14
#: Strings of more bytes than this are quicker to handle one by one.
_LONGEST = 47
#: Python hashes a number by its remainder on division by this prime.
_MODULUS = 2**61 - 1
#: The constants of xxHash, with which CPython mixes the hashes of a tuple's items.
_XX_1, _XX_2, _XX_5 = 11400714785074694791, 14029467366897019727, 2870177450012600261


def column_hashes(keys: Column) -> Array:
    """Return ``stable_hash`` of each row."""
    hashes = np.empty(len(keys), np.uint32)
    kernel = _hashes if _kernels_are_right() else _one_by_one
    for start in range(0, len(keys), _ROWS_AT_ONCE):
        stop = min(start + _ROWS_AT_ONCE, len(keys))
        hashes[start:stop] = kernel(sliced(keys, start, stop))
    return hashes


@cache
def _kernels_are_right() -> bool:
    """Tell whether this Python hashes numbers and tuples as 64-bit CPython always has."""
    sample = Tuples((np.array([-1, 2**62]), np.array([0.1, -1e300])))
    return bool((_hashes(sample) == _one_by_one(sample)).all())


def _one_by_one(keys: Column) -> Array:
    return np.array(stable_hashes(groupables(keys.tolist())), np.uint32)


def _hashes(keys: Column) -> Array:
    if isinstance(keys, Text):
        return text_hashes(keys)
    if isinstance(keys, Words):
        return _word_hashes(keys)
    if isinstance(keys, np.ndarray):
        return _number_hashes(keys)
    if isinstance(keys, Tuples):
        return _tuple_hashes(keys)
    if isinstance(keys, Lists) and keys.lengths().max() <= _LONGEST:
        return _list_hashes(keys)
    if isinstance(keys, Dicts) or (isinstance(keys, Maps) and keys.kind is dict):
        return _dict_hashes(keys)
    if isinstance(keys, Nones):
        return np.full(len(keys), stable_hash(None), np.uint32)
    if isinstance(keys, Nullable):
        return np.where(keys.valid, _hashes(keys.column), np.uint32(stable_hash(None)))
    if isinstance(keys, Moments):
        return _moment_hashes(keys)
    if isinstance(keys, Coded):
        used: Any = keys if len(keys.objects) <= len(keys) else compacted(keys)
        try:
            hashes = _moment_hashes(Moments.of(used.objects))
        except Unsupported:
            hashes = _one_by_one(Objects(used.objects))
        return np.asarray(hashes.take(used.codes))
    if isinstance(keys, Mixed):
        hashes = np.empty(len(keys), np.uint32)
        for tag, column in enumerate(keys.columns):
            hashes[keys.tags == tag] = _hashes(column) if len(column) else 0
        return hashes
    return _one_by_one(keys)


def _number_hashes(numbers: Array) -> Array:
    if numbers.dtype.kind == "f":
        if not np.isfinite(numbers).all():
            return _one_by_one(numbers)
        # A float is a whole number times a power of two, which here rotates its 61 bits.
        fractions, exponents = np.frexp(np.abs(numbers))
        whole = (fractions * 2.0**53).astype(np.uint64)
        turn = ((exponents - 53) % 61).astype(np.uint64)
        sizes = (whole << turn & np.uint64(_MODULUS)) | whole >> (np.uint64(61) - turn)
    elif numbers.min() >= 0 and numbers.max() < 2**32:
        return _spread(numbers.astype(np.uint64))
    else:
        sizes = np.abs(numbers).view(np.uint64) % np.uint64(_MODULUS)
    python_hashes = np.where(numbers < 0, -sizes.view(np.int64), sizes.view(np.int64))
    python_hashes[python_hashes == -1] = -2
    return _spread((python_hashes % PRIME).view(np.uint64))


def _spread(small: Array) -> Array:
    products = small * np.uint64(GOLDEN)
    # NumPy divides by a constant several times faster than it takes a remainder.
    products -= products // np.uint64(PRIME) * np.uint64(PRIME)
    return products.astype(np.uint32)


def _tuple_hashes(keys: Tuples) -> Array:
    parts: list[Any] = [_hashes(field) for field in keys.fields]
    if keys.kind is list:  # The form of a list is a tuple that starts with a tag.
        parts.insert(0, np.uint32(stable_hash(groupable([]).form[0])))
    return _mixed(parts, len(keys)).astype(np.uint32)


def _list_hashes(keys: Lists) -> Array:
    """Hash the rows of each length together, as tuples."""
    items, lengths = keys.flattened(), keys.lengths()
    of_items = _hashes(items) if len(items) else np.zeros(0, np.uint32)
    tag = [np.uint32(stable_hash(groupable([]).form[0]))] * (keys.kind is list)
    hashes, starts = np.empty(len(keys), np.uint32), lengths.cumsum() - lengths
    for length in np.flatnonzero(np.bincount(lengths)):
        rows = np.flatnonzero(lengths == length)
        parts = [of_items.take(starts.take(rows) + place) for place in range(length)]
        hashes[rows] = _mixed([*tag, *parts], len(rows)).astype(np.uint32)
    return hashes


def _dict_hashes(keys: Dicts | Maps) -> Array:
    """The form of a dict is a tag and the set of its items, whose hashes are added up."""
    total = np.zeros(len(keys), np.int64)
    if isinstance(keys, Dicts):
        for name, field in zip(keys.names, keys.fields):
            item = [np.uint32(stable_hash(name)), _hashes(field)]
            total += _mixed(item, len(keys)).astype(np.uint32)
    elif len(items := keys.entries.flattened()):
        np.add.at(total, keys.entries.owners(), _hashes(items).astype(np.int64))
    tag = np.uint32(stable_hash(groupable({}).form[0]))
    return _mixed([tag, _number_hashes(total)], len(keys)).astype(np.uint32)


def _mixed(parts: list[Any], rows: int) -> Array:
    """Return Python's hash of each tuple whose items have the hashes in ``parts``."""
    mixed = np.full(rows, _XX_5, np.uint64)
    for part in parts:
        mixed += np.multiply(part, _XX_2, dtype=np.uint64, casting="unsafe")
        mixed = mixed << np.uint64(31) | mixed >> np.uint64(33)
        mixed *= np.uint64(_XX_1)
    mixed += np.uint64(len(parts) ^ _XX_5 ^ 3527539)
    mixed[mixed.view(np.int64) == -1] = 1546275796
    return mixed.view(np.int64)


def _moment_hashes(moments: Moments) -> Array:
    """Hash the days, the seconds and the microseconds since the start of 1970."""
    seconds, micros = np.divmod(moments.instants(), 10**6)
    days, seconds = np.divmod(seconds, 86_400)
    days[days == -1] = -2
    return _spread((_mixed([days, seconds, micros], len(moments)) % PRIME).view(np.uint64))


# The hash of a string is the CRC of its bytes. That is the exclusive or of the CRC of as many zero
# bytes, and of what each byte changes, which depends only on its distance from the end. The
# strings of ``Words`` all end at one place, so each two columns of bytes are looked up in a table.


@cache
def _crcs_of_zeros() -> Array:
    return np.array([crc32(bytes(size)) for size in range(_LONGEST + 2)], np.uint32)


@cache
def _crc_changes(distance: int) -> Array:
    """Return what each two bytes change, if ``distance`` more bytes follow them."""
    first, second = (
        np.array([crc32(bytes([byte]) + bytes(after)) for byte in range(256)], np.uint32)
        ^ _crcs_of_zeros()[after + 1]
        for after in (distance + 1, distance)
    )
    return np.ravel(second[:, None] ^ first)


def _long_text_hashes(text: Text) -> Array:
    lines = text.as_lines().split(b"\n")[:-1]
    if len(lines) != len(text):  # Some string has an LF of its own.
        return _one_by_one(text)
    return np.fromiter(map(crc32, lines), np.uint32, len(lines))


def text_hashes(text: Text) -> Array:
    width = width_for(text)
    # A few long strings must not make the rest as wide.
    longest = _LONGEST if width > _LONGEST + 1 else max(15, 2 * text.sizes.sum() // len(text))
    if not (is_long := text.sizes > longest).any():
        return _word_hashes(Words.of(text, width))
    hashes = np.empty(len(text), np.uint32)
    of_long = _long_text_hashes if width > _LONGEST + 1 else text_hashes
    for chosen, kernel in (is_long, of_long), (~is_long, text_hashes):
        if len(rows := np.flatnonzero(chosen)):
            hashes[rows] = kernel(text.take(rows))
    return hashes


def _word_hashes(words: Words) -> Array:
    sizes, twos = words.sizes, words.data.view("<u2")
    if (longest := int(sizes.max())) > _LONGEST:
        return text_hashes(words.text())
    hashes = _crcs_of_zeros().take(sizes)
    for distance in range(0, longest, 2):
        place = twos.shape[1] - 1 - distance // 2
        # The first byte of all is the size.
        hashes ^= _crc_changes(distance).take(twos[:, place] if place else twos[:, 0] & 0xFF00)
    return hashes


def repeats(keys: Column, asked: Array) -> Array:
    """Say of each row but the first whether it is ``asked`` about, and equals the row before it.

    The answer may be no for keys that are the same in an unusual way, as NaNs are, or 1 and 1.0.
    """
    if not asked.any() or isinstance(keys, Nones):
        return asked
    if isinstance(keys, np.ndarray):
        return asked & (keys[1:] == keys[:-1])  # type: ignore[no-any-return]
    if isinstance(keys, Text):
        return _text_repeats(keys, asked & (keys.sizes[1:] == keys.sizes[:-1]))
    if isinstance(keys, Tuples | Dicts | Words):
        fields: Any = keys.data.view(np.uint64).T if isinstance(keys, Words) else keys.fields
        return reduce(lambda so_far, field: repeats(field, so_far), fields, asked)
    if isinstance(keys, Nullable):
        asked = repeats(keys.valid, asked)
        return repeats(keys.column, asked & keys.valid[1:]) | (asked & ~keys.valid[1:])
    if isinstance(keys, Moments):
        return repeats(keys.instants(), asked)
    if isinstance(keys, Coded):
        # Stacking leaves equal objects under several codes.
        codes = dict(zip(keys.objects, count()))
        return repeats(np.array([codes[one] for one in keys.objects]).take(keys.codes), asked)
    if isinstance(keys, Mixed):
        asked = repeats(keys.tags, asked)
        for tag, column in enumerate(keys.columns):
            before = np.flatnonzero(keys.tags == tag)[1:] - 1
            asked[before] = repeats(column, asked.take(before))
        return asked
    return _repeats_one_by_one(keys, asked)


def _repeats_one_by_one(keys: Column, asked: Array) -> Array:
    answers, before = asked.copy(), np.flatnonzero(asked)
    for start in range(0, len(before), _ROWS_AT_ONCE // 8):
        some = before[start : start + _ROWS_AT_ONCE // 8]
        answers[some] = list(map(operator.eq, *(keys.take(some + n).tolist() for n in (0, 1))))
    return answers


def _text_repeats(text: Text, asked: Array) -> Array:
    """Compare strings of equal sizes, a word at a time."""
    rows: Any = None
    answers, starts, sizes = asked, text.starts, text.sizes
    for offset in range(0, 4 * _LONGEST, 8):
        if 2 * np.count_nonzero(asked) < len(asked):
            # Only the rows that are asked about, and those before them, are read from here on.
            kept = np.flatnonzero(np.append(asked, False) | np.append(False, asked))
            rows = kept if rows is None else rows.take(kept)
            starts, sizes, asked = starts.take(kept), sizes.take(kept), asked.take(kept[:-1])
        places = starts + np.minimum(sizes, offset) if offset else starts
        words = text.buffer.words(places) & LOW_BYTES.take(sizes - offset, mode="clip")
        differ = asked & (words[1:] != words[:-1])
        asked = asked & ~differ & (sizes[1:] > offset + 8)
        answers[np.flatnonzero(differ) if rows is None else rows[:-1][differ]] = False
        if not asked.any():
            return answers
    unsettled = np.zeros_like(answers)
    unsettled[np.flatnonzero(asked) if rows is None else rows[:-1][asked]] = True
    return (answers & ~unsettled) | _repeats_one_by_one(text, unsettled)
