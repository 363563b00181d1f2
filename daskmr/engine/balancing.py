"""The schedule of a stage: the part that each task does, and the tasks for what those leave.

At first each partition has a task. One that stops early hands in its output with the part that it
covered, and the rest is cut into further parts for the workers that are idle. Parts run side by
side, but a partition's are *taken* in order, and only then reported. So errors, bad records and
shared state are met in the order in which one task would have met them.

A partition has one sequence of random numbers. A part that drew from it is right only if it started
from where the parts before it left off. If not, it runs again, and from then on that
partition's parts run one after another.

Where a task stops depends on the clock. So from run to run, a combiner may get other groups of
values, and keys may fall in other tasks and files. No record is mapped twice for this, and the
counters, the first error and the number of output files stay the same.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from itertools import pairwise

from daskmr.core.classes import lazy_dataclass
from daskmr.core.context import NeedsWholeTasks
from daskmr.core.metrics import StageMetrics
from daskmr.core.parts import Part, Stopping
from daskmr.plan.dividing import is_divisible, may_be_slow, shows_its_partitions
from daskmr.plan.sizing import Sizing
from daskmr.plan.stages import Stage
from daskmr.serialize.state.variables import Variables
from daskmr.shuffle.segments import Output, Summary

#: A record that takes this long is slow. The tasks of a quicker stage always end at the same place.
SLOW_SECONDS = 50e-6
#: A part is not cut so small that it has fewer numbers than this.
_LEAST_NUMBERS = 2**22
#: Of the numbers of a rest whose end is not known, the last part keeps all but this share.
_OPEN_SHARE = 8

#: Tasks by their numbers. The first tasks have those of their partitions.
Tasks = dict[int, Part]


def stopping_for(
    stage: Stage, later: Sequence[Stage], sizing: Sizing, seconds: float = math.inf
) -> Stopping | None:
    """Return when the tasks of ``stage`` stop early, if they may. None runs over ``seconds``."""
    if not is_divisible(stage):
        return None
    may_share = sizing.slots > 1 and not sizing.partitions and may_be_slow(stage)
    if may_share and not _could_tell(later):
        return Stopping(seconds, SLOW_SECONDS)
    return Stopping(seconds) if seconds < math.inf else None


def _could_tell(stages: Sequence[Stage]) -> bool:
    """Tell whether later stages could give other pairs if an earlier one were shared out.

    Their partitions follow the sizes of its blocks, which would vary from run to run. Random
    numbers follow the partitions, and so may a callback that gets all of a task's input.
    """
    if any(map(shows_its_partitions, stages)):
        return True
    steps = [step for stage in stages for step in stage.steps()]
    reached = Variables(steps, only_named=True, shallow=True)
    return bool(reached.generators) or "random" in reached.names


@lazy_dataclass
class _Progress:
    """How far the parts of one partition have been taken."""

    #: None once all have.
    position: int | None = 0
    #: The states in which they have left the random generators.
    random_states: bytes = b""
    has_failed: bool = False


class Schedule:
    """Says which tasks to run, as the results of others come in. It is not for two threads at once.

    ``planned`` are parts that tasks have covered before. Those that fit together get a task each.
    """

    def __init__(
        self, partitions: int, slots: int, metrics: StageMetrics, planned: Iterable[Part] = ()
    ) -> None:
        self._partitions, self._slots, self._metrics = partitions, slots, metrics
        self._progress = [_Progress() for _ in range(partitions)]
        self._finished: Callable[[Summary], None] = _nothing
        #: The part of every task. It is exact once the task has been taken.
        self.parts: Tasks = {}
        #: About what share of a partition each task has, if that is not all of it.
        self._shares: dict[int, float] = {}
        #: Whether the one partition of a stage has had several tasks.
        self.has_divided_lone_task = False
        self._running: set[int] = set()
        #: The results that wait for their turn, by partition and start.
        self._waiting: dict[tuple[int, int | None], tuple[int, Summary]] = {}
        self._outputs: dict[int, Output] = {}
        self._new: Tasks = {}
        by_partition = defaultdict(list)
        for part in planned:
            by_partition[part.partition].append(part)
        plans = [_with_gaps(number, by_partition[number]) for number in range(partitions)]
        for first, *_ in plans:
            self._add(first)
        for number, (_, *others) in enumerate(plans):
            for task in [number, *map(self._add, others)] if others else ():
                self._shares[task] = 1 / (1 + len(others))
        self._show()

    def begin(self, finished: Callable[[Summary], None]) -> Tasks:
        """Return the first tasks. ``finished`` is called for each task as it is taken."""
        self._finished = finished
        return self._handed_out()

    def idle_share(self) -> float:
        """Return the share of the workers for which there is no task."""
        return max(0, 1 - len(self._running) / self._slots) if self._running else 0

    def take(self, task: int, output: Output) -> Tasks:
        """Take in the result of ``task``, and return any tasks that must now run."""
        summary, part = output.summary, self.parts[task]
        summary.metrics.partition = task
        self._running.remove(task)
        self._outputs[task] = replace(output, pickled_summary=b"")
        self._waiting[part.partition, part.start] = task, summary
        if not self._is_doubtful(summary):
            self._leave_rest(task, summary)
        progress = self._progress[part.partition]
        while turn := self._waiting.pop((part.partition, progress.position), None):
            self._take_in_turn(*turn, progress)
        return self._handed_out()

    def end(self) -> list[tuple[Part, Output]]:
        """Return the part and the output of each task, in the order of the input."""
        self._finished = _nothing  # A Result may hold this schedule, but must not hold the job.
        tasks = sorted(self.parts, key=lambda task: self.parts[task].numbers.start)
        return [(self.parts[task], self._outputs.pop(task)) for task in tasks]

    def _add(self, part: Part, task: int | None = None) -> int:
        task = len(self.parts) if task is None else task
        self.parts[task] = self._new[task] = part
        self.has_divided_lone_task |= self._partitions == 1 and (part.is_guarded or part.start > 0)
        return task

    def _handed_out(self) -> Tasks:
        new, self._new = self._new, {}
        self._running.update(new)
        if new:
            self._show()
        return dict(sorted(new.items(), key=lambda task: task[1].numbers.start))

    def _show(self) -> None:
        shares = {task: (self.parts[task].partition, share) for task, share in self._shares.items()}
        self._metrics.shares, self._metrics.task_count = shares, len(self.parts)

    def _is_doubtful(self, summary: Summary) -> bool:
        """Tell whether a task may have to run again, which shows only in its turn."""
        return bool(summary.findings.drew) or self._lacked_guards(summary)

    def _lacked_guards(self, summary: Summary) -> bool:
        """Tell whether a task changed its variables as only a stage's one task may, and stopped."""
        findings = summary.findings
        return findings.was_alone and bool(findings.variables) and summary.part.stop is not None

    def _take_in_turn(self, task: int, summary: Summary, progress: _Progress) -> None:
        part, findings = self.parts[task], summary.findings
        if self._lacked_guards(summary):
            self._add(part._replace(is_guarded=True), task)
            return
        if findings.drew and part.random_states != progress.random_states:
            self._add(part._replace(random_states=progress.random_states), task)
            return
        if findings.drew:
            progress.random_states = findings.random_states
            self._leave_rest(task, summary)
        self.parts[task], progress.position = summary.part, summary.part.stop
        self._finished(summary)
        # A failure that the ledger holds back came first.
        if summary.failure and not progress.has_failed:
            error = summary.failure.open()
            raise error from error.__cause__
        progress.has_failed |= findings.failure is not None

    def _leave_rest(self, task: int, summary: Summary) -> None:
        """Make tasks for what ``task`` has not covered of its part."""
        part, done, guess = self.parts[task], summary.part, summary.rest
        numbers = part.numbers[len(done.numbers) :]
        has_rest = done.stop != part.stop
        if len(done.numbers) + has_rest > len(part.numbers):
            raise NeedsWholeTasks
        if not has_rest:
            return
        assert done.stop is not None and guess
        random_states = summary.findings.random_states or part.random_states
        rest = Part(part.partition, numbers, done.stop, part.stop, done.batch_bytes, random_states)
        # Even if this task's own worker is the only idle one, another was when the task stopped.
        idle = max(2, self._slots - len(self._running) - len(self._new))
        end = max(guess.end, done.stop + 1)
        rest = rest._replace(is_slow=guess.tasks > 1 and not random_states)
        parts = _cut(rest, end, 1 if random_states else min(guess.tasks, idle))
        share = self._shares.get(task, 1)
        self._shares[task] = share * (done.stop - part.start) / (end - part.start)
        for each in parts:
            self._shares[self._add(each)] = (share - self._shares[task]) / len(parts)


def _nothing(summary: Summary) -> None:
    pass


def _cut(part: Part, end: int, count: int) -> list[Part]:
    """Cut ``part``, which ends at about ``end``, into ``count`` even parts, or fewer."""
    numbers = part.numbers
    shared = len(numbers) // (_OPEN_SHARE if part.stop is None else 1)
    count = max(1, min(count, end - part.start, shared // _LEAST_NUMBERS))
    starts = [part.start + (end - part.start) * n // count for n in range(count)]
    firsts = [shared * n // count for n in range(count)]
    spans = zip(starts, [*starts[1:], part.stop], pairwise([*firsts, len(numbers)]))
    return [part._replace(start=a, stop=b, numbers=numbers[slice(*own)]) for a, b, own in spans]


def _with_gaps(partition: int, planned: list[Part]) -> list[Part]:
    """Return parts that cover ``partition``: those ``planned`` that fit, and the gaps."""
    parts, rest = [], Part.whole(partition)
    # Of two that start at one place, the one with guards may be the other run again.
    planned.sort(key=lambda part: (part.start, not part.is_guarded, -(part.stop or math.inf)))
    for part in planned:
        has_gap, room = part.start > rest.start, part.numbers.start - rest.numbers.start
        is_alike = rest.batch_bytes in (0, part.batch_bytes)
        if part.start < rest.start or room < has_gap or not is_alike:
            continue
        if has_gap:
            gap = rest._replace(stop=part.start, numbers=rest.numbers[:room])
            parts.append(gap._replace(batch_bytes=part.batch_bytes))
        parts.append(part)
        if part.stop is None:
            return parts
        numbers = range(part.numbers.stop, rest.numbers.stop)
        rest = Part(partition, numbers, part.stop, None, part.batch_bytes)
    return [*parts, rest]
