"""The probes. Each runs a step's input in several ways, which must all give one answer.

A combiner is applied zero, one and two times, to all of a key's values and to parts of them, in
three orders. A ``Fold`` gets the values whole, and in parts that are merged. To find state that
leaks, the calls run in one task and each in its own, and a step runs after the earlier ones and on
fresh copies of its variables. A callback that takes a whole task's input gets it cut in several
ways. An example that fails is shrunk until no pair can be left out, or for five seconds.
"""

from __future__ import annotations

import random
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import field
from functools import partial
from itertools import chain, pairwise
from typing import Any, NamedTuple

from daskmr.core.classes import lazy_dataclass
from daskmr.core.records import Pair
from daskmr.debug.checking import executor
from daskmr.debug.checking.comparing import Answer, magnitude, nudged, shape_of
from daskmr.debug.checking.executor import arguments_of, copies, run_steps, run_task
from daskmr.plan import steps as plan
from daskmr.plan.steps import Step
from daskmr.serialize import load_code

# Each kind of fault is a line that says what the step does, and a line of advice.
CHANCE = (
    "is nondeterministic: it gives another answer for the same input\n"
    "A task may run twice. Derive random numbers and times from the record, as with "
    "random.Random(line)."
)
HASH_SEED = (
    "is nondeterministic: it gives another answer in another process\n"
    "hash() of text, and with it the order of a set, differs from one process to the next. Use "
    "sorted(), or zlib.crc32 for a hash."
)
BETWEEN_RECORDS = (
    "keeps state that leaks from one call to the next\n"
    "Each task has its own copy of every variable. Group by a key to bring records together, or "
    "use daskmr.count."
)
BETWEEN_STEPS = (
    "reads state that leaks from an earlier step\n"
    "Each task has its own copy of every variable. Pass the value on in the pairs, or compute it "
    "with a job of its own first."
)
SPLITS = (
    "has state that makes the answer depend on how its input is split into tasks\n"
    "What it gives for a part of the input must be merged by a later step."
)
COMBINER = (
    "changes the answer\n"
    "A combiner runs any number of times, on any run of a key's values. It must give values of "
    "the kind that it gets, such as (sum, count) for a mean."
)
FOLD = (
    "changes the answer when a key's values are folded in parts\n"
    "merge(a, b) must give what adding the values of b to a, one by one, would have given."
)

#: Each task of a probe loads its own copy of the code. These bound the time that takes.
_MOST_TASKS, _MOST_LOADED_BYTES = 2000, 20_000_000
_NUDGES = (1 + 1e-12, 1 - 1e-12)


class Mismatch(NamedTuple):
    """Some input of a step, and two answers for it that differ."""

    pairs: list[Pair]
    one: Answer
    other: Answer


Probe = Callable[[list[Pair]], Mismatch | None]
#: Ways to run some pairs, by their descriptions. The first gives the expected answer.
Ways = dict[str, Callable[[list[Pair]], list[Pair]]]
#: Cuts a list into consecutive parts.
Cut = Callable[[list[Any]], list[list[Any]]]


def _cut(items: list[Any], *edges: int) -> list[list[Any]]:
    return [part for a, b in pairwise([0, *edges, len(items)]) if (part := items[a:b])]


_CUTS: dict[str, Cut] = {
    "in two halves": lambda items: _cut(items, len(items) // 2),
    "as the first and the rest": lambda items: _cut(items, 1),
    "as the rest and the last": lambda items: _cut(items, len(items) - 1),
    "in many small parts": lambda items: _cut(items, *range(0, len(items), 1 + len(items) // 16)),
}
#: A key's values are cheap to cut further than a task's input is.
_VALUE_CUTS: dict[str, Cut] = {**_CUTS, "one value at a time": lambda items: [[v] for v in items]}


@lazy_dataclass
class PickledJob:
    """A job under test. A method that takes a position ``at`` is about the step there."""

    #: Each step pickled on its own, and all of them together, so that they share their variables.
    codes: Sequence[bytes]
    joint_code: bytes
    #: The pairs that have reached each step so far.
    inputs: list[list[Pair]] = field(default_factory=list)

    def steps(self, start: int = 0, stop: int | None = None) -> list[Step]:
        """Return some steps with new copies of what they capture, as a task gets them."""
        return [load_code(code) for code in self.codes[start:stop]]

    def _fresh(self, at: int) -> Step:
        return _as_probed(load_code(self.codes[at]))

    def probes_of_calls(self, at: int) -> Iterator[tuple[str, Probe]]:
        """Yield the probes that look at a step alone, each with the fault that it finds."""
        step = self._fresh(at)
        if not hasattr(step, "fn") and not _is_custom(step):
            return
        alone, apart = partial(self._in_one_task, at), partial(self._in_many_tasks, at)
        yield CHANCE, partial(_repeat, alone)
        if not _sees_its_task(step):
            yield BETWEEN_RECORDS, _probe({"in one task": alone, "in separate tasks": apart})
        if at:
            after = partial(self._after_earlier_steps, at)
            ways: Ways = {"in the process that ran the earlier steps": after}
            yield BETWEEN_STEPS, _probe(ways | {"in a task of its own": alone})

    def probes_with_later_steps(self, at: int) -> Iterator[tuple[str, Probe]]:
        """Yield the probes that run the later steps too, and so rely on those having passed."""
        step, *later = self.steps(at)
        ways: Ways
        if isinstance(step, plan.Combine) and later and isinstance(later[0], plan.Reduce):
            yield COMBINER, partial(_in_any_order, step, _probe(self._ways_to_combine(at)))
        elif isinstance(step, plan.Aggregate) and _is_custom(step) and step.fold.can_split():
            cuts: dict[str, Cut] = {"in one part": _cut, **_VALUE_CUTS}
            ways = {f"folded {how}": partial(_fold, step, cut) for how, cut in cuts.items()}
            yield FOLD, partial(_in_any_order, step, _probe(ways))
        elif _sees_its_task(step) and not _ends_in_one_task(self.steps(0, at + 1)):
            ways = {f"split {how}": partial(self._split, at, cut) for how, cut in _CUTS.items()}
            yield SPLITS, _probe({"in one task": partial(self._split, at, _cut), **ways})

    def _in_one_task(self, at: int, pairs: list[Pair]) -> list[Pair]:
        return run_steps([self._fresh(at)], pairs)

    def _in_many_tasks(self, at: int, pairs: list[Pair]) -> list[Pair]:
        arguments = arguments_of(self._fresh(at), pairs)
        affordable = max(2, _MOST_LOADED_BYTES // len(self.codes[at]))
        tasks = min(len(arguments), _MOST_TASKS, affordable)
        return [p for n in range(tasks) for p in run_task(self._fresh(at), arguments[n::tasks])]

    def _after_earlier_steps(self, at: int, pairs: list[Pair]) -> list[Pair]:
        steps = load_code(self.joint_code)
        for step, given in zip(steps[:at], self.inputs):
            run_steps([step], given)
        return run_steps([_as_probed(steps[at])], pairs)

    def _ways_to_combine(self, at: int) -> Ways:
        step = self._fresh(at)
        # Only at the end of the job are the pairs of a PerTask in the form that its author knows.
        stop = None if has_hooks(step) else at + 2

        def run(cut: Cut, chosen: slice, again: bool, pairs: list[Pair]) -> list[Pair]:
            """Cut each key's values, combine the ``chosen`` parts, and reduce all in order."""
            parts = [
                (key, part, number in range(len(its_parts))[chosen])
                for key, values in arguments_of(step, pairs)
                for its_parts in [cut(values)]
                for number, part in enumerate(its_parts)
            ]
            arguments = [(key, part) for key, part, is_chosen in parts if is_chosen]
            calls, combined = iter(executor.run_calls(self._fresh(at), arguments)), []
            for key, part, is_chosen in parts:
                combined += next(calls) if is_chosen else [(key, value) for value in part]
            combined += chain.from_iterable(calls)
            return run_steps(self.steps(at if again else at + 1, stop), combined)

        every, halves = slice(None), _CUTS["in two halves"]
        return {
            "without the combiner": partial(run, _cut, slice(0), False),
            "combined once": partial(run, _cut, every, False),
            "combined twice": partial(run, _cut, every, True),
            **{f"combined {how}": partial(run, c, every, False) for how, c in _VALUE_CUTS.items()},
            "with only the first half combined": partial(run, halves, slice(1), False),
            "with only the second half combined": partial(run, halves, slice(1, None), False),
            "combined in two halves, and then again": partial(run, halves, every, True),
        }

    def _split(self, at: int, cut: Cut, pairs: list[Pair]) -> list[Pair]:
        """Return the job's final answer, if ``cut`` shares the step's input among tasks."""
        step = self._fresh(at)
        if isinstance(step, plan.Reduce):
            shares = cut(arguments_of(step, pairs))
        elif at and isinstance(self._fresh(at - 1), plan.Reduce):
            # What a reducer gives for one key stays in one task.
            keys = [shape_of(key) for key, _ in pairs]
            edges = [n for n, (one, other) in enumerate(pairwise(keys), 1) if one != other]
            shares = [copies(chain.from_iterable(groups)) for groups in cut(_cut(pairs, *edges))]
        else:
            shares = [arguments_of(step, share) for share in cut(pairs)]
        given = [pair for share in shares for pair in run_task(self._fresh(at), share)]
        return run_steps(self.steps(at + 1), given)


def _as_probed(step: Step) -> Step:
    """Answers are compared in any order, so a function that sorts is probed for its ranks."""
    if isinstance(step, plan.Sort | plan.Top) and callable(by := step.by):
        return plan.Map(lambda k, v: [(k, by(k, v))], name=step.name, number=step.number)
    return step


def _is_custom(step: Step) -> bool:
    return isinstance(step, plan.Aggregate) and step.fold.has_callbacks()


def has_hooks(step: Step) -> bool:
    """Tell whether the step's callback is set up afresh in each task, as an MRJob's are."""
    return isinstance(getattr(step, "fn", None), plan.PerTask)


def _sees_its_task(step: Step) -> bool:
    """Tell whether the step may rightly carry state from one record of a task to the next."""
    return has_hooks(step) or isinstance(step, plan.OnMany)


def _ends_in_one_task(steps: list[Step]) -> bool:
    shuffles = (plan.Reduce, plan.Aggregate, plan.Sort, plan.Top)
    last = next((step for step in reversed(steps) if isinstance(step, shuffles)), None)
    return isinstance(last, plan.Top) or getattr(last, "partitions", None) == 1


def _fold(step: plan.Aggregate, cut: Cut, pairs: list[Pair]) -> list[Pair]:
    groups = [(key, cut(values)) for key, values in arguments_of(step, pairs)]
    return copies(executor.folded(step, groups))


def _repeat(run: Callable[[list[Pair]], list[Pair]], pairs: list[Pair]) -> Mismatch | None:
    first = Answer("once", run, pairs)
    for _ in range(1 if len(pairs) > 100 else 8):
        again = Answer("again", run, pairs)
        # This comparison is exact: the same sums round alike, and a clock moves by very little.
        if Counter(first.shapes) != Counter(again.shapes):
            return Mismatch(pairs, first, again)
    return None


def _probe(ways: Ways) -> Probe:
    """Return the probe that compares the answer of each way with that of the first."""
    (plainly, run_plainly), *others = ways.items()

    def probe(pairs: list[Pair]) -> Mismatch | None:
        expected, scale = Answer(plainly, run_plainly, pairs), magnitude(pairs)
        for how, run in others:
            answer = Answer(how, run, pairs)
            if answer.agrees_with(expected, scale):
                continue
            # The job may round a float itself. Then a tiny change to its input has the same effect.
            moved = ([(key, nudged(value, by)) for key, value in pairs] for by in _NUDGES if scale)
            if not any(answer.agrees_with(Answer("", run_plainly, m), scale) for m in moved):
                return Mismatch(pairs, expected, answer)
        return None

    return probe


def _in_any_order(step: Step, probe: Probe, pairs: list[Pair]) -> Mismatch | None:
    """Probe each key's values in three orders, and return a mismatch that one key shows alone."""
    groups = arguments_of(step, pairs)
    several = [(key, value) for key, values in groups if values[1:] for value in values]
    for ordered in pairs, several[::-1], random.Random(0).sample(several, len(several)):
        # All keys are tried at once first, which is quicker.
        if not ordered or not (mismatch := probe(ordered)):
            continue
        if len(groups) == 1:
            return mismatch
        for key, values in sorted(arguments_of(step, ordered), key=lambda group: -len(group[1])):
            if mismatch := probe([(key, value) for value in values]):
                return mismatch
    return None
