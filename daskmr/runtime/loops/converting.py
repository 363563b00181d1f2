"""Turning a stream of rows into one of columns, where that pays.

The first pairs are a sample. The stream stays as it was if they are all that there is, if they make
no columns, or if rows would be quicker. Only after the sample is NumPy imported.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import chain
from operator import itemgetter
from typing import Any

from daskmr.columnar import Unsupported
from daskmr.core.records import Pair
from daskmr.memory.batches import SHORT
from daskmr.memory.budget import TaskMemory
from daskmr.plan import operators as ops
from daskmr.runtime.calls import nowhere
from daskmr.runtime.loops.buffering import Buffered, PairBuffer, loop_over_pairs
from daskmr.runtime.loops.running import SplicedBatch
from daskmr.runtime.loops.shapes import Fields
from daskmr.runtime.spec import Attempt
from daskmr.runtime.streams import Stream, UncaughtPairs, taking

SAMPLE_PAIRS = 16_000
#: Where the budget allows only shorter batches than this, columns cost more than they save.
_LEAST_PAIRS = 1000
#: Pairs whose copies weigh more than this on average gain nothing from columns.
_HEAVY_PAIR = 4096
#: The same for pairs that hold dicts within dicts.
_NESTED_PAIR = 1024
#: The most batches that stay rows untried, after others have made no columns.
_LONGEST_WAIT = 64
#: Keys are few if the sample has this many pairs for each.
_PAIRS_FOR_A_KEY = 8
#: The operators whose errors name a record only if its pair is odd.
_TAKING_COLUMNS = (
    *(ops.PartialFold, ops.CallCombiner, ops.NumberKeys, ops.RankValues),
    *(ops.WriteShuffle, ops.Write),
)


class _Buffering:
    """Passes the pairs of some batches through a buffer."""

    def __init__(self, batches: Iterable[Any], buffer: PairBuffer) -> None:
        self._batches = iter(batches)
        self._buffer = buffer

    def __iter__(self) -> Iterator[Any]:
        """Yield what is ``Buffered``, and each odd pair in a list of its own."""
        buffer = self._buffer
        for batch in self._batches:
            spliced = batch if isinstance(batch, SplicedBatch) else None
            packing = spliced.packing if spliced else None
            packing = packing if packing and packing.after else None
            if packing is not buffer.packing:
                yield from self._taken(None)
                buffer.packing = packing
            yield from buffer.adapt()
            if buffer.is_over:
                yield from self._taken(None)
                yield batch
                yield from self._batches
            elif spliced and spliced.packing is packing and (loop := spliced.buffered_in(buffer)):
                for _ in loop:
                    yield from self._taken(spliced)
            else:
                pairs = spliced.unpacked() if spliced and packing else batch
                yield from self._one_by_one(pairs, spliced)
        yield from self._taken(None)

    def _one_by_one(self, batch: Iterable[Pair], spliced: SplicedBatch | None) -> Iterator[Any]:
        buffer = self._buffer
        with taking(batch) as pairs:
            while not buffer.is_over:
                for _ in loop_over_pairs(buffer.layout)(pairs, *buffer.arguments()):
                    break
                else:
                    return
                yield from self._taken(spliced)
                yield from buffer.adapt()
        if spliced and buffer.packing:
            yield spliced.packed(pairs)
        else:
            yield batch if isinstance(batch, UncaughtPairs) else pairs

    def _taken(self, spliced: SplicedBatch | None) -> Iterator[Any]:
        buffer = self._buffer
        buffered = buffer.take()
        if buffer.may_fail and spliced:
            buffer.may_fail = False
            yield list(spliced.packed(buffered))
        elif buffered:
            yield from buffered.rows() if buffer.is_over else [buffered]
        if odd := buffer.odd:
            buffer.odd = None
            yield [odd]


def buffered(stream: Stream, buffer: PairBuffer) -> Iterator[Any]:
    """Yield the pairs of ``stream`` as columns, or in lists where they make none."""
    return _converted(_Buffering(stream.rows(), buffer))


def in_columns(stream: Stream, following: ops.Operator[Any], attempt: Attempt) -> Stream:
    """Return the pairs of ``stream`` in the form that is quickest for ``following``."""
    # The errors of the steps after a join name a record, unless a shuffle has come first.
    is_join = isinstance(following, ops.BroadcastJoin) and stream.locate is nowhere
    if stream.has_columns or not (is_join or isinstance(following, _TAKING_COLUMNS)):
        return stream
    if isinstance(following, ops.Write) and not (following.after or attempt.spec.sink):
        return stream  # These may be the items of a Dask collection, which are no pairs.
    memory = attempt.memory
    # A set may change its order whenever it is made again. In a shuffle that happens to rows too,
    # and a combiner may run any number of times. Anywhere else, only columns would do it.
    takes_sets = isinstance(following, ops.WriteShuffle | ops.CallCombiner)
    buffer = PairBuffer(memory.budget, ops.is_sum(following), takes_sets)
    rest = iter(_Buffering(stream.rows(), buffer))
    sample, is_fair = _sample(rest, memory)
    if is_fair and not _suits_a_table(sample, following) and not _nests(sample[-1]):
        try:
            first = [each.columns() for each in sample]
        except Unsupported:
            pass
        else:
            memory.metrics.tallies["tasks whose rows became columns"] += 1
            return Stream(chain(first, _converted(rest)), stream.locate, has_columns=True)
    buffer.is_over = True
    return Stream(_as_rows(chain(sample, rest)), stream.locate)


def _sample(batches: Iterator[Any], memory: TaskMemory) -> tuple[list[Any], bool]:
    """Return the first batches, and whether they are many pairs that are light and not odd."""
    sample, pairs, weight = [], 0, 0
    for batch in batches:
        sample.append(batch)
        if not isinstance(batch, Buffered):
            break
        pairs, weight = pairs + len(batch), weight + batch.weight + SHORT * len(batch)
        if pairs >= SAMPLE_PAIRS or weight > memory.budget // 16:
            return sample, pairs >= min(SAMPLE_PAIRS, _LEAST_PAIRS) and weight < _HEAVY_PAIR * pairs
    return sample, False


def _suits_a_table(sample: list[Buffered], following: ops.Operator[Any]) -> bool:
    """Tell whether a dict would combine these pairs as quickly as columns, which need NumPy."""
    primitive = following.fold.primitive if isinstance(following, ops.PartialFold) else None
    if primitive not in ("sum", "count") and not isinstance(following, ops.CallCombiner):
        return False
    last = sample[-1]
    if last.weight or not last.layout or isinstance(last.layout.values, Fields):
        return False
    if last.packing and isinstance(last.layout.keys, Fields):
        return False
    try:
        return len(set(map(itemgetter(0), last))) < len(last) / _PAIRS_FOR_A_KEY
    except TypeError:
        return False


def _nests(batch: Buffered) -> bool:
    """Tell whether values hold large, nested dicts, which cost more to convert than to pickle."""
    _, value = next(iter(batch))
    parts = value if type(value) in (tuple, list) else [value]
    is_nested = any(type(part) is dict and dict in map(type, part.values()) for part in parts)
    return is_nested and batch.weight > _NESTED_PAIR * len(batch)


def _as_rows(batches: Iterable[Any]) -> Iterator[Any]:
    for batch in batches:
        yield from batch.rows() if isinstance(batch, Buffered) else [batch]


def _converted(batches: Iterable[Any]) -> Iterator[Any]:
    """Yield columns where they can be made. When that fails, try again with back-off."""
    failures = wait = 0
    for batch in batches:
        if isinstance(batch, Buffered) and (wait := wait - 1) < 0:
            try:
                columns = batch.columns()
            except Unsupported:
                failures += 1
                wait = min(2**failures // 4, _LONGEST_WAIT)
            else:
                failures = 0
                yield columns
                continue
        yield from _as_rows([batch])
