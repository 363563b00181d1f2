"""Items and slices of lists and tuples, and the lists that are made by rearranging items."""

from __future__ import annotations

from collections import deque
from typing import Any

import numpy as np

from daskmr.columnar import TooLarge, Unsupported, most_items, require, require_rows
from daskmr.columnar.columns import (
    Column,
    Lists,
    Tuples,
    as_lists,
    as_maps,
    stacked,
    type_of,
)
from daskmr.columnar.columns.arrays import ramps
from daskmr.columnar.columns.buffer import Array, Buffer
from daskmr.columnar.columns.text import CodedText, Text, encode
from daskmr.columnar.kernels import formatting
from daskmr.columnar.kernels.tables import Records
from daskmr.core.classes import lazy_dataclass

#: No kernel makes more items than this for a batch, unless its operand has as many already.
MAX_ITEMS = 2**22
#: Rows of one length get a column for each item if they have no more than this.
_MAX_WIDTH = 16


def require_room(lengths: Array, at_hand: int = 0) -> None:
    """Refuse any row whose new items would be too many, or else the batch if all of them would."""
    limit = max(most_items(MAX_ITEMS), at_hand)
    if lengths.sum(dtype=np.float64) > limit:
        require_rows(lengths <= limit, "too many items")
        raise TooLarge("too many items")


def ranges(column: Any) -> Lists:
    """Return what a loop over each row would meet. The rows may share their items."""
    if isinstance(column, Text):
        return _characters(column)
    if hasattr(column, "as_lists"):
        return column.as_lists()  # type: ignore[no-any-return]
    if isinstance(column, Records):
        return column.names()
    if issubclass(type_of(column), dict):
        return fields_of(as_maps(column).entries)[0]
    return as_lists(column)


def iterated(column: Any) -> Lists:
    """Like ``ranges``, but ``items`` has just the items of the rows, end to end."""
    lists = ranges(column)
    require_room(lengths := lists.lengths(), len(lists.items))
    return Lists.of_lengths(lists.flattened(), lengths)


def _characters(text: Text) -> Lists:
    """Return each row's characters as codes, so that a loop's calls are made once for each code."""
    require_room(lengths := text.lengths())
    if not len(text):
        return Lists.of_lengths(text, lengths)
    data, chars = formatting.glued([text]).buffer, list(map(chr, range(128)))
    if data.ascii:
        codes = data.bytes.astype(np.intp)
    else:
        codes = np.frombuffer(data.text.encode("utf-32-le"), "<u4").astype(np.intp)
        wide = np.flatnonzero(codes > 127)
        points = codes.take(wide)
        are_used = np.bincount(points) > 0
        chars += map(chr, np.flatnonzero(are_used).tolist())
        codes[wide] = (are_used.cumsum() + 127).take(points)
    return Lists.of_lengths(Text.of(chars).decoded(codes), lengths)


def fields_of(lists: Lists, kind: type = list) -> list[Lists]:
    """Turn lists of pairs, or of any sequences of one length, into a list for each place."""
    items = fixed(lists.items, len(lists.items) > 0)
    if not isinstance(items, Tuples):
        require(not len(items), "items of several lengths")
        items = Tuples((items, items))
    return [Lists(field, lists.starts, lists.ends, kind) for field in items.fields]


def fixed(column: Any, wanted: bool = True) -> Any:
    """Return a column of lists or tuples as ``Tuples`` if they are short and of one length."""
    if not wanted or not hasattr(column, "flattened") or type_of(column) not in (list, tuple):
        return column
    lengths = column.lengths()
    if not 0 < lengths[0] <= _MAX_WIDTH or (lengths != lengths[0]).any():
        return column
    return Tuples(tuple(item(column, n) for n in range(lengths[0])), type_of(column))


def converted(kind: type, column: Any) -> Column:
    """Return ``list(row)`` or ``tuple(row)``."""
    if isinstance(column, Tuples):
        return Tuples(column.fields, kind)
    if type_of(column) is kind:
        return column  # type: ignore[no-any-return]
    lists = ranges(column)
    return fixed(Lists(lists.items, lists.starts, lists.ends, kind), kind is tuple)  # type: ignore[no-any-return]


def item(column: Any, index: int | Array) -> Column:
    """Return ``row[index]``."""
    width = len(column.fields) if isinstance(column, Tuples) else 0
    if isinstance(index, int) and -width <= index < width:
        return column.fields[index]  # type: ignore[no-any-return]
    if hasattr(column, "item") and not isinstance(column, Tuples):
        return column.item(index)  # type: ignore[no-any-return]
    lists = ranges(column)
    require_rows(lists.lengths() > np.maximum(index, ~index), "an index out of range")
    if isinstance(index, int):
        return lists.items.take((lists.ends if index < 0 else lists.starts) + index)
    return lists.items.take(np.where(index < 0, lists.ends, lists.starts) + index)


def with_item(column: Any, index: int, values: Column) -> Column:
    """Return the lists as ``row[index] = value`` leaves them."""
    require_rows(column.lengths() > max(index, ~index), "an index out of range")
    if isinstance(column := fixed(column), Tuples):
        fields = list(column.fields)
        fields[index] = values
        return Tuples(tuple(fields), list)
    lists = iterated(column)
    rows = np.arange(size := len(lists.items))
    rows[(lists.ends if index < 0 else lists.starts) + index] = size + np.arange(len(lists))
    return Lists(stacked([lists.items, values]).take(rows), lists.starts, lists.ends)


def with_any_item(column: Any, indices: Array, values: Any) -> Tuples:
    """Do ``with_item`` for an index that varies, in short lists of numbers like ``values``."""
    is_flat = isinstance(column, Tuples) and isinstance(values, np.ndarray)
    require(is_flat and set(map(type_of, column.fields)) == {type_of(values)}, "unlike items")
    require_rows(np.maximum(indices, ~indices) < len(column.fields), "an index out of range")
    places = indices % len(column.fields)
    return Tuples(
        tuple(np.where(places == n, values, x) for n, x in enumerate(column.fields)), list
    )


def sliced(column: Any, start: Any = None, stop: Any = None, step: int | None = None) -> Any:
    """Return ``row[start:stop:step]``. Each bound is ``None``, an int or an array."""
    if not isinstance(start, np.ndarray) and not isinstance(stop, np.ndarray):
        if isinstance(column, Tuples) and (fields := column.fields[start:stop:step]):
            return Tuples(fields, column.kind)
        if step is None and hasattr(column, "slice"):
            return column.slice(slice(start, stop))
    require(step != 0 and hasattr(column, "lengths"), "a slice that only Python can take")
    lengths, step = column.lengths(), step or 1
    least, most = (0, lengths) if step > 0 else (-1, lengths - 1)

    def clamped(bound: Any, default: Any) -> Any:
        if bound is None:
            return default
        if np.min(bound, initial=0) >= 0:
            return np.minimum(bound, most)
        return np.minimum(np.maximum(bound + lengths * (bound < 0), least), most)

    first = clamped(start, least if step > 0 else most)
    end = clamped(stop, most if step > 0 else least)
    counts = np.maximum(-((first - end) // step) if step != 1 else end - first, 0)
    if isinstance(column, Text) and step == 1:
        return column.characters(first, first + counts)
    if isinstance(column, Text) and step == -1:
        return _reversed(column.characters(first + 1 - counts, first + 1))
    lists = ranges(column)
    starts = lists.starts + first
    if step == 1:
        return Lists(lists.items, starts, starts + counts, lists.kind)
    require_room(counts, len(lists.items))
    rows = starts.repeat(counts) + step * ramps(np.zeros_like(counts), counts)
    found = Lists.of_lengths(lists.items.take(rows), counts, lists.kind)
    return joined("", found) if isinstance(column, Text) else found


def _reversed(text: Text) -> Text:
    """Return ``row[::-1]``. In the reversed buffer, each row is as far from the other end."""
    buffer = Buffer(text.buffer.text[::-1].encode())
    return Text(buffer, buffer.size - text.ends, buffer.size - text.starts)


@lazy_dataclass(frozen=True, eq=False)
class Windows:
    """A column of deques that hold at most ``size`` items. Only compiled code has these."""

    lists: Lists
    size: int
    kind = deque

    def __len__(self) -> int:
        return len(self.lists)

    def take(self, rows: Array) -> Windows:
        """Return the given rows."""
        return Windows(self.lists.take(rows), self.size)

    def tolist(self) -> list[Any]:
        """Return the rows as Python objects."""
        return [deque(row, self.size) for row in self.lists.tolist()]

    def as_lists(self) -> Lists:
        """Return ``list(row)``."""
        return self.lists

    def lengths(self) -> Array:
        """Return ``len`` of each row."""
        return self.lists.lengths()


def windows(column: Any, size: int) -> Windows:
    """Return ``deque(row, size)``."""
    return Windows(sliced(ranges(column), -size), size)


def backwards(column: Any) -> Lists:
    """Return ``list(reversed(row))``."""
    return sliced(converted(list, ranges(column)), step=-1)  # type: ignore[no-any-return]


def chained(*columns: Any, kind: type = list) -> Lists:
    """Return the items of each row of all ``columns``, one after another."""
    parts = list(map(iterated, columns))
    lengths = np.stack([part.lengths() for part in parts], axis=1)
    shifts = np.cumsum([0, *(len(part.items) for part in parts[:-1])])
    starts = np.stack([part.starts for part in parts], axis=1) + shifts
    items = stacked([part.items for part in parts]).take(ramps(starts.ravel(), lengths.ravel()))
    return Lists.of_lengths(items, lengths.sum(axis=1), kind)


def concatenated(left: Any, right: Any) -> Column:
    """Return ``left + right``, for two lists or two tuples."""
    if isinstance(left, Tuples) and isinstance(right, Lists):
        right = fixed(right, len(right) > 0)
    if isinstance(left, Tuples) and isinstance(right, Tuples):
        return Tuples(left.fields + right.fields, left.kind)
    return chained(left, right, kind=type_of(left))


def flattened(column: Any) -> Lists:
    """Return ``list(chain.from_iterable(row))``."""
    outer = iterated(column)
    if not len(outer.items):
        return outer
    require(type_of(outer.items) is not str, "strings to chain")
    inner = ranges(outer.items)
    lengths = totals(inner.lengths(), outer)
    require_room(lengths, len(inner.items))
    return Lists.of_lengths(inner.flattened(), lengths)


def totals(amounts: Array, lists: Lists) -> Array:
    """Add up, for each row of ``lists``, the ints or bools that stand for its items."""
    sums = np.zeros(len(amounts) + 1, np.int64)
    amounts.cumsum(out=sums[1:])
    return sums.take(lists.ends) - sums.take(lists.starts)


def filtered(lists: Lists, are_kept: Array) -> Lists:
    """Keep some of the items of ``iterated`` lists."""
    if are_kept.all():
        return lists
    return Lists.of_lengths(lists.items.take(np.flatnonzero(are_kept)), totals(are_kept, lists))


def transposed(column: Any) -> Tuples:
    """Return ``list(zip(*row))``."""
    lists = iterated(column)
    require_rows(lists.lengths() > 0, "an empty list to transpose")
    return Tuples(tuple(fields_of(lists, tuple)), list)


def pairwise(column: Any) -> Lists:
    """Return ``list(itertools.pairwise(row))``."""
    lists = ranges(column)
    require_room(counts := np.maximum(lists.lengths() - 1, 0), len(lists.items))
    rows = ramps(lists.starts, counts)
    return Lists.of_lengths(Tuples((lists.items.take(rows), lists.items.take(rows + 1))), counts)


def _tuples(factors: list[Lists], after: int | None = None, distinct: bool = False) -> Lists:
    """Choose one item of each factor in every way, as nested loops would.

    With ``after``, a choice is at least that many places after the one before.
    """
    require(0 < len(factors) <= _MAX_WIDTH, "tuples of an unusual length")
    owners = np.arange(len(factors[0]))
    chosen: list[Array] = []
    for factor in factors:
        starts = chosen[-1] + after if chosen and after is not None else factor.starts.take(owners)
        counts = factor.ends.take(owners) - starts
        require_room(np.bincount(owners, counts, len(factor)))
        owners = owners.repeat(counts)
        chosen = [*(earlier.repeat(counts) for earlier in chosen), ramps(starts, counts)]
        if distinct and chosen[1:]:
            kept = np.flatnonzero(np.all([rows != chosen[-1] for rows in chosen[:-1]], axis=0))
            owners, chosen = owners.take(kept), [rows.take(kept) for rows in chosen]
    fields = tuple(factor.items.take(rows) for factor, rows in zip(factors, chosen))
    return Lists.of_lengths(Tuples(fields), np.bincount(owners, minlength=len(factors[0])))


def combinations(column: Any, r: int) -> Lists:
    """Return ``list(itertools.combinations(row, r))``."""
    return _tuples([ranges(column)] * min(r, 99), after=1)


def combinations_with_replacement(column: Any, r: int) -> Lists:
    """Return ``list(itertools.combinations_with_replacement(row, r))``."""
    return _tuples([ranges(column)] * min(r, 99), after=0)


def permutations(column: Any, r: int) -> Lists:
    """Return ``list(itertools.permutations(row, r))``."""
    return _tuples([ranges(column)] * min(r, 99), distinct=True)


def product(*columns: Any, repeat: int = 1) -> Lists:
    """Return ``list(itertools.product(*rows, repeat=repeat))``."""
    return _tuples(list(map(ranges, columns)) * min(repeat, 99))


def joined(separator: str, column: Any) -> Text:
    """Return ``separator.join(row)``."""
    if isinstance(column, Tuples) and all(isinstance(field, Text) for field in column.fields):
        parts: list[Any] = [part for field in column.fields for part in (separator, field)]
        return formatting.joined(*parts[1:])
    lists = ranges(column)
    if not isinstance(lists.items, Text) or len(lists.items) > 2 * lists.lengths().sum():
        lists = iterated(lists)  # Otherwise rows that overlap, as n-grams do, share their text.
    items = lists.items if len(lists.items) else Text.of([])
    if not isinstance(items, Text):
        raise Unsupported("an item that is no str")
    if isinstance(items, CodedText) and not separator and (items.distinct.lengths() == 1).all():
        points = np.array(list(map(ord, items.distinct.tolist())), "<u4").take(items.codes)
        buffer = Buffer(points.tobytes().decode("utf-32-le").encode())
        if buffer.ascii:
            return Text(buffer, lists.starts, lists.ends)
        return Text(buffer, buffer.char_places(lists.starts), buffer.char_places(lists.ends))
    # Every item gets a separator after it, and each row's span leaves out its last.
    are_joined = not separator and (items.starts[1:] == items.ends[:-1]).all()
    whole = items if are_joined or not len(items) else formatting.joined(items, separator)
    bounds = np.append(whole.starts[:1] if len(whole) else 0, whole.ends)
    starts = bounds.take(lists.starts)
    ends = np.maximum(bounds.take(lists.ends) - len(encode(separator)), starts)
    return Text(whole.buffer, starts, ends)
