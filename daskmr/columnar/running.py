"""One task's work in columns: from a source's batches to the pairs that the stage's tail gets.

The mappers' columns go to the best of these that the next step allows:

- ``Totals``, which does a built-in fold or a recognised combiner in place of that step;
- ``Lists``, which groups the values and leaves the step itself to the row path;
- a selection of the rows that a ``top`` could keep;
- plain pairs.

Pairs from a batch that fell back join the same table, so each key's values keep their order. If
they cannot, as when an int meets floats, ``Lists`` is drained first. ``Totals`` is dropped
instead and the task starts again by rows, for a float sum that was cut in two would round anew.
"""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, islice
from typing import Any

import numpy as np

from daskmr.columnar import Unfit, accumulators
from daskmr.columnar.columns import from_values, type_of
from daskmr.columnar.combining import Lists, Table, Totals
from daskmr.columnar.ordering import candidates
from daskmr.columnar.producing import Columns, Producer, Unmapped, patient, produce_all
from daskmr.columnar.shortcut import ColumnarShortcut
from daskmr.kernels.reading import read_batches
from daskmr.kernels.space import Space
from daskmr.kernels.task import Rows
from daskmr.kernels.weights import Batched, batched
from daskmr.plan import Combine, Top
from daskmr.records import Batch, Pair, Split
from daskmr.stages import Gather, Prefold, exchange_of

_TABLE_BYTES = 192 * 2**20
#: If a task's first groups of batches all fall back, the rest are not tried.
_PATIENCE = 3
_CONVERTED_PAIRS = 2**16
_BATCH_PAIRS = 2000
_TRIAL_PAIRS = 100_000
_USELESS = 0.97

Piece = Columns | list[Pair]
ByRows = Callable[[Iterable[Batch]], Iterable[Pair]]


class _StartAgain(Exception):
    pass


def run(
    shortcut: ColumnarShortcut, splits: Sequence[Split], by_rows: ByRows, space: Space
) -> Iterable[Pair]:
    """Return what the rows of the shortcut's stage would give."""
    return Batched(_Run(shortcut, shortcut.mappers.open(), by_rows, space).batches(splits))


def as_pairs(piece: Piece) -> Iterator[list[Pair]]:
    """Yield the pairs of ``piece`` in batches."""
    if isinstance(piece, list):
        yield from (piece[at : at + _BATCH_PAIRS] for at in range(0, len(piece), _BATCH_PAIRS))
        return
    rows = np.arange(len(piece.keys))
    for start in range(0, len(rows), _BATCH_PAIRS):
        some = rows[start : start + _BATCH_PAIRS]
        yield list(zip(piece.keys.take(some).tolist(), piece.values.take(some).tolist()))


def _as_columns(piece: Piece) -> Columns:
    return Columns(*map(from_values, zip(*piece))) if isinstance(piece, list) else piece


class _Run:
    def __init__(
        self, shortcut: ColumnarShortcut, producer: Producer, by_rows: ByRows, space: Space
    ) -> None:
        self._shortcut = shortcut
        self._producer = producer
        self._by_rows = by_rows
        self._space = space
        self._limit = min(space.share, _TABLE_BYTES)
        self._next = shortcut.rest[0] if shortcut.rest else None

    def batches(self, splits: Sequence[Split]) -> Iterator[list[Pair]]:
        figures, size = (
            self._space.figures,
            min(self._producer.group_bytes, self._space.share // 16),
        )
        before = copy.deepcopy(vars(figures))
        batches = patient(read_batches(splits, self._producer.batch_size(self._space)))
        results = produce_all(self._producer, batches, size)
        held: list[Unmapped] = []
        for result in islice(results, _PATIENCE):
            if isinstance(result, Unmapped):
                held.append(result)
                continue
            try:
                yield from self._onward(self._pieces(chain(held, [result], results)))
                return
            except _StartAgain as again:
                vars(figures).update(before)
                batches = read_batches(splits, self._space.batch_bytes)
                held = [Unmapped([], str(again))]
                break
        rest = chain(*(one.batches for one in held), batches)
        counted = self._fallen(rest, held[-1].reason) if held else rest
        yield from batched(self._by_rows(counted), self._space.budget)

    def _fallen(self, batches: Iterable[Batch], reason: str) -> Iterator[Batch]:
        for batch in batches:
            self._producer.fell_back(reason)
            yield batch

    def _pieces(self, results: Iterable[list[Piece] | Unmapped]) -> Iterator[Piece]:
        """Yield the mappers' pairs in order, whichever way they were made."""
        mappers, budget = Rows(self._shortcut.first, (), self._space), self._space.budget
        for result in results:
            if not isinstance(result, Unmapped):
                yield from result
                continue
            pairs: list[Pair] = []
            mapped = mappers.of_batches(self._fallen(result.batches, result.reason))
            for batch in batched(mapped, budget):
                pairs += batch
                if len(pairs) >= min(_CONVERTED_PAIRS, budget >> 12):
                    yield pairs
                    pairs = []
            if pairs:
                yield pairs

    def _onward(self, pieces: Iterator[Piece]) -> Iterator[list[Pair]]:
        """Choose where the pairs go, by the next step and by the type of the first values."""
        first = next(pieces, None)
        pieces = chain([first], pieces) if first else pieces
        rest, tail = self._shortcut.rest, self._shortcut.tail
        kind = type(first[0][1]) if isinstance(first, list) else type_of(first and first.values)
        if first and self._accumulator(kind):
            totals, rest = self._totalled(pieces, kind), rest[1:]
            # No later step may have begun if the task is to start again.
            stream: Iterator[list[Pair]] = chain(list(islice(totals, 1)), totals)
        elif isinstance(self._next, Prefold | Combine | Gather) or (
            not rest and tail is not None and exchange_of(tail) == "hash"
        ):
            stream = self._grouped(pieces)
        elif not rest and isinstance(tail, Top):
            stream = self._best(pieces, tail)
        else:
            stream = chain.from_iterable(map(as_pairs, pieces))
        return batched(Rows(rest, (), self._space).of_pairs(Batched(stream)), self._space.budget)

    def _accumulator(self, kind: type) -> Any:
        if isinstance(self._next, Prefold):
            return accumulators.for_fold(self._next.fold, kind)
        builtin = self._shortcut.builtin
        return builtin and accumulators.for_builtin(builtin, kind)

    def _totalled(self, pieces: Iterator[Piece], kind: type) -> Iterator[list[Pair]]:
        figures, space = self._space.figures, self._space
        table: Table = Totals(self._accumulator(kind))
        is_whole = True
        for piece in pieces:
            try:
                table.add(*_as_columns(piece))
            except Unfit as unfit:
                if is_whole:
                    raise _StartAgain(str(unfit)) from None
                yield from table.drain()
                figures.records_mapped += table.rows
                stream = chain.from_iterable(map(as_pairs, chain([piece], pieces)))
                step = Rows(self._shortcut.rest[:1], (), space)
                yield from batched(step.of_pairs(Batched(stream)), space.budget)
                return
            if table.weight > self._limit:
                figures.tallies["combine tables emptied early"] += 1
                yield from table.drain()
                figures.records_mapped += table.rows
                table, is_whole = Totals(self._accumulator(kind)), False
        mapped = figures.records_mapped + table.rows
        yield from table.drain()
        figures.records_mapped = mapped

    def _grouped(self, pieces: Iterator[Piece]) -> Iterator[list[Pair]]:
        table = Lists()
        for piece in pieces:
            try:
                if isinstance(piece, list):
                    raise Unfit("pairs that are Python's already")
                table.add(*piece)
            except Unfit:
                yield from table.drain()
                yield from as_pairs(piece)
                table = Lists()
            if table.rows >= _TRIAL_PAIRS and table.keys > _USELESS * table.rows:
                break
            if table.weight > self._limit:
                yield from table.drain()
                table = Lists()
        yield from table.drain()
        yield from chain.from_iterable(map(as_pairs, pieces))

    def _best(self, pieces: Iterator[Piece], step: Top) -> Iterator[list[Pair]]:
        for piece in pieces:
            if not isinstance(piece, list):
                rows, piece = len(piece.keys), candidates(piece, step)
                # The tail counts the pairs that it sees, and these were mapped as well.
                self._space.figures.records_out += rows - len(piece.keys)
            yield from as_pairs(piece)
