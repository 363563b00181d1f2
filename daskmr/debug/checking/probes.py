"""The ways in which a step is tried. Each runs some input in two ways that must agree."""

from __future__ import annotations

import random
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any

from daskmr.agg import Aggregator, Fold, Several
from daskmr.core.records import Pair
from daskmr.debug.checking.findings import Answer, Contrast, Fault, Probe
from daskmr.debug.checking.rehearsal import (
    Call,
    arguments_of,
    copy_of,
    folded,
    groups_of,
    perform,
    through,
    yielded,
)
from daskmr.debug.checking.sameness import magnitude, nudged, shape_of
from daskmr.errors import JobError
from daskmr.plan.steps import (
    Aggregate,
    Combine,
    Map,
    MapBatches,
    MapPartitions,
    PerTask,
    Reduce,
    Sort,
    Step,
    Top,
)
from daskmr.runtime.calls import call_each
from daskmr.serialize import load_code

CHANCE = Fault(
    "is nondeterministic: it gives another answer for the same input",
    "A task may run twice. Derive random numbers and times from the record, as with "
    "random.Random(line).",
)
CHANGED = Fault(
    "changes a value after yielding it",
    "A pair keeps the value that it had when it was yielded. Finish the value first, and make a "
    "new object for each pair.",
)
ALIASED = Fault(
    "changes a value that an earlier step yielded, and which several pairs share",
    "Build the result in a new object, or have the earlier step yield a copy each time.",
)
BETWEEN_RECORDS = Fault(
    "keeps state that leaks from one call to the next",
    "Each task has its own copy of every variable. Group by a key to bring records together, or "
    "use daskmr.count.",
)
BETWEEN_STEPS = Fault(
    "reads state that leaks from an earlier step",
    "Each task has its own copy of every variable. Pass the figure on in the pairs, or compute it "
    "with a job of its own first.",
)
SPLITS = Fault(
    "has state that makes the answer depend on how its input is split into tasks",
    "What it gives for a part of the input must be merged by a later step.",
)
COMBINER = Fault(
    "changes the answer",
    "A combiner runs any number of times, on any run of a key's values. It must give values of "
    "the kind that it gets, such as (sum, count) for a mean.",
)
FOLD = Fault(
    "changes the answer when a key's values are folded in parts",
    "merge(a, b) must give what adding the values of b to a, one by one, would have given.",
)

#: Each task of a probe loads its own copy of the code. These bound the time that takes.
_MOST_TASKS, _MOST_LOADED_BYTES = 2000, 20_000_000
_NUDGES = (1 + 1e-12, 1 - 1e-12)

#: Cuts a list into consecutive runs.
Cut = Callable[[list[Any]], list[list[Any]]]
#: One way to run a step and what follows it, and its description.
Way = tuple[str, Callable[[list[Pair]], list[Pair]]]


def _at(items: list[Any], *edges: int) -> list[list[Any]]:
    return [run for a, b in pairwise([0, *edges, len(items)]) if (run := items[a:b])]


_CUTS: dict[str, Cut] = {
    "in two halves": lambda items: _at(items, len(items) // 2),
    "as the first and the rest": lambda items: _at(items, 1),
    "as the rest and the last": lambda items: _at(items, len(items) - 1),
    "in many small parts": lambda items: _at(items, *range(0, len(items), 1 + len(items) // 16)),
}
#: A key's values are cheap to cut further than a task's input is.
_VALUE_CUTS: dict[str, Cut] = {**_CUTS, "one value at a time": lambda items: [[v] for v in items]}


def _is_users(fold: Aggregator) -> bool:
    parts = fold.parts.values() if isinstance(fold, Several) else ()
    return isinstance(fold, Fold) or any(map(_is_users, parts))


def _ranks(by: Callable[[Any, Any], Any], key: Any, value: Any) -> Iterator[Pair]:
    yield key, by(key, value)


@dataclass
class Subject:
    """One step of a job under test."""

    position: int
    #: Each step pickled on its own, and all of them together, so that they share their variables.
    codes: Sequence[bytes]
    joint_code: bytes
    #: The pairs that reached each step so far.
    inputs: Sequence[list[Pair]]

    def fresh(self) -> Step:
        """Return the step with new copies of what it captures, as a task gets it."""
        return _as_tried(load_code(self.codes[self.position]))

    def _steps(self, start: int, stop: int | None = None) -> list[Step]:
        return [load_code(code) for code in self.codes[start:stop]]

    def probes_of_calls(self) -> Iterator[tuple[Fault, Probe]]:
        """Yield the probes that look at this step alone."""
        step = self.fresh()
        if not hasattr(step, "fn") and not (isinstance(step, Aggregate) and _is_users(step.fold)):
            return
        yield CHANCE, self._twice
        yield CHANGED, self._later
        if not _sees_its_task(step):
            yield BETWEEN_RECORDS, self._apart
        if self.position:
            yield ALIASED, self._aliased
            yield BETWEEN_STEPS, self._after_earlier_steps

    def probes_of_splits(self) -> Iterator[tuple[Fault, Probe]]:
        """Yield the probes that rely on the later steps too."""
        step, following = self.fresh(), self._steps(self.position + 1, self.position + 2)
        if isinstance(step, Combine) and following and isinstance(following[0], Reduce):
            yield COMBINER, partial(_by_key, step, list(self._combining(step)))
        elif isinstance(step, Aggregate) and _is_users(step.fold) and step.fold.can_split():
            yield FOLD, partial(_by_key, step, list(_folding(step)))
        elif _sees_its_task(step) and not self._has_one_task():
            ways = [(f"split {how}", partial(self._split, cut)) for how, cut in _CUTS.items()]
            yield SPLITS, partial(_compare, [("in one task", partial(self._split, _at)), *ways])

    def _calls(self, pairs: list[Pair]) -> list[Call]:
        step = self.fresh()
        return perform(step, arguments_of(step, map(copy_of, pairs)))

    def _alone(self, how: str, pairs: list[Pair]) -> Answer:
        return Answer(how, lambda: yielded(self._calls(pairs)))

    def _twice(self, pairs: list[Pair]) -> Contrast | None:
        first = self._alone("once", pairs)
        for _ in range(1 if len(pairs) > 100 else 8):
            again = self._alone("again", pairs)
            # The same sums in the same order round alike, and a clock moves by very little.
            if Counter(first.shapes) != Counter(again.shapes):
                return Contrast(first, again)
        return None

    def _later(self, pairs: list[Pair]) -> Contrast | None:
        try:
            calls = self._calls(pairs)
        except JobError:
            return None
        then = Answer("as yielded", lambda: yielded(calls))
        now = Answer("at the end of the task", lambda: [p for call in calls for p in call.live])
        return _unless_agreed(then, now)

    def _apart(self, pairs: list[Pair]) -> Contrast | None:
        def in_many_tasks() -> list[Pair]:
            arguments = arguments_of(self.fresh(), map(copy_of, pairs))
            affordable = max(2, _MOST_LOADED_BYTES // len(self.codes[self.position]))
            tasks = min(len(arguments), _MOST_TASKS, affordable)
            shares = (arguments[task::tasks] for task in range(tasks))
            return [pair for share in shares for pair in yielded(perform(self.fresh(), share))]

        together = self._alone("in one task", pairs)
        return _unless_agreed(together, Answer("in separate tasks", in_many_tasks))

    def _aliased(self, pairs: list[Pair]) -> Contrast | None:
        def on_shared_objects() -> list[Pair]:
            step = self.fresh()
            return yielded(perform(step, arguments_of(step, copy_of(pairs))))

        copied = self._alone("with a copy for each pair", pairs)
        return _unless_agreed(copied, Answer("with the objects as yielded", on_shared_objects))

    def _after_earlier_steps(self, pairs: list[Pair]) -> Contrast | None:
        def in_one_process() -> list[Pair]:
            steps = load_code(self.joint_code)
            for step, given in zip(steps[: self.position], self.inputs):
                through([step], given)
            return through([_as_tried(steps[self.position])], pairs)

        after = Answer("in the process that ran the earlier steps", in_one_process)
        return _unless_agreed(after, self._alone("in a task of its own", pairs))

    def _combining(self, step: Combine) -> Iterator[Way]:
        # Only at the end of the job are the pairs of a PerTask in the form that its author knows.
        stop = None if has_hooks(step) else self.position + 2

        def run(cut: Cut, which: slice, again: bool, pairs: list[Pair]) -> list[Pair]:
            runs = [
                (key, values, number in range(len(chunks))[which])
                for key, all_ in groups_of(step, map(copy_of, pairs))
                for chunks in [cut(all_)]
                for number, values in enumerate(chunks)
            ]
            calls = perform(self.fresh(), [(key, values) for key, values, on in runs if on])
            combined = _in_place(runs, calls)
            return through(self._steps(self.position + (not again), stop), combined)

        every = slice(None)
        yield "without the combiner", partial(run, _at, slice(0), False)
        yield "combined once", partial(run, _at, every, False)
        yield "combined twice", partial(run, _at, every, True)
        for how, cut in _VALUE_CUTS.items():
            yield f"combined {how}", partial(run, cut, every, False)
        halves = _CUTS["in two halves"]
        yield "with only the first half combined", partial(run, halves, slice(1), False)
        yield "with only the second half combined", partial(run, halves, slice(1, None), False)
        yield "combined in two halves, and then again", partial(run, halves, every, True)

    def _last_shuffle(self) -> Step | None:
        shuffles = (Reduce, Aggregate, Sort, Top)
        earlier = reversed(self._steps(0, self.position + 1))
        return next((step for step in earlier if isinstance(step, shuffles)), None)

    def _has_one_task(self) -> bool:
        shuffle = self._last_shuffle()
        return isinstance(shuffle, Top) or (isinstance(shuffle, Reduce) and shuffle.partitions == 1)

    def _split(self, cut: Cut, pairs: list[Pair]) -> list[Pair]:
        step, pairs = self.fresh(), list(map(copy_of, pairs))
        before = self._steps(max(self.position - 1, 0), self.position)
        if isinstance(step, Reduce):
            shares = cut(groups_of(step, pairs))
        elif before and isinstance(before[0], Reduce):
            # What a reducer gives for one key stays in one task.
            edges = [n for n, (a, b) in enumerate(pairwise(pairs), 1) if _keys_differ(a, b)]
            shares = [[p for run in runs for p in run] for runs in cut(_at(pairs, *edges))]
        else:
            shares = [arguments_of(step, share) for share in cut(pairs)]
        given = [pair for share in shares for pair in yielded(perform(self.fresh(), share))]
        return through(self._steps(self.position + 1), given)


def _as_tried(step: Step) -> Step:
    """Answers are compared in any order, so a function that sorts is tried for its ranks."""
    if isinstance(step, Sort | Top) and callable(step.by):
        return Map(partial(_ranks, step.by), name=step.name, number=step.number)
    return step


def has_hooks(step: Step) -> bool:
    """Tell whether the step's callback is set up afresh in each task, as an MRJob's are."""
    return isinstance(getattr(step, "fn", None), PerTask)


def _sees_its_task(step: Step) -> bool:
    """Tell whether the step may rightly carry state from one record of a task to the next."""
    return has_hooks(step) or isinstance(step, MapPartitions | MapBatches)


def _keys_differ(one: Pair, other: Pair) -> bool:
    return shape_of(one[0]) != shape_of(other[0])


def _in_place(runs: list[tuple[Any, list[Any], bool]], calls: list[Call]) -> list[Pair]:
    """Return the pairs of ``runs`` in order, with those that were combined replaced."""
    rest, pairs = iter(calls), []
    for key, values, is_combined in runs:
        pairs += next(rest).as_yielded if is_combined else [(key, value) for value in values]
    return pairs + yielded(rest)


def _folding(step: Aggregate) -> Iterator[Way]:
    def run(cut: Cut, pairs: list[Pair]) -> list[Pair]:
        chunked = [(key, cut(values)) for key, values in groups_of(step, map(copy_of, pairs))]
        return list(call_each(step, partial(folded, step), chunked))

    yield "folded in one part", partial(run, _at)
    for how, cut in _VALUE_CUTS.items():
        yield f"folded {how}", partial(run, cut)


def _unless_agreed(one: Answer, other: Answer) -> Contrast | None:
    return None if one.agrees_with(other) else Contrast(one, other)


def _compare(ways: Sequence[Way], pairs: list[Pair]) -> Contrast | None:
    """Run ``pairs`` in each way, and hold the answers against the first."""
    (plainly, run_plainly), *others = ways
    expected, scale = Answer(plainly, partial(run_plainly, pairs)), magnitude(pairs)
    for how, run in others:
        answer = Answer(how, partial(run, pairs))
        if answer.agrees_with(expected, scale):
            continue
        # The job may round a float itself. Then a tiny change to its input has the same effect.
        moved = ([(key, nudged(value, by)) for key, value in pairs] for by in _NUDGES if scale)
        if not any(answer.agrees_with(Answer("", partial(run_plainly, m)), scale) for m in moved):
            return Contrast(expected, answer)
    return None


def reordered(step: Step, pairs: list[Pair]) -> Iterator[list[Pair]]:
    """Yield each key's values in several orders. Each is held only against its own answer."""
    yield pairs
    several = [(key, v) for key, values in groups_of(step, pairs) if values[1:] for v in values]
    yield several[::-1]
    yield random.Random(0).sample(several, len(several))


def _by_key(step: Step, ways: Sequence[Way], pairs: list[Pair]) -> Contrast | None:
    """Compare all keys at once, which is quick, and then look for one that differs on its own."""
    whole = _compare(ways, pairs)
    groups = groups_of(step, pairs) if whole else []
    if len(groups) < 2:
        return whole
    for key, values in sorted(groups, key=lambda group: -len(group[1])):
        part = [(key, value) for value in values]
        if contrast := _compare(ways, part):
            return contrast._replace(part=part)
    return None
