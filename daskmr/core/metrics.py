"""What a run measures, and the events through which observers hear of it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import field
from typing import Any, NamedTuple

from daskmr.core.classes import lazy_dataclass

#: The tally of the records that were read, and then set aside because a callback failed.
FAILED_CALLS = "failed calls set aside"

# The names of the tallies that also get a line on stderr when the job ends.
MARKED = "cells marked as text"
HEADERS_SKIPPED = "repeated headers left out"
HEADERS_KEPT = "records that equal their header"
TOTALS_KEPT = "records that look like totals"

# What a profile has besides the user's lines.
USERS = "your functions"
COMPILED = "your functions, compiled"
FILES = "reading and writing files"
OURS = "daskmr's own work"

#: A line of the user's code: its file, its number and its function.
Line = tuple[str, int, str]


class Stuck(NamedTuple):
    """One call of a callback that has lasted long."""

    seconds: float
    #: Its arguments, in short. Of a group's values there is only their number.
    key: str
    record: str
    place: str | None
    #: Where it was last seen.
    line: Line | None


class Rejected(NamedTuple):
    """A record that ``skip_errors`` set aside."""

    place: str
    record: Any
    error: str


class ProgressUpdate(NamedTuple):
    """How far a running task has come. It is for show: totals come from ``TaskMetrics``."""

    stage: int
    partition: int
    #: The share of its input that it has worked through.
    done: float
    records_in: int
    records_mapped: int
    records_out: int
    bytes_shuffled: int
    worker: str
    #: How long the task has run, and whether it has ended.
    seconds: float
    is_over: bool
    heavy_keys: Sequence[tuple[str, int]]
    profile: Mapping[Line | str, float]
    stuck: Stuck | None
    #: For how many seconds the driver has waited for the next update.
    silent: float = 0


@lazy_dataclass
class TaskMetrics:
    """The metrics of one task. They travel with its result, so a re-run never counts twice."""

    #: The first tasks have the numbers of their partitions, and any further ones count on.
    partition: int
    worker: str = ""
    started: float = 0.0
    finished: float = 0.0
    #: Puts the tasks of a stage in the order of its input.
    origin: int = 0
    #: Records read from the source or from the shuffle before this stage.
    records_in: int = 0
    #: Pairs that left the stage's last function, before any combining.
    records_mapped: int = 0
    #: Pairs that went on to the shuffle or into the result, after any combining.
    records_out: int = 0
    bytes_shuffled: int = 0
    #: Bytes that an operator wrote to disk because its memory budget was full.
    bytes_spilled: int = 0
    #: The largest groups that this task reduced, as (shortened key, number of values).
    heavy_keys: list[tuple[str, int]] = field(default_factory=list)
    #: Of a sample of the keys ahead of a combiner: (shortened key, estimated values, sightings).
    sampled_keys: list[tuple[str, int, int]] = field(default_factory=list)
    #: How many pairs that sample was drawn from.
    sampled_pairs: int = 0
    #: The seconds of each of the user's lines and of each kind of other work, by sampling.
    profile: dict[Line | str, float] = field(default_factory=dict)
    #: Its longest call, if any got stuck.
    slowest: Stuck | None = None
    #: Whether an earlier run did it.
    resumed: bool = False
    #: The user's counters.
    counters: Counter[Any] = field(default_factory=Counter)
    #: daskmr's own counts, such as ``"groups"`` or ``"pairs past the combiner"``.
    tallies: Counter[str] = field(default_factory=Counter)
    #: How many records ``skip_errors`` set aside, and those records, or the first if they are many.
    skipped: int = 0
    rejected: list[Rejected] = field(default_factory=list)
    #: The files that it has staged for ``rejects=``, which hold them all.
    rejects: list[Any] = field(default_factory=list)
    #: Lines for the driver, each with the number of the step that wrote it.
    notes: list[tuple[int, str]] = field(default_factory=list)
    #: For each join, by step number: None once a pair has matched, and until then the names of
    #: the types of the keys on its left and on its right.
    join_keys: dict[int, tuple[set[str], set[str]] | None] = field(default_factory=dict)


@lazy_dataclass
class StageMetrics:
    """One stage: the steps that run together between two shuffles."""

    number: int
    #: Its steps in words, such as ``["map words", "combine total"]``.
    steps: list[str]
    #: How its input arrives: ``"source"``, ``"foldby"``, ``"groupby"`` or ``"previous stage"``.
    arrival: str = "source"
    #: Whether it ends with a combiner or a fold, and whether it feeds a reducer.
    combines: bool = False
    feeds_reducer: bool = False
    shuffles: bool = False
    #: For each of its steps that the compiler refused, a line that says why.
    not_compiled: list[str] = field(default_factory=list)
    task_count: int = 0
    started: float = 0.0
    finished: float = 0.0
    #: The finished tasks, each once. In input order when the stage has finished.
    tasks: list[TaskMetrics] = field(default_factory=list)
    #: The latest progress update of each partition's task, if an observer is ``live``.
    updates: dict[int, ProgressUpdate] = field(default_factory=dict)
    #: For each task that has only a part of a partition: that partition, and about its share.
    shares: dict[int, tuple[int, float]] = field(default_factory=dict)

    def all_tasks(self) -> list[TaskMetrics | ProgressUpdate]:
        """Return the finished tasks, and the latest updates of those that are still running."""
        return list((self.updates | {task.partition: task for task in self.tasks}).values())

    def running(self) -> list[ProgressUpdate]:
        """Return the latest updates of the tasks that have started and not ended."""
        tasks = self.all_tasks() if not self.finished else []
        return [task for task in tasks if isinstance(task, ProgressUpdate) and not task.is_over]

    def total(self, metric: str) -> int:
        """Return the sum of a metric so far. It is exact once the stage has finished."""
        return sum(getattr(task, metric, 0) for task in self.all_tasks())

    def done(self) -> float:
        """Return the share of the stage's work that is done."""
        done = (getattr(task, "done", 1) * self.share(task)[1] for task in self.all_tasks())
        return min(1, sum(done) / (self.partition_count or 1))

    def share(self, task: TaskMetrics | ProgressUpdate) -> tuple[int, float]:
        """Return the partition of ``task``, and about what share of that it has."""
        return self.shares.get(task.partition, (task.partition, 1))

    @property
    def partition_count(self) -> int:
        shares = self.shares
        return self.task_count - len(shares) + len({partition for partition, _ in shares.values()})


@lazy_dataclass
class JobMetrics:
    """One run of a job. Stages that have not started have no ``task_count`` yet."""

    id: str
    name: str
    source: str
    runner: str
    stages: list[StageMetrics]
    started: float
    finished: float = 0.0
    failure: str | None = None
    #: Whether that failure only ends this attempt, and another follows.
    starts_again: bool = False
    #: The traceback of the user's own exception.
    traceback: str | None = None
    #: The last line of that traceback that is in the user's own code.
    raised_at: Line | None = None
    #: The latest lines that its workers have logged: (time, level, text).
    log: Sequence[tuple[float, str, str]] = ()
    #: Whether its input and its options let callbacks be compiled.
    may_compile: bool = False
    #: If the job gave no pairs, the fields that its values would have had, where that is known.
    expected_fields: tuple[str, ...] = ()

    def tasks(self) -> list[TaskMetrics]:
        """Return the finished tasks of all stages."""
        return [task for stage in self.stages for task in stage.tasks]

    def skipped(self) -> int:
        """Count the records that ``skip_errors`` has set aside."""
        return sum(task.skipped for task in self.tasks())

    def counters(self) -> Counter[Any]:
        """Return the user's counters, summed over the job."""
        total: Counter[Any] = Counter()
        for task in self.tasks():
            total.update(task.counters)
        return total


class Observer:
    """Hears of a run's progress, in the driver, one event at a time."""

    #: Whether it wants ``job_progressed``, which on a cluster it gets anyway.
    live = False

    def cluster_joined(self, client: Any) -> None:
        """The job is about to run on the cluster of ``client``."""

    def job_started(self, job: JobMetrics) -> None:
        """The input is known and no task has run."""

    def stage_started(self, job: JobMetrics, stage: StageMetrics) -> None:
        """The stage knows its ``task_count``."""

    def job_progressed(self, job: JobMetrics) -> None:
        """A moment has passed, and the stages' ``updates`` are fresh. Called from a thread."""

    def task_finished(self, job: JobMetrics, stage: StageMetrics, task: TaskMetrics) -> None:
        """``task`` has been added to ``stage.tasks``."""

    def stage_finished(self, job: JobMetrics, stage: StageMetrics) -> None:
        """Every task of the stage has finished."""

    def job_finished(self, job: JobMetrics) -> None:
        """The job is over; ``job.failure`` says if it failed."""
