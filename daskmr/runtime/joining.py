"""Joining: of two shuffled sides, or of a stream with a small table."""

from __future__ import annotations

import zlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import chain, compress, islice, repeat
from numbers import Integral, Real
from operator import itemgetter
from typing import Any

from daskmr.core.classes import lazy_dataclass
from daskmr.core.context import current
from daskmr.core.equality import PLAIN_KEYS, BadKey, groupable, groupable_pairs, original, originals
from daskmr.core.records import ATOMS, Pair
from daskmr.errors import JobError, shorten
from daskmr.memory.blocks import Block, encode, load
from daskmr.memory.copying import Copier
from daskmr.plan import operators as ops
from daskmr.plan.steps import FILTERING_JOINS, Join, Step
from daskmr.runtime.calls import Locate, blaming, failure
from daskmr.runtime.spec import Attempt
from daskmr.runtime.streams import Stream, length_of
from daskmr.shuffle.grouping import Table, hash_order, in_hash_order
from daskmr.shuffle.segments import blocks_of
from daskmr.shuffle.sharing import Share

#: The values of the side of a join that has none for a key.
_MISSING = (None,)
_LARGE_BYTES = 16 * 1024
_MOST_LENT_BYTES = 16 * 2**20
_PLAIN_NAMES = ((str, "str"), (bytes, "bytes"), (Integral, "int"), (Real, "float"))


def _type_name(key: Any) -> str:
    """Name the type of a key. A subclass of a plain type, or a NumPy scalar, has the plain name."""
    if isinstance(key, tuple):
        return f"tuple[{', '.join(map(_type_name, key))}]"
    known = (name for kind, name in _PLAIN_NAMES if isinstance(key, kind))
    return next(known, type(key).__name__)


@lazy_dataclass
class _Loan:
    key: Any
    value: Any
    weight: int
    #: None until the value itself is given out.
    checksum: int | None = None


class _Lender:
    """Gives one value to several pairs, so that none of them sees another's changes.

    Each pair gets a copy of a small value. A large one, such as a table that every record is joined
    with, would take too long to copy. So its pairs share it, and it is an error if they change it.
    """

    def __init__(self, step: Step) -> None:
        self._step = step
        #: The large values by their ``id``, the most recently lent last, and their weight.
        self._loans: dict[int, _Loan] = {}
        self._weight = 0

    def lend(self, key: Any, value: Any) -> Any:
        """Return ``value``, or a copy of it, for one more pair that has ``key``."""
        if loan := self._loans.pop(id(value), None):
            self._loans[id(value)] = loan
            if loan.checksum is None:
                loan.checksum = _checksum(value)
            return value
        copier = Copier()
        copy = copier.copy(value)
        if copy is not value and copier.weight > _LARGE_BYTES:
            # The latest loan stays, since it may be the other half of the pair in hand.
            while self._weight > _MOST_LENT_BYTES and len(self._loans) > 1:
                self._end_oldest_loan()
            self._loans[id(value)] = _Loan(key, value, copier.weight)
            self._weight += copier.weight
        return copy

    def finish(self) -> None:
        """Make sure that no shared value has changed."""
        while self._loans:
            self._end_oldest_loan()

    def _end_oldest_loan(self) -> None:
        loan = self._loans.pop(next(iter(self._loans)))
        self._weight -= loan.weight
        if loan.checksum is not None and loan.checksum != _checksum(loan.value):
            problem = (
                f"a later step changed a value of the key {shorten(loan.key)}, which is large and "
                "is joined to several pairs; make that step change a copy of it"
            )
            raise failure(self._step, JobError(problem))


def _checksum(value: Any) -> int:
    return zlib.crc32(encode([value]))


def _rows(left: dict[Any, Any], right: dict[Any, Any], how: str) -> Iterator[tuple[Any, Any, Any]]:
    """Give each key of a join with its left and right values, in the order of the keys' hashes."""
    if how == "outer":
        left = left | {key: _MISSING for key in right if key not in left}
    if how in FILTERING_JOINS:
        others: list[Any] = [
            _MISSING if (key in right) == (how == "semi") else None for key in left
        ]
    else:
        others = list(map(right.get, left, repeat(None if how == "inner" else _MISSING)))
    keys = list(compress(left, others))
    rows = zip(originals(keys), compress(left.values(), others), filter(None, others))
    return map(list(rows).__getitem__, hash_order(keys))


@lazy_dataclass
class _Some:
    """Some consecutive values of a group, which may be too many for a list."""

    values: Sequence[Any]
    start: int
    stop: int

    def __len__(self) -> int:
        return self.stop - self.start

    def __iter__(self) -> Iterator[Any]:
        return islice(self.values, self.start, self.stop)


def _own_rows(left: Table, right: Table, how: str, share: Share) -> Iterator[tuple[Any, Any, Any]]:
    """Do what ``_rows`` does, but only for one task's ``share`` of the pairs."""
    keys = in_hash_order(left | right)
    start, stop = share.cut(*([len(side.get(key, ())) for key in keys] for side in (left, right)))
    for key, values, others in _rows(left, right, how):
        pairs, each = len(values) * len(others), len(others)
        low, high = max(start, 0), min(stop, pairs)
        if low < high and len(values) > 1:
            yield key, _Some(values, low // each, high // each), others
        elif low < high:
            yield key, values, _Some(others, low, high)
        start, stop = start - pairs, stop - pairs


def _table(pairs: list[Pair]) -> Mapping[Any, Sequence[Any]]:
    # Keys are usually distinct, and then no Python loop is needed.
    single = dict(zip(map(itemgetter(0), pairs), zip(map(itemgetter(1), pairs))))
    if len(single) == len(pairs):
        return single
    del single
    table = defaultdict(list)
    for key, value in pairs:
        table[key].append(value)
    return table


class Joiner:
    """Joins rows in one task. Until a key has matched, it notes the keys' types in the metrics."""

    def __init__(self, step: Join, blocks: Sequence[Block] = ()) -> None:
        self.step = step
        #: The blocks of the other side, if that is broadcast.
        self.blocks = list(blocks)
        self.has_matched = False
        self._lender = _Lender(step)
        self._single_lookups = 0
        self._join_keys = current().metrics.join_keys
        self._type_names: tuple[set[str], set[str]] = set(), set()
        self._join_keys[step.number] = self._type_names

    def note(self, side: int, keys: Iterable[Any]) -> None:
        """Note the types of some keys that have found no match."""
        examples = {type(key): key for key in map(original, keys)}
        self._type_names[side].update(map(_type_name, examples.values()))

    def matched(self) -> None:
        """Note that a key is on both sides."""
        self.has_matched, self._join_keys[self.step.number] = True, None

    def finish(self) -> None:
        """End the join, once all its pairs have been taken."""
        self._lender.finish()
        if not self.has_matched:
            self.note(1, self._lookup)

    def joined(self, left: Table, right: Table, share: Share | None = None) -> Iterator[Pair]:
        """Yield the pairs of the join of two tables, with the left values in the outer loop."""
        if not self.has_matched and left.keys().isdisjoint(right):
            self.note(0, left)
            self.note(1, right)
        else:
            self.matched()
        lend, how = self._lender.lend, self.step.how
        rows = _own_rows(left, right, how, share) if share else _rows(left, right, how)
        if how in FILTERING_JOINS:
            yield from ((key, value) for key, values, _ in rows for value in values)
            return
        for key, values, others in rows:
            if len(values) == 1 and len(others) == 1:
                [value], [other] = values, others
                yield key, (value, other)
                continue
            for value in values:
                for other in others:
                    # A value that can change, and goes into several pairs, is lent to each.
                    own = value if len(others) == 1 or type(value) in ATOMS else lend(key, value)
                    other = other if len(values) == 1 or type(other) in ATOMS else lend(key, other)
                    yield key, (own, other)

    @cached_property
    def _lookup(self) -> Mapping[Any, Sequence[Any]]:
        with blaming(self.step):
            return _table([*chain.from_iterable(map(groupable_pairs, map(load, self.blocks)))])

    def _find_singly(self, key: Any, unmatched: Sequence[Any]) -> Sequence[Any]:
        if self._single_lookups <= 0:
            return self._lookup.get(key, unmatched)
        self._single_lookups -= 1
        return self._values_of(key) or unmatched

    def ask_first(self, values_of: Callable[[Any], Sequence[Any]], lookups: int) -> None:
        """Let ``values_of`` do the first ``lookups``, so that a few need no table of rows."""
        self._values_of, self._single_lookups = values_of, lookups

    def looked_up(self, pairs: Iterable[Pair], locate: Locate) -> Iterator[Pair]:
        """Yield what the join gives for each of ``pairs``, in their order."""
        find: Any = self._find_singly if self._single_lookups else self._lookup.get
        unmatched = () if self.step.how == "inner" else _MISSING
        only_filters, keeps_matches = self.step.how in FILTERING_JOINS, self.step.how == "semi"
        lend, seen, has_matched = self._lender.lend, set(), self.has_matched
        for key, value in pairs:
            try:
                others = find(key if type(key) in PLAIN_KEYS else groupable(key), unmatched)
            except BadKey as error:
                raise failure(self.step, error, (key, value), locate()) from None
            if not has_matched:
                if has_matched := others is not unmatched:
                    self.matched()
                elif type(key) not in seen:
                    seen.add(type(key))
                    self.note(0, [key])
            if only_filters:
                if (others is not unmatched) is keeps_matches:
                    yield key, value
                continue
            for other in others:
                own = value if len(others) == 1 or type(value) in ATOMS else lend(key, value)
                yield key, (own, other if type(other) in ATOMS else lend(key, other))


def _finished(joiner: Joiner, batches: Iterable[Iterable[Pair]]) -> Iterator[Iterable[Pair]]:
    yield from batches
    joiner.finish()


def hash_join(
    step: Join, found: Iterable[tuple[Any, Share | None]], has_columns: bool, attempt: Attempt
) -> Stream:
    """Join the groups ``found`` in the buckets of both sides, or a share of them."""
    joiner = Joiner(step)
    if has_columns:
        from daskmr.runtime.columns.join_columns import joined

        return Stream(joined(joiner, found, attempt.memory), has_columns=True)
    batches = (joiner.joined(left, right, share) for (left, right), share in found)
    return Stream([chain.from_iterable(_finished(joiner, batches))])


def broadcast_join(operator: ops.BroadcastJoin, stream: Stream, attempt: Attempt) -> Stream:
    """Join each pair with the table that another stage has made."""
    joiner = Joiner(operator.step, blocks_of(attempt.broadcasts[operator.reads[0]] or ()))
    if stream.has_columns:
        from daskmr.runtime.columns.join_columns import looked_up

        return looked_up(joiner, stream, attempt.memory)
    pairs = joiner.looked_up(stream.pairs(), stream.locate)
    return Stream([chain.from_iterable(_finished(joiner, [pairs]))], stream.locate)


def number_pairs(operator: ops.NumberPairs, stream: Stream, attempt: Attempt) -> Stream:
    """Give ``(key, (position, key, value))``, where positions rise in the order of the input."""

    def batches() -> Iterator[Any]:
        first = current().first_position
        for batch in stream.kept(attempt.memory.budget):
            if isinstance(batch, list):
                yield ((key, (at, key, value)) for at, (key, value) in enumerate(batch, first))
            else:
                from daskmr.runtime.columns.join_columns import numbered

                yield numbered(batch, first)
            first += length_of(batch)

    return Stream(batches(), has_columns=stream.has_columns)


def key_by_position(operator: ops.KeyByPosition, stream: Stream, attempt: Attempt) -> Stream:
    """Give ``(position, pair)`` for the joined pairs whose left values ``number_pairs`` made."""

    only_filters = operator.step.how in FILTERING_JOINS

    def rekeyed(batch: Any) -> Any:
        if isinstance(batch, tuple):
            from daskmr.runtime.columns.join_columns import keyed_by_position

            if pairs := keyed_by_position(batch[1], only_filters):
                return pairs
        rows = replace(stream, batches=[batch]).pairs()
        if only_filters:
            return ((at, (key, value)) for _, (at, key, value) in rows)
        return ((at, (key, (left, right))) for _, ((at, key, left), right) in rows)

    return Stream(map(rekeyed, stream.batches), has_columns=stream.has_columns)
