"""Operators: the nodes of a plan. The planner turns each step into one or more of them.

An operator takes batches from the one before it in its stage, and gives batches to the next. A
batch holds rows or columns. A stage starts with an operator that reads and ends with one that
writes. Where data comes from another stage, the operator has that stage's number in ``reads``.

These classes only describe the work. ``daskmr.runtime.task`` lists the function that does each.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import KW_ONLY
from typing import Any, ClassVar, Generic, Literal, TypeVar

from daskmr.agg import Aggregator, Primitive
from daskmr.core.classes import lazy_dataclass
from daskmr.plan import steps
from daskmr.plan.steps import Reduce, Sort, Step, Top

S = TypeVar("S", bound=Step | None, covariant=True)

#: The number of the job's own source. The other source of a join has the number of that step.
MAIN_SOURCE = 0


@lazy_dataclass(frozen=True)
class Operator(Generic[S]):
    """One node of a plan."""

    #: Whether the stage's description names its step.
    is_shown: ClassVar[bool] = True

    #: The step that it does some of. It holds the callbacks, and errors name it.
    step: S
    _: KW_ONLY
    #: The numbers of the stages whose output it reads.
    reads: tuple[int, ...] = ()
    #: What ``explain`` says about the choice of it.
    notes: tuple[str, ...] = ()

    def label(self) -> str | None:
        """Return its part of the stage's description, if it has one."""
        return str(self.step) if self.is_shown and self.step else None


# The operators that start a stage.


@lazy_dataclass(frozen=True)
class Read(Operator[None]):
    """Reads splits of a source."""

    step: None = None
    source: int = MAIN_SOURCE
    limit: int | None = None

    def label(self) -> str | None:
        return None if self.source == MAIN_SOURCE else "read the other source"


@lazy_dataclass(frozen=True)
class ReadColumns(Read):
    """Reads splits of a source and does ``mappers`` on whole columns, where a batch allows it.

    With no mappers, it gives the pairs of a source that has ``key=``.
    """

    mappers: tuple[Operator[Any], ...] = ()
    #: The mappers as compiled code. A ``map_batches`` function needs none.
    compiled: Any = None
    #: Whether, with no mappers, the pairs are only counted, so that any values will do.
    keys_only: bool = False
    #: Whether, with no mappers, the pairs are shuffled, joined or written next.
    is_moved_next: bool = False


@lazy_dataclass(frozen=True)
class ReadStage(Operator[None]):
    """Reads one partition of an earlier stage's output, with no shuffle."""

    step: None = None


class ReadShuffle(Operator[S]):
    """The base of the operators that read what ``WriteShuffle`` wrote."""


@lazy_dataclass(frozen=True)
class GroupByHash(ReadShuffle[Step]):
    """Gives ``(key, values)`` for each key, in the order of the keys' hashes."""

    is_shown = False
    #: Whether the values come from ``RankValues``. They are then sorted, and lose their ranks.
    has_ranked_values: bool = False


class GroupAndRank(GroupByHash):
    """Gives ``((rank, key), values)``, where the ranks are in the order that the step asks for."""


class GroupByRange(ReadShuffle[Reduce]):
    """Gives ``(key, values)`` for each key, in the order that the step asks for."""

    is_shown = False


class JoinByHash(ReadShuffle[steps.Join]):
    """Groups both sides of a join, and gives ``(key, (left, right))``."""


class MergeTop(ReadShuffle[Top]):
    """Merges each task's best pairs, and gives the best of all."""


class MergeSorted(ReadShuffle[Sort]):
    """Merges sorted runs."""


class RestoreOrder(ReadShuffle[Sort]):
    """Merges runs of ``(rank, pair)``, and gives the pairs."""

    def label(self) -> str | None:
        return "restore the order of keys"


class RestoreGroups(ReadShuffle[Sort]):
    """Merges what ``SplitNumbered`` gave, and gives ``(key, values)`` in order of position."""

    is_shown = False


# The operators within a stage.


class Call(Operator[S]):
    """The base of the operators that call their step's ``fn``, which is the user's, in Python."""


class CallOnEach(Call[S]):
    """The base of those whose step is an ``OnEach``."""


@lazy_dataclass(frozen=True)
class CallMapper(CallOnEach[steps.Map]):
    """Calls a mapper on each pair. If it ``copies``, no other call sees a change to the pair."""

    copies: bool = False


@lazy_dataclass(frozen=True)
class CallOnPartition(Call[steps.MapPartitions]):
    """Calls a function once, on an iterator of all the task's pairs, or of ``copies`` of them."""

    copies: bool = False
    #: The function as a compiled mapper, whose value is the list of all the pairs.
    summary: Any = None


@lazy_dataclass(frozen=True)
class CallOnBatches(Operator[steps.Pipe]):
    """Calls a function once, on an iterator of all the task's batches."""

    #: Whether it takes the source's batches unparsed, in place of the pairs of a ``Read``.
    reads_source: bool = False


class CallOnFrames(Call[steps.MapBatches]):
    """Calls a function on DataFrames of records."""


@lazy_dataclass(frozen=True)
class CallCombiner(CallOnEach[steps.Combine]):
    """Collects values by key, and calls a combiner on them."""

    #: What the combiner does, if it only calls ``sum``, ``min`` or ``max``.
    builtin: Primitive | None = None
    #: Whether a reducer follows, so that a key may leave it any number of times.
    is_reduced: bool = False
    #: The combiner as compiled code.
    compiled: Any = None


@lazy_dataclass(frozen=True)
class CallReducer(CallOnEach[Reduce]):
    """Calls a reducer on each group."""

    #: Whether the groups come from ``GroupAndRank``. It then gives ``(rank, pair)``.
    ranked: bool = False
    #: If values are sorted by a function: a compiled mapper that gives each value's rank.
    ranks: Any = None


@lazy_dataclass(frozen=True)
class CallCompiled(Operator[Step]):
    """Does ``calls``, which are mappers or a reducer, on whole columns where a batch allows it."""

    calls: tuple[Operator[Any], ...]
    #: Their callbacks as compiled code.
    compiled: Any


@lazy_dataclass(frozen=True)
class PartialFold(Operator[Step]):
    """Does the half of a fold that comes before the shuffle, and gives ``(key, accumulator)``."""

    fold: Aggregator
    #: What gives the accumulator of each group, as compiled code, for a ``Fold`` of the user's.
    summary: Any = None


@lazy_dataclass(frozen=True)
class MergePartials(Operator[Step]):
    """Makes one partial result for each key from several, in a task of ``foldby``'s tree."""

    merge: Callable[[Any], Any]
    #: What ``merge`` does, if columns can do that.
    primitive: Primitive | None


@lazy_dataclass(frozen=True)
class MergeFolds(Operator[steps.Aggregate]):
    """Makes each key's answer from its accumulators."""

    #: Whether compiled code takes the answers, so that even sets may stay in columns.
    feeds_compiled: bool = False


class WholeFold(Operator[steps.Aggregate]):
    """Makes each key's answer from all its values, for a fold that cannot be done in halves."""


class BroadcastJoin(Operator[steps.Join]):
    """Joins each pair with the output of another stage, which goes whole to every task."""


class NumberPairs(Operator[steps.Join]):
    """Gives ``(key, (position, key, value))``, for a hash join that must restore the order."""


class KeyByPosition(Operator[steps.Join]):
    """Gives ``(position, pair)`` for each pair that such a join has made."""


@lazy_dataclass(frozen=True)
class NumberKeys(Operator[Reduce]):
    """Gives ``(key, (position, *values))``, where positions rise as keys first appear."""

    is_shown = False
    #: If a combiner has just grouped the pairs, grouping them again would gain nothing.
    is_combined: bool = False
    #: Whether the pairs go to ``GroupAndRank``, which can take them in columns.
    keeps_columns: bool = False


class RankValues(Operator[Sort]):
    """Turns a ranked reducer's ``(rank, (key, value))`` into ``(key, (rank, value))``."""

    is_shown = False


class SplitNumbered(Operator[Reduce]):
    """Turns groups of what ``NumberKeys`` gave into ``(position, (key, some values))``."""


# The operators that end a stage.


@lazy_dataclass(frozen=True)
class Write(Operator[None]):
    """Stores the pairs as they are, or in the last stage writes them to the job's output."""

    step: None = None
    #: The step that made the pairs, which is named if they cannot be stored.
    after: Step | None = None


@lazy_dataclass(frozen=True)
class WriteShuffle(Operator[Step]):
    """Writes the pairs as hash buckets or as sorted runs, for the tasks of a later stage."""

    #: On the right side of a join, the stage that writes the left. Both use the same buckets.
    #: If that is in ``reads`` and proves small, pairs that cannot match it are left out.
    left: int | None = None
    #: If the step sorts by a function: a compiled mapper whose values are that function's results.
    ranks: Any = None

    def label(self) -> str | None:
        return str(self.step) if type(self.step) in (Sort, Top) else None


def partitioning_of(step: Step) -> Literal["hash", "range", "single"]:
    """Say how the shuffle of ``step`` shares pairs out among tasks."""
    if isinstance(step, Top):
        return "single"
    if isinstance(step, Reduce) and step.calls_in_any_order:
        return "hash"
    is_ordered = isinstance(step, Reduce) and step.order not in ("hash", "seen")
    return "range" if is_ordered or isinstance(step, Sort) else "hash"


def is_sum(operator: Operator[Any]) -> bool:
    """Tell whether ``operator`` adds each value to a running total."""
    return isinstance(operator, PartialFold) and operator.fold.primitive == "sum"
