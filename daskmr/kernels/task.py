"""One task: a stage's head, rows and tail, run over one partition."""

from __future__ import annotations

import functools
import pickle
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from typing import Any

from daskmr.context import TaskContext, current, own_task
from daskmr.errors import DaskmrError
from daskmr.figures import TaskFigures
from daskmr.kernels import calls, combining, sending
from daskmr.kernels.bad_keys import locating_bad_keys
from daskmr.kernels.beacon import Beacon, signalling
from daskmr.kernels.blocks import Stored, fetch
from daskmr.kernels.frames import map_batches
from daskmr.kernels.joining import look_up
from daskmr.kernels.parcels import Output, Parcel, Summary
from daskmr.kernels.reading import Cursor, PairBatch, read_batches
from daskmr.kernels.receiving import receive, reduce_groups
from daskmr.kernels.space import INLINE_BYTES, Space, calm_collector
from daskmr.kernels.weights import Direct, batched, batched_pairs, pair_count
from daskmr.plan import Callback, Combine, Map, MapBatches, MapPartitions, Reduce, Sort, Step, Top
from daskmr.portable import dump_data
from daskmr.records import Batch, Pair, Sink, Split
from daskmr.sharing.observing import observed
from daskmr.sharing.rules import Rules, WrongGuess
from daskmr.stages import Gather, Lookup, Prefold, Restore, Stage


@dataclass(frozen=True)
class Setup:
    """The settings that all tasks of a stage share."""

    #: Names the stage in the message about a task that kills its worker.
    title: str
    partitions: int
    budget: int
    #: How many bits of the hash chose the buckets that come in, and those that go out.
    bits_in: int = 0
    bits_out: int = 0
    #: About how many bytes the tasks take in together.
    size: int = 0
    skip_errors: int = 0
    limit: int | None = None
    sink: Sink | None = None
    #: Where a task's output goes, past its first ``inline_bytes``. On one machine all share it.
    shared_folder: str | None = None
    #: The number of the stage, and where its tasks send their readings.
    stage: int = 0
    beacon: Beacon | None = None
    inline_bytes: int = INLINE_BYTES
    rules: Rules = field(default_factory=Rules)


class Rows:
    """Chains the row steps of a stage lazily, so that a failure finds the cursor on its record."""

    def __init__(self, steps: Sequence[Step], sides: Sequence[list[Parcel]], space: Space) -> None:
        self._steps = steps
        self._sides = sides
        self._space = space
        #: Says which record the latest of the pairs came from.
        self.locate: calls.Locate = calls.nowhere

    def of_batches(self, batches: Iterable[Batch], limit: int | None = None) -> Iterable[Pair]:
        cursor = Cursor(batches, limit)
        return self.of_pairs(cursor.pairs(), cursor)

    def of_pairs(self, pairs: Iterable[Pair], cursor: Cursor | None = None) -> Iterable[Pair]:
        locate: calls.Locate = cursor.place if cursor else calls.nowhere
        sides, space = iter(self._sides), self._space
        for number, step in enumerate(self._steps):
            if isinstance(step, Map):
                direct = cursor if number == 0 else None
                body = functools.partial(self._map, step, pairs, direct, locate)
                pairs = calls.with_hooks(step, step.fn, body)
                continue
            if isinstance(step, Lookup):
                pairs = look_up(step, pairs, next(sides), locate)
                continue
            if isinstance(step, MapPartitions):
                pairs = calls.call_once(step, step.fn, iter(pairs), locate=locate)
            elif isinstance(step, MapBatches):
                pairs = map_batches(step, pairs, space.budget)
            elif isinstance(step, Combine):
                pairs = combining.combine(step, pairs, space, locate)
            elif isinstance(step, Prefold):
                pairs = combining.prefold(step, pairs, space, locate)
            elif isinstance(step, Gather):
                pairs = combining.gather(step, pairs, space, locate)
            else:
                raise NotImplementedError(step)
            locate = calls.nowhere
        self.locate = locate
        return pairs

    def _map(
        self,
        step: Map,
        pairs: Iterable[Pair],
        cursor: Cursor | None,
        locate: calls.Locate,
        fn: Callback,
    ) -> Iterable[Pair]:
        if current().skip_errors:
            return calls.call_each_or_skip(step, fn, pairs, locate, self._space)
        if cursor and calls.only_yields_pairs(fn):
            return Direct(cursor.mapped(fn), functools.partial(_locating, step, cursor))
        return calls.call_each(step, fn, pairs, locate)


@contextmanager
def _locating(step: Map, cursor: Cursor) -> Iterator[None]:
    try:
        yield
    except DaskmrError:
        raise
    except calls.FAILURES as error:
        located = calls.failure(step, error, cursor.last(), cursor.place())
        raise located from located.__cause__


def _counted(batches: Iterable[list[Pair]], figures: TaskFigures) -> Iterator[list[Pair]]:
    for batch in batches:
        figures.records_out += pair_count(batch)
        yield batch


def _pairs(
    stage: Stage,
    rows: Rows,
    setup: Setup,
    inputs: list[Any],
    sides: Sequence[list[Parcel]],
    space: Space,
) -> Iterable[Pair]:
    task = current()
    if task.watch:
        task.watch.run_record = functools.partial(_run_record, stage, setup, sides, task)
    if stage.head is not None:
        pairs = receive(stage.head, inputs, setup.bits_in, space)
        # A reducer's groups have been paced already.
        return rows.of_pairs(task.paced(pairs) if stage.rows and not _reducer(stage) else pairs)
    # A split comes pickled if it may hold the user's code, which Dask's scheduler cannot load.
    splits: list[Split] = [pickle.loads(s) if isinstance(s, bytes) else s for s in inputs]
    if task.watch:
        task.watch.first_records = functools.partial(_first_records, splits)
    if stage.shortcut and setup.limit is None:
        return stage.shortcut.pairs(splits, rows.of_batches, sides, space)
    return rows.of_batches(read_batches(splits, space.batch_bytes), setup.limit)


def _reducer(stage: Stage) -> Reduce | None:
    head = stage.head.reducer if isinstance(stage.head, Restore) else stage.head
    return head if isinstance(head, Reduce) else None


def _first_records(splits: list[Split]) -> list[Pair]:
    with own_task():
        return list(Cursor(read_batches(splits), limit=2).pairs())


def _run_record(
    stage: Stage, setup: Setup, sides: Sequence[list[Parcel]], task: TaskContext, record: Pair
) -> tuple[list[Pair], Any]:
    """Return the stage's pairs and counters for one record, without adding to those of ``task``."""
    trial = TaskContext(TaskFigures(task.figures.partition), task.partitions)
    with own_task(trial):
        space = Space(trial, setup.budget, None, None)
        rows, reducer = Rows(stage.rows, sides, space), _reducer(stage)
        if reducer:
            pairs = list(rows.of_pairs(reduce_groups(reducer, [record], space)))
        else:
            pairs = list(rows.of_batches([PairBatch([record])]))
        if isinstance(stage.tail, Sort | Top) and callable(stage.tail.by):
            pairs = [(stage.tail.by(*pair), pair) for pair in pairs]
    return pairs, trial.figures.counters


def _run(
    stage: Stage,
    setup: Setup,
    inputs: list[Any],
    sides: Sequence[list[Parcel]],
    space: Space,
    summary: Summary,
) -> list[Parcel]:
    figures, rows = space.figures, Rows(stage.rows, sides, space)
    pairs = _pairs(stage, rows, setup, inputs, sides, space)
    # A stage with nothing else to do may be storing the bare items of a Dask collection.
    cut = batched_pairs if stage.steps() or stage.side or setup.sink else batched
    batches = _counted(cut(pairs, space.budget), figures)
    if stage.tail is not None:
        locating = locating_bad_keys(stage.tail, batches, lambda: rows.locate())
        with calls.blaming(stage.tail), locating as batches:
            side = int(bool(stage.side))
            parcels = sending.send(stage.tail, batches, setup.bits_out, side, space, summary)
        figures.bytes_shuffled = space.out.nbytes
    elif setup.sink is not None:
        parcels = sending.write(setup.sink, batches, space, summary)
    else:
        with calls.blaming(stage.steps()[-1]) if stage.steps() else nullcontext():
            parcels = sending.keep(batches, space)
    figures.records_mapped = figures.records_mapped or figures.records_out
    summary.sizes = {parcel.slot: parcel.nbytes for parcel in parcels}
    return parcels


def run_task(
    code: Stage | Stored,
    setup: Setup,
    partition: int,
    inputs: list[Any],
    sides: Sequence[list[Parcel]] = (),
    *,
    worker: str = "",
    scratch: str | None = None,
) -> list[Output]:
    """Run a stage on its ``inputs``: splits, or the parcels of a shuffle.

    ``code`` is the stage, usually pickled so that each task gets its own copy of the callbacks.
    ``sides`` has the other source of each ``Lookup``. Spill files go under ``scratch``.
    The result is a partition of a Bag.
    """
    started = time.time()
    while True:
        task = TaskContext(
            TaskFigures(partition, worker, started), setup.partitions, setup.skip_errors
        )
        try:
            with calm_collector(), own_task(task):
                parcels, summary = _attempt(code, setup, task, inputs, sides, scratch)
        except WrongGuess:
            continue
        task.figures.finished = time.time()
        return [Output(parcels, dump_data(summary))]


def _attempt(
    code: Stage | Stored,
    setup: Setup,
    task: TaskContext,
    inputs: list[Any],
    sides: Sequence[list[Parcel]],
    scratch: str | None,
) -> tuple[list[Parcel], Summary]:
    parcels: list[Parcel] = []
    summary, folder = Summary(task.figures), setup.shared_folder
    space = Space(task, setup.budget, scratch or folder, folder, setup.inline_bytes)
    space.stage_bytes = setup.size
    with (
        nullcontext(code)
        if isinstance(code, Stage)
        else observed(
            lambda: fetch(code), setup.rules, setup.stage, task, summary.findings
        ) as stage,
        signalling(setup.beacon, setup.stage, task, space.out),
    ):
        parcels = _run(stage, setup, inputs, sides, space, summary)
    return parcels, summary
