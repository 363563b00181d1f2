"""Records that compiled code has refused: calling the real functions, and merging their pairs."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property, partial
from itertools import chain, groupby
from operator import itemgetter, length_hint
from typing import Any

import numpy as np

from daskmr.columnar import Unsupported
from daskmr.columnar.columns import from_values, stacked
from daskmr.columnar.columns.buffer import Array
from daskmr.columnar.columns.producing import Columns
from daskmr.columnar.compiler.evaluate import Outcome
from daskmr.columnar.shuffling.storing import between
from daskmr.core.context import current
from daskmr.core.records import Pair
from daskmr.memory.batches import batch_weight
from daskmr.memory.budget import TaskMemory
from daskmr.memory.copying import Copier, footprint
from daskmr.plan import operators as ops
from daskmr.plan.steps import Hooks, Map, PerTask
from daskmr.runtime.calls import Locate, call_each, call_each_or_skip
from daskmr.runtime.reducing import reduced
from daskmr.runtime.streams import PlaceOf, Places, Stream


def located(pairs: list[Pair], place_of: PlaceOf) -> Stream:
    """Return ``pairs`` as a stream that can say which of them is in hand."""
    rest = iter(pairs)
    return Stream([rest], lambda: place_of(len(pairs) - length_hint(rest) - 1))


def call_singly(
    calling: Sequence[ops.Operator[Any]], memory: TaskMemory, pairs: Iterable[Pair], locate: Locate
) -> Iterable[Pair]:
    """Do the ``calling`` operators, taking a record only when the one before has given all."""
    for operator in calling:
        step = operator.step
        fn = step.fn.create().fn if isinstance(step.fn, PerTask) else step.fn
        if isinstance(operator, ops.CallReducer):
            pairs = chain.from_iterable(reduced(operator, Stream([pairs]), memory, Hooks(fn)))
        elif isinstance(step, Map) and current().skip_errors:
            pairs = call_each_or_skip(step, fn, pairs, locate, memory)
        else:
            pairs = call_each(step, fn, pairs, locate)
    return pairs


def merged(
    outcome: Outcome,
    refused: list[Pair],
    called: Callable[[Iterable[Pair], Locate], Iterable[Pair]],
    place_of: PlaceOf,
    places: Places,
    memory: TaskMemory,
    catch_up: Callable[[int | None], None],
) -> Iterator[Any]:
    """Yield the pairs of ``outcome``, with those of the ``refused`` records in their places.

    ``catch_up(row)`` runs the deferred statements from before that row, or with None all of them.
    """
    merger, rows, rest = _Merger(outcome, place_of, places), outcome.refused.tolist(), iter(refused)

    def row_in_hand() -> int:
        return int(rows[len(rows) - length_hint(rest) - 1])

    def in_turn() -> Iterator[Pair]:
        for record in rest:
            catch_up(row_in_hand())
            yield record

    made: list[tuple[int, Pair]] = []
    copier, weight, limit = Copier(), 0, batch_weight(memory.budget)
    for pair in called(in_turn(), lambda: place_of(row_in_hand())) if refused else ():
        made.append((row_in_hand(), (copier.copy(pair[0]), copier.copy(pair[1]))))
        if (weight := weight + footprint(pair)) > limit:
            yield from merger.up_to(row_in_hand(), made)
            made, weight = [], 0
    catch_up(None)
    yield from merger.up_to(None, made)


class _Merger:
    """Hands on the compiled pairs of one batch, with others put in among them by their rows."""

    def __init__(self, outcome: Outcome, place_of: PlaceOf, places: Places) -> None:
        self._outcome = outcome
        self._place_of = place_of
        self._places = places
        #: How many of the compiled pairs have been handed on.
        self._done = 0

    @cached_property
    def origins(self) -> Array:
        return self._outcome.origins() if self._outcome.pairs else np.arange(0)

    def up_to(self, row: int | None, made: list[tuple[int, Pair]]) -> Iterator[Any]:
        """Yield ``made``, and the compiled pairs from before ``row``, or with None all of them."""
        start = self._done
        compiled = self._take(row)
        if made:
            try:
                yield self._in_one_batch(compiled, self.origins[start : self._done], made)
                return
            except Unsupported:
                self._done = start
            for origin, alike in groupby(made, itemgetter(0)):
                yield from self.up_to(origin, [])
                self._places.at_rows(partial(self._place_of, origin))
                yield [pair for _, pair in alike]
            yield from self.up_to(row, [])
        elif compiled:
            self._places.at_columns(lambda n: self._place_of(int(self.origins[start + n])))
            yield compiled

    def _take(self, row: int | None) -> Columns | None:
        if not (pairs := self._outcome.pairs):
            return None
        start = self._done
        self._done = len(pairs.keys) if row is None else int(self.origins.searchsorted(row))
        return between(pairs, start, self._done) if start < self._done else None

    def _in_one_batch(
        self, compiled: Columns | None, origins: Array, made: list[tuple[int, Pair]]
    ) -> Columns:
        rows, pairs = zip(*made)
        parts = [*filter(None, [compiled]), Columns(*map(from_values, zip(*pairs)))]
        origins = np.concatenate([origins, rows])
        order = origins.argsort(kind="stable")
        batch = Columns(*(stacked(columns).take(order) for columns in zip(*parts)))
        self._places.at_columns(lambda n: self._place_of(int(origins[order[n]])))
        return batch
