"""Running compiled callbacks on columns, and the real functions on whatever those cannot do.

There are three ways to fall back. A record that the routine refuses goes to the real function by
itself, and its pairs are put in their places among the others. A batch that cannot be done at all
goes through the row operators. So do all batches while ``PathChoice`` finds Python quicker.
A batch that would make too much for the budget is first tried in parts.
"""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cache, partial
from operator import sub
from sys import maxsize
from typing import Any

import numpy as np

from daskmr.columnar import BadRows, TooLarge, Unsupported, require
from daskmr.columnar.columns import Column, Lists, Mixed, Tuples, as_lists, for_stream
from daskmr.columnar.columns.buffer import Array
from daskmr.columnar.columns.producing import Columns
from daskmr.columnar.compiler.callbacks import Compiled
from daskmr.columnar.compiler.evaluate import Evaluator, Outcome
from daskmr.columnar.compiler.ir import NUMBERS, Refusal
from daskmr.core.context import current
from daskmr.core.records import Pair
from daskmr.memory.budget import TaskMemory
from daskmr.plan import operators as ops
from daskmr.plan.steps import Callback, Map, PerTask
from daskmr.runtime import calls
from daskmr.runtime.columns.sort_columns import value_sorter
from daskmr.runtime.compiled import arguments
from daskmr.runtime.compiled.arguments import Arguments
from daskmr.runtime.compiled.backlog import Backlog
from daskmr.runtime.compiled.path_choice import (
    SAMPLE_ROWS,
    SAMPLE_SHARE,
    PathChoice,
    Timings,
    clock,
    unsupported_on_error,
)
from daskmr.runtime.compiled.refused import call_singly, located, merged
from daskmr.runtime.loops.buffering import PairBuffer
from daskmr.runtime.loops.converting import buffered
from daskmr.runtime.spec import Attempt
from daskmr.runtime.streams import PlaceOf, Places, Stream, read_batches

#: A batch that makes too much is halved until it is in this many parts, and then falls back.
_MOST_PARTS = 64
#: About how long it takes to compile a final hook.
_COMPILING_SECONDS = 0.005

#: Does some operators on rows.
OnRows = Callable[[Sequence[ops.Operator[Any]], Stream], Stream]


def read(operator: ops.ReadColumns, attempt: Attempt, on_rows: OnRows) -> Stream:
    """Read the task's splits and map them, in columns wherever a batch allows it."""
    compiled, memory = operator.compiled, attempt.memory
    batches = read_batches(attempt.splits(), memory.batch_bytes)
    given = arguments.from_files(batches, compiled.kind, compiled.form.per_file)
    run = Calls(operator.mappers, compiled, attempt, on_rows, "")
    return Stream(run.batches(given), run.places, has_columns=True)


def call(
    calling: Sequence[ops.Operator[Any]],
    compiled: Compiled,
    stream: Stream,
    attempt: Attempt,
    on_rows: OnRows,
) -> Stream:
    """Do the ``calling`` operators, whose steps are ``compiled``, on a stream that has columns."""
    of_what = " of pairs" if isinstance(compiled.steps[0], Map) else " of groups"
    run = Calls(calling, compiled, attempt, on_rows, of_what)
    locate = calls.nowhere if stream.locate is calls.nowhere else run.places
    return Stream(run.batches(arguments.from_stream(stream)), locate, has_columns=True)


def as_kernel(compiled: Compiled, memory: TaskMemory) -> Callable[[Lists], Column]:
    """Return a function from groups to the one value that ``compiled`` gives for each.

    It does all of a batch, or raises ``Unsupported``.
    """
    evaluator, choice = cache(lambda: Evaluator(compiled.routine(), memory.budget)), PathChoice()

    def kernel(groups: Lists) -> Column:
        with choice.trying():
            outcome = evaluator().run(lambda: groups, groups)
            if not outcome.pairs or len(outcome.refused) or outcome.counters or outcome.deferred:
                raise Unsupported(outcome.reason)
        memory.metrics.tallies["batches of groups compiled"] += 1
        return outcome.pairs.values

    return kernel


class Calls:
    """The compiled calls of one operator in one task."""

    def __init__(
        self,
        calling: Sequence[ops.Operator[Any]],
        compiled: Compiled,
        attempt: Attempt,
        on_rows: OnRows,
        of_what: str,
    ) -> None:
        self.places = Places()
        self._calling = list(calling)
        self._compiled = compiled
        self._memory = attempt.memory
        self._on_rows = on_rows
        self._of_what = of_what
        self._choice = PathChoice()
        self._buffer = PairBuffer(attempt.memory.budget, compiled.is_summed)
        self._backlog = Backlog(calling[0].step, attempt.memory.share // 4)
        self._plain: Callable[[], Callback] | None = None
        #: The function that was last translated, and what came of that.
        self._translated: tuple[Callback | None, Evaluator | Refusal] | None = None
        self._sort = value_sorter(getattr(calling[0], "ranks", None), attempt.memory)
        self._room = arguments.JOINED_BYTES
        #: The most rows that the routine is given at once.
        self._part = maxsize

    def batches(self, given: Iterable[Arguments | Stream]) -> Iterator[Any]:
        """Yield the pairs for all that is ``given``, between those of the first step's hooks."""
        step, finish, final = self._calling[0].step, None, None
        if isinstance(step.fn, PerTask):
            with calls.blaming(step):
                hooks = step.fn.create()
            # However often the task falls back, it is set up only once.
            opened = PerTask(lambda: hooks._replace(start=None, finish=None), step.fn.like)
            self._calling[0] = replace(self._calling[0], step=replace(step, fn=opened))
            self._plain, finish, final = hooks.plain, hooks.finish, hooks.final
            if hooks.start:
                yield from self._handed_on(Stream([calls.call_once(step, hooks.start)]))
        for each in given:
            if isinstance(each, Stream):
                yield from self._in_python(each)
            else:
                yield from self._by_the_quicker_path(each)
        is_heavy = self._backlog.seconds > _COMPILING_SECONDS
        if final and is_heavy and (last := self._finished(final())) is not None:
            self.places.at_rows(calls.nowhere)
            yield from last
            return
        self._backlog.settle()
        if finish:
            yield from self._handed_on(Stream([calls.call_once(step, finish)]))

    def _finished(self, final: Any) -> list[Columns] | None:
        """Return the batches that the step's last hook would give, if compiled code can tell."""
        from daskmr.runtime.compiled.finishing import outcome_of

        compiled, after = self._compiled, self._compiled.form.after
        if not after:
            return None
        try:
            with unsupported_on_error():
                outcome = outcome_of(final, compiled, self._backlog, self._memory.budget)
                batches = [after(outcome.pairs)] if outcome.pairs else []
        except Unsupported:
            return None
        self._memory.metrics.counters.update(outcome.counters)
        self._tally("final hooks", "compiled", 1)
        return batches

    def _by_the_quicker_path(self, given: Arguments) -> Iterator[Any]:
        choice = self._choice
        if choice.backs_off():
            self._tally_fall_back(given)
            yield from self._in_python(given.rows())
        elif choice.steps_aside():
            self._tally("batches", "left to Python, which was quicker", 1)
            yield from self._timed(self._in_python(given.rows()), choice.python, given.size)
        else:
            # Python takes over outside any handler, so that a callback's error has no context.
            yield from (yield from self._in_columns(given))

    def _in_columns(self, given: Arguments) -> Generator[Any, None, Iterable[Any]]:
        """Yield the batches that compiled code makes, and return the rest, which Python makes."""
        choice, done, started = self._choice, 0, clock()
        room = min(self._room, self._memory.share // 16) if choice.is_going_well else 0
        try:
            with unsupported_on_error():
                keys, values = given.columns(room)
                head = self._head(given, len(values))
                first = _rows_of(keys, values, np.arange(head))
            if first:
                # The real function may set itself up here, so its routine is made only afterwards.
                paused, sample = clock(), self._in_python(located(first, given.place))
                size = given.size_of(head) if head > 1 else 0
                yield from self._timed(sample, choice.python, lambda: size)
                done, started = head, started + clock() - paused
        except Unsupported as error:
            return self._falling_back(given, done, error)
        while True:
            try:
                with unsupported_on_error():
                    outcome, stop = self._next_part(keys, values, done, given.odd_rows)
                    refused = _rows_of(keys, values, outcome.refused)
            except Unsupported as error:
                return self._falling_back(given, done, error)
            if stop == len(values):
                choice.succeeded()
                self._room = given.next_room(most := self._evaluator().most_rows)
                choice.turns = (most - len(values)) / (given.size_of(stop) or 1)
                given.count_as_compiled(len(values))
                self._tally("batches", "compiled", len(given))
            batches = self._merged(outcome, refused, keys, values, given.place)
            work = partial(sub, given.size_of(stop), given.size_of(done))
            yield from self._timed(batches, choice.compiled, work, clock() - started)
            if stop == len(values):
                return ()
            del outcome, refused
            done, started = stop, clock()

    def _falling_back(self, given: Arguments, done: int, error: Unsupported) -> Iterator[Any]:
        self._choice.failed(str(error))
        self._tally_fall_back(given)
        return self._in_python(given.rows_after(done))

    def _merged(
        self,
        outcome: Outcome,
        refused: list[Pair],
        keys: Callable[[], Column],
        values: Any,
        place: PlaceOf,
    ) -> Iterator[Any]:
        """Yield the pairs of ``outcome``, and those that Python gives for the ``refused``."""
        if refused:
            self._tally("records", "fell back", len(refused))
            self._tally("records", f"fell back on {outcome.reason}", len(refused))
        self._memory.metrics.counters.update(outcome.counters)
        called = partial(call_singly, self._calling, self._memory)
        record_at = lambda row: _rows_of(keys, values, np.array([row]))[0]  # noqa: E731
        catch_up = self._backlog.catching_up(outcome.deferred, record_at, place)
        for batch in merged(outcome, refused, called, place, self.places, self._memory, catch_up):
            if self._compiled.is_summed and not _has_only_numbers(batch):
                # From now on any addition may fail, so each pair must keep its record.
                self._buffer.stop()
            yield batch

    def _head(self, given: Arguments, rows: int) -> int:
        """Return how many of the first records go to the real function."""
        if given.opens_file:
            return min(rows, 1)
        if not self._choice.wants_sample(self._backlog.seconds):
            return 0
        # Rows that keep their places stay rows in the next step, where each may cost much more.
        most = SAMPLE_ROWS // 8 if self._compiled.keeps_places else SAMPLE_ROWS
        head = min(rows // SAMPLE_SHARE, most)
        # A few large groups are as much work as many records. One alone would not be timed.
        return min(head, max(2, head * self._choice.sample_size() // (given.size_of(head) or 1)))

    def _next_part(
        self, keys: Callable[[], Column], values: Any, start: int, odd_rows: Sequence[int]
    ) -> tuple[Outcome, int]:
        """Run the routine on as many rows from ``start`` as fit, and say where they stop."""
        while True:
            stop = min(len(values), start + self._part)
            try:
                return self._evaluated(keys, values, start, stop, odd_rows), stop
            except TooLarge:
                if stop - start <= max(1, len(values) // _MOST_PARTS):
                    self._part = maxsize
                    raise
                self._part = (stop - start + 1) // 2

    def _evaluated(
        self,
        keys: Callable[[], Column],
        values: Any,
        start: int,
        stop: int,
        odd_rows: Sequence[int],
    ) -> Outcome:
        """Run the routine on some of the rows, within what a wrapper does around it."""
        evaluator, form = self._evaluator(), self._compiled.form
        ranks = None
        if isinstance(first := self._calling[0], ops.CallReducer) and first.ranked:
            ranks, own_keys = keys().children()  # type: ignore[union-attr]
            keys = lambda: own_keys  # noqa: E731
        if form.before:
            changed = form.before(Columns(keys(), values))
            keys, values = lambda: changed.keys, changed.values
        elif getattr(self._calling[0].step, "sort_values", False):
            values = self._sort(as_lists(values))
        is_kept = np.zeros(len(values), bool)
        is_kept[start:stop], is_kept[list(odd_rows)] = True, False
        reason = "a record that only Python can read" if odd_rows else ""
        for _ in range(2):
            outcome = _run_on_some(evaluator, keys, values, is_kept)
            try:
                pairs = outcome.pairs and Columns(*map(for_stream, outcome.pairs))
                pairs = form.after(pairs) if pairs and form.after else pairs
            except BadRows as error:
                # The counts of those records must go too, so the others are done again.
                is_kept[outcome.origins()[error.rows]], reason = False, str(error)
                continue
            if pairs and ranks is not None:
                pairs = Columns(ranks.take(outcome.origins()), Tuples(tuple(pairs)))
            may_skip = outcome.deferred and current().skip_errors
            require(not may_skip, "a change to the instance, which skip_errors might have to undo")
            refused = outcome.refused
            if reason:
                is_kept[refused] = False
                refused = start + np.flatnonzero(~is_kept[start:stop])
            reason = outcome.reason or reason
            require(not 1 < len(refused) == stop - start, reason)
            return outcome._replace(pairs=pairs, refused=refused, reason=reason)
        raise Unsupported(reason)

    def _evaluator(self) -> Evaluator:
        function = self._plain() if self._plain else None
        last, made = self._translated or (None, None)
        # An instance that is refused now may yet finish setting itself up.
        is_stale = self._compiled.form.per_file and (last != function or isinstance(made, Refusal))
        if self._translated is None or is_stale:
            try:
                routine = self._compiled.routine(function)
                self._translated = function, Evaluator(routine, self._memory.budget)
            except Refusal as refusal:
                # Its traceback would make a cycle, which would keep this batch after the task.
                self._translated = function, Refusal(str(refusal))
        if isinstance(evaluator := self._translated[1], Refusal):
            raise Unsupported(str(evaluator))
        return evaluator

    def _in_python(self, stream: Stream) -> Iterator[Any]:
        self._backlog.settle()
        return self._handed_on(self._on_rows(self._calling, stream))

    def _handed_on(self, stream: Stream) -> Iterator[Any]:
        """Yield the batches of a stream that Python makes."""
        self.places.at_rows(stream.locate)
        if self._compiled.keeps_places:
            yield from stream.rows()
        else:
            yield from buffered(stream, self._buffer)

    def _timed(
        self, batches: Iterable[Any], timings: Timings, size: Callable[[], int], spent: float = 0
    ) -> Iterator[Any]:
        """Yield ``batches``, and note their CPU time. A wait for a processor is no path's fault."""
        started = clock()
        for batch in batches:
            paused = clock()
            yield batch
            # Rows that keep their places are made as they are taken, so the taker is timed too.
            if not (self._compiled.keeps_places or self._buffer.is_over):
                started += clock() - paused
        timings.note(spent + clock() - started, size())

    def _tally_fall_back(self, given: Arguments) -> None:
        self._tally("batches", "fell back", len(given))
        self._tally("batches", f"fell back on {self._choice.reason}", len(given))

    def _tally(self, things: str, outcome: str, count: int) -> None:
        self._memory.metrics.tallies[f"{things}{self._of_what} {outcome}"] += count


def _has_only_numbers(batch: Columns | list[Pair]) -> bool:
    if not isinstance(batch, Columns):
        return all(type(value) in NUMBERS for _, value in batch)
    shapes = batch.values.columns if isinstance(batch.values, Mixed) else [batch.values]
    return all(isinstance(shape, np.ndarray) for shape in shapes)


def _rows_of(keys: Callable[[], Column], values: Any, rows: Array) -> list[Pair]:
    if not len(rows):
        return []
    return list(zip(keys().take(rows).tolist(), values.take(rows).tolist()))


def _run_on_some(
    evaluator: Evaluator, keys: Callable[[], Column], values: Any, is_kept: Array
) -> Outcome:
    if is_kept.all():
        return evaluator.run(keys, values)
    rows = np.flatnonzero(is_kept)
    has_gaps = bool((np.diff(rows) > 1).any())
    some = evaluator.run(lambda: keys().take(rows), values.take(rows), has_gaps)
    if some.deferred:
        some = some._replace(deferred=some.deferred.within(rows))
    return some._replace(origins=lambda: rows.take(some.origins()), refused=rows.take(some.refused))
