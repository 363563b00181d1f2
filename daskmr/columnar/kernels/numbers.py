"""Python's ``int``, ``float`` and arithmetic on columns of int64, float64 and bool.

Digits are parsed eight at a time, as the bytes of a 64-bit word. That reads them where they lie in
their lines. Arrow's cast would need them gathered first, and each worker would have to import it.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from contextlib import suppress
from itertools import starmap
from typing import Any

import numpy as np

from daskmr.columnar import BadRows, Unsupported, only_if, require, require_rows
from daskmr.columnar.columns import Column, Nones, Tuples, merged, type_of, variants
from daskmr.columnar.columns.buffer import Array
from daskmr.columnar.columns.shapes import with_nulls
from daskmr.columnar.columns.text import Text

INT_LIMIT = 2**63
#: Every int up to this is a float too.
FLOAT_LIMIT = 2**53

_POWERS = 10 ** np.arange(19, dtype=np.int64)
_EACH_BYTE = 0x0101010101010101
_U = np.uint64


def magnitude(column: Array) -> int:
    """Return the largest absolute value in a column of ints."""
    return max(int(column.max(initial=0)), -int(column.min(initial=0)))


def _digit_word(text: Text, starts: Array, sizes: Array) -> Array:
    """Return up to eight digits as the bytes of a word, with zeros before them."""
    word = text.buffer.words(starts)
    word ^= _U(0x30 * _EACH_BYTE)
    word <<= (64 - 8 * sizes).view(_U)
    return word


def _eight_digits(word: Array) -> tuple[Array, Array]:
    """Read a word of digits, by adding neighbours three times. Flag one with other bytes."""
    wrong = ((word + _U(0x76 * _EACH_BYTE)) | word) & _U(0x80 * _EACH_BYTE) != 0
    word = (word * _U(10 << 8 | 1)) >> _U(8) & _U(0x00FF00FF00FF00FF)
    word = (word * _U(100 << 16 | 1)) >> _U(16) & _U(0x0000FFFF0000FFFF)
    word = (word * _U(10000 << 32 | 1)) >> _U(32)
    return word.view(np.int64), wrong


def _digits(text: Text, starts: Array, sizes: Array) -> tuple[Array, Array]:
    """Read spans of up to 18 digits, with none as 0. Flag the spans that are anything else."""
    longest = sizes.max(initial=0)
    if longest <= 1:
        digits = (text.buffer.padded.take(starts) - np.uint8(48)) * sizes
        return digits, digits > 9
    value, wrong = _eight_digits(_digit_word(text, starts, np.minimum(sizes, 8)))
    for offset in range(8, min(longest, 18), 8):
        more = (sizes - offset).clip(0, 8)
        places = np.minimum(starts + offset, text.buffer.size)
        tail, bad = _eight_digits(_digit_word(text, places, more))
        value = value * _POWERS.take(more) + tail
        wrong |= bad
    return value, wrong | (sizes > 18)


def _unsigned(text: Text) -> tuple[Array, Array]:
    """Return which rows begin with a minus sign, and where the rest of each row starts."""
    negative = (text.buffer.padded.take(text.starts) == ord("-")) & (text.sizes > 0)
    return negative, text.starts + negative


def _finish(text: Text, value: Array, unusual: Array, convert: Callable[[str], Any]) -> Array:
    """Let Python read the ``unusual`` rows, such as ``1_0``, ``+5`` and ``1e3``."""
    if unusual.any():
        rows = np.flatnonzero(unusual)
        strings = text.take(rows).tolist()
        try:
            value[rows] = np.fromiter(map(convert, strings), value.dtype)
        except (ValueError, OverflowError):
            numbers = dict.fromkeys(strings)
            for string in numbers:
                with suppress(ValueError):
                    numbers[string] = convert(string)
            found = np.array(list(map(numbers.__getitem__, strings)), object)
            are_numbers, are_good = found != None, np.ones(len(text), bool)  # noqa: E711
            rows, others, found = rows[are_numbers], rows[~are_numbers], found[are_numbers]
            if convert is int:
                are_good[rows] = (found >= -INT_LIMIT) & (found < INT_LIMIT)
                require_rows(are_good, "an int beyond 64 bits")
            value[rows], are_good[others] = found, False
            only_if(are_good, f"text that is no {convert.__name__}", value)
    return value


def to_int(column: Text | Array) -> Array:
    """Return ``int(row)``."""
    if isinstance(column, Text):
        value, wrong = _digits(column, column.starts, column.sizes)
        if wrong.any():
            rows = np.flatnonzero(wrong & column.has_affix("-", False) & (column.sizes > 1))
            starts, sizes = column.starts.take(rows) + 1, column.sizes.take(rows) - 1
            magnitudes, wrong[rows] = _digits(column, starts, sizes)
            value[rows] = -magnitudes
        return _finish(column, value, wrong | (column.sizes == 0), int)
    if column.dtype == np.float64:
        require_rows(np.abs(column) < float(INT_LIMIT), "a float that is no 64-bit int")
    return column.astype(np.int64, copy=False)


def _short_decimals(text: Text, starts: Array, sizes: Array) -> tuple[Array, Array, Array]:
    """Do ``_decimals`` on spans of up to eight bytes, by cutting the point out of the word."""
    word = _digit_word(text, starts, sizes)
    point = (word.view(np.uint8) == ord(".") ^ 0x30).view(_U)
    has_point = point != 0
    before = point - has_point
    mantissa, wrong = _eight_digits((word & before) << _U(8) | word & ~(before | point * _U(0xFF)))
    places = (point * _U(0x0706050403020100) >> _U(56)).view(np.int64)
    return mantissa, places, wrong | (point & before != 0) | (sizes <= has_point)


def _decimals(text: Text, starts: Array) -> tuple[Array, Array, Array]:
    """Return the digits of spans such as ``12.5``, and how many follow the point. Flag others."""
    point = text.find(b".")
    after = np.minimum(point + 1, text.ends)
    places = text.ends - after
    whole, wrong = _digits(text, starts, point - starts)
    fraction, also_wrong = _digits(text, after, places)
    digits = point - starts + places
    mantissa = whole * _POWERS.take(places, mode="clip") + fraction
    unusual = wrong | also_wrong | (digits == 0) | (digits > 18) | (mantissa > FLOAT_LIMIT)
    return mantissa, places, unusual


def to_float(column: Text | Array) -> Array:
    """Return ``float(row)``."""
    if not isinstance(column, Text):
        return column.astype(np.float64, copy=False)
    negative, starts = _unsigned(column)
    sizes = column.ends - starts
    mantissa, places, unusual = (
        _short_decimals(column, starts, sizes) if sizes.max() <= 8 else _decimals(column, starts)
    )
    # Both operands are exact floats, so the one division rounds as a full parser does.
    value = mantissa / _POWERS.take(places, mode="clip")
    if negative.any():
        value = np.where(negative, -value, value)
    return _finish(column, value, unusual, float)


def or_none(convert: type, text: Text) -> Any:
    """Return ``int(row)`` or ``float(row)``, or ``None`` for a row that is no such number."""
    try:
        return to_int(text) if convert is int else to_float(text)
    except BadRows as error:
        if error.rest is None:  # These are numbers, but too large.
            raise
        return with_nulls(error.rest, ~error.rows) if len(error.rest) else Nones(len(text))


def _require_floats(ints: Array) -> None:
    if magnitude(ints) > FLOAT_LIMIT:
        require_rows((ints <= FLOAT_LIMIT) & (ints >= -FLOAT_LIMIT), "an int too large for a float")


def arithmetic(operation: Callable[[Array, Array], Array], left: Array, right: Array) -> Array:
    """Return ``operation(left, right)``, for one of ``+ - * / // %``."""
    if operation in (operator.truediv, operator.floordiv, operator.mod):
        require_rows(right != 0, "a division by zero")
    if np.float64 in (left.dtype, right.dtype):
        left, right = to_float(left), to_float(right)
        if operation in (operator.floordiv, operator.mod):
            require_rows(np.isfinite(left) & np.isfinite(right), "an infinite operand")
    else:
        left, right = to_int(left), to_int(right)
        if operation is operator.truediv:
            _require_floats(left)
            _require_floats(right)
        else:
            bound = operator.mul if operation is operator.mul else operator.add
            if bound(magnitude(left), magnitude(right)) >= INT_LIMIT:
                # Half the limit leaves room for the rounding of this estimate.
                sizes = bound(np.abs(to_float(left)), np.abs(to_float(right)))
                require_rows(sizes < INT_LIMIT / 2, "an int beyond 64 bits")
    return operation(left, right)


def floats_or_ints(floats: Array, are_floats: Array) -> Column:
    """Return ``floats``, with an int in each row that only stands for one."""
    if are_floats.all() or not are_floats.any():
        return floats.astype(np.float64 if are_floats.all() else np.int64)
    kept, ints = np.flatnonzero(are_floats), np.flatnonzero(~are_floats)
    return merged([(kept, floats.take(kept)), (ints, floats.take(ints).astype(np.int64))])


def divided(left: Array, right: Array) -> Tuples:
    """Return ``divmod(left, right)`` of ints."""
    return Tuples(tuple(arithmetic(one, left, right) for one in (operator.floordiv, operator.mod)))


def shifted(name: str, column: Array, counts: Array) -> Array:
    """Return ``row << count`` for the name ``"lshift"``, or else ``row >> count``."""
    column, counts = to_int(column), to_int(counts)
    room = 63 - magnitude(column).bit_length() if name == "lshift" else 63
    require(counts.min() >= 0 and counts.max() <= room, "a shift that is out of range")
    return column << counts if name == "lshift" else column >> counts


def bisected(side: str, edges: Any, column: Array) -> Array:
    """Return ``bisect_left(edges, row)`` or ``bisect_right(edges, row)``."""
    is_exact = magnitude(column) <= FLOAT_LIMIT if type_of(column) is int else True
    require(is_exact and not np.isnan(column).any(), "a number that only Python can compare")
    return np.array(edges, np.float64).searchsorted(column, side)  # type: ignore[call-overload, no-any-return]


def compare(test: Callable[[Array, Array], Array], left: Array, right: Array) -> Array:
    """Return ``test(left, right)``. Python compares an int with a float without rounding it."""
    if {left.dtype.kind, right.dtype.kind} == {"i", "f"}:
        _require_floats(left if left.dtype.kind == "i" else right)
    return test(left, right)


def to_negatable_int(column: Array) -> Array:
    """Return ``int(row)``, unless a change of sign would overflow."""
    ints = to_int(column)
    require_rows(ints != -INT_LIMIT, "an int beyond 64 bits")
    return ints


def rounded(name: str, column: Array) -> Array:
    """Return the int that is the row's ``"floor"``, ``"ceil"`` or ``"rint"``."""
    return to_int(getattr(np, name)(column) if column.dtype == np.float64 else column)


def power(base: Array, exponent: Array) -> Array:
    """Return ``base ** exponent``."""
    if np.float64 not in (base.dtype, exponent.dtype):
        base, exponent = to_int(base), to_int(exponent)
        bits = magnitude(base).bit_length() * int(exponent.max())
        require(exponent.min() >= 0 and bits < 63, "a power that is no 64-bit int")
        return np.power(base, exponent)
    # Unlike ``np.power``, this is always the C library's ``pow``, which Python calls too.
    result: Array = np.float_power(base, exponent)
    require(np.isfinite(result).all(), "a power that is no finite float")
    return result


def to_places(column: Array, places: int) -> Array:
    """Return ``round(row, places)`` of floats, for up to 15 places."""
    scaled = column * 10.0**places
    nearest = np.rint(scaled)
    # The product is rounded too, so Python decides where it is close to a tie.
    unsure = np.flatnonzero(~((np.abs(scaled - nearest) < 0.499) & (np.abs(scaled) < 2.0**40)))
    result: Array = nearest / 10.0**places
    result[unsure] = [round(value, places) for value in column.take(unsure).tolist()]
    return result


def square_root(column: Array) -> Array:
    """Return ``math.sqrt(row)``, which every machine rounds alike."""
    require_rows(~(column < 0), "the square root of a negative number")
    return np.sqrt(to_float(column))


def by_math(function: Callable[..., float], *operands: Array) -> Array:
    """Call a function of ``math`` on each row. NumPy's own may round in another way."""
    rows = (np.require(operand, requirements="A").data for operand in operands)
    try:
        # `zip` reuses one tuple of arguments, where `map` would make one for each call.
        return np.fromiter(starmap(function, zip(*rows)), np.float64, len(operands[0]))
    except (ValueError, TypeError, ArithmeticError):
        raise Unsupported("an operand that is out of range") from None


def classified(test: str, column: Array) -> Array:
    """Return ``math.isnan(row)``, or another such ``test``."""
    return getattr(np, test)(column)  # type: ignore[no-any-return]


def is_instance(column: Any, classes: Any) -> Array:
    """Return ``isinstance(row, classes)``."""
    found = np.empty(len(column), bool)
    for rows, one in variants(column):
        require(type_of(one) is not object, "values of several types")
        found[rows] = issubclass(type_of(one), classes)
    return found


def widened(array: Array) -> Array:
    """Return an array of any numpy ints, floats or bools as a column."""
    require(array.dtype.kind in "iufb" and array.dtype.itemsize <= 8, f"numbers of {array.dtype}")
    if array.dtype == np.uint64:
        require(int(array.max(initial=0)) < INT_LIMIT, "an int beyond 64 bits")
    wide = {"f": np.float64, "b": np.bool_}.get(array.dtype.kind, np.int64)
    return array.astype(wide, copy=False)
