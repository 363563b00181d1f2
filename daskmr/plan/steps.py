"""The steps of a job. Every front end builds these, and nothing else reaches the engine."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, ClassVar, Literal, NamedTuple

from daskmr.core.classes import lazy_dataclass

if TYPE_CHECKING:
    from daskmr.agg import Aggregator
    from daskmr.plan.policies import CallPolicy

#: Yields pairs, returns an iterable of them, or returns ``None``.
Callback = Callable[[Any, Any], Iterable[Any] | None]


def without_key(key: Any, value: Any) -> tuple[Any, Any]:
    """The ``unpack`` of a function that gets None as its key. A loop need not call it."""
    return None, value


class Inner(NamedTuple):
    """The user's function inside a wrapper, for a loop that does the wrapper's work itself."""

    fn: Callback
    #: Returns the function's arguments for those of the wrapper.
    unpack: Callable[[Any, Any], tuple[Any, Any]] | None = None
    #: Takes the function's pairs, and yields those of the wrapper as they are asked for.
    pack: Callable[[Iterable[Any]], Iterable[Any]] | None = None


class Hooks(NamedTuple):
    """A callback, with functions that run before its first call in a task and after its last.

    ``start`` and ``finish`` take no arguments and may yield pairs. They run on empty input too.

    ``plain()`` gives the function of the step's ``PlainForm`` as this task has set it up. It is
    asked after ``start``. In a mapper that reads files, ``fn`` first gets a record of each file,
    and may set itself up again then. ``inner(key)`` shows what ``fn`` wraps, for the records
    from one with that key to the end of its file. It gives None if ``fn`` must get that record.
    ``final()`` gives the plain function that ``finish`` wraps, or None if that has more to do.
    """

    fn: Callback
    start: Callable[[], Iterable[Any] | None] | None = None
    finish: Callable[[], Iterable[Any] | None] | None = None
    plain: Callable[[], Callback] | None = None
    inner: Callable[[Any], Inner | None] | None = None
    final: Callable[[], Any] | None = None


class PlainForm(NamedTuple):
    """Shows the compiler the plain function inside a wrapper, or inside a ``PerTask``.

    The wrapper must give the pairs of ``after(function(before(arguments)))``, where ``before`` and
    ``after`` take and return ``Columns``, and raise ``Unsupported`` for rows that they cannot do.
    If a ``Reduce`` has a function as its ``sort_values``, ``before`` does that sorting too.
    """

    #: Returns the function, in the driver or on a worker. It runs no ``start`` hook.
    create: Callable[[], Callback]
    before: Callable[[Any], Any] | None = None
    after: Callable[[Any], Any] | None = None
    #: If the function gives its pairs by calling ``emit(key, value)``, that function.
    emit: Callable[..., None] | None = None
    #: Whether a reducer or a combiner gets its values as an iterator, and not as a list.
    one_shot: bool = False
    #: Whether a mapper that reads files is set up for each of them, or may look up its name.
    per_file: bool = False
    #: Whether the wrapper has no hooks or set-up, and passes ints and floats on as they are.
    is_bare: bool = True
    #: Whether its hooks may give pairs of their own.
    adds_pairs: bool = False


@lazy_dataclass(frozen=True)
class Rank:
    """A function that gives what to sort a key by, with a form for a column of keys."""

    of_row: Callable[[Any], Any]
    #: Takes a column and returns one, or raises ``Unsupported``.
    of_column: Callable[[Any], Any]

    def __call__(self, key: Any, value: Any = None) -> Any:
        return self.of_row(key)


@lazy_dataclass(frozen=True)
class PerTask:
    """Stands in for a callback that is made afresh, by ``create()``, in every task."""

    create: Callable[[], Hooks]
    like: PlainForm | None = None
    #: Why it cannot be compiled, if it has no ``like``.
    obstacle: str = "it is set up afresh in each task"
    #: Whether nothing can tell if several tasks share the work of one.
    is_divisible: bool = False


@lazy_dataclass(frozen=True, kw_only=True)
class Step:
    """One step. Messages, traces and the dashboard show its ``number``, ``role`` and ``name``."""

    role: ClassVar[str]
    #: Whether each key that it gives is one that it was given, unchanged; and each value.
    keeps_keys: ClassVar[bool] = False
    keeps_values: ClassVar[bool] = False
    name: str = ""
    #: From 1. ``Job.then`` numbers a step that has no number.
    number: int = 0

    def __str__(self) -> str:
        return f"{self.role} {self.name}".strip()


@lazy_dataclass(frozen=True)
class OnEach(Step):
    """The base of the steps whose callback gets one pair or one group in each call."""

    fn: Callback | PerTask


@lazy_dataclass(frozen=True)
class OnMany(Step):
    """The base of the steps whose callback gets many pairs at once, as a task has cut them."""

    fn: Callable[[Any], Any]


@lazy_dataclass(frozen=True)
class Map(OnEach):
    """Call ``fn(key, value)`` on each pair."""

    role = "map"
    like: PlainForm | None = None
    #: A step that has one has no ``PerTask``, and its function may be ``async``.
    policy: CallPolicy | None = None


@lazy_dataclass(frozen=True)
class MapPartitions(OnMany):
    """Call ``fn(pairs)`` once in each task."""

    role = "map_partitions"
    #: If ``fn`` may be called for each batch, what to call on ``Columns`` in its place. It returns
    #: a list of pairs, or raises ``Unsupported``.
    on_columns: Callable[[Any], list[Any]] | None = None


class Seed(MapPartitions):
    """Makes the job's records, each when the next step asks for it."""

    role = "seed"


@lazy_dataclass(frozen=True)
class Pipe(Step):
    """Call ``fn(batches, memory)`` once in each task, for work that never looks at single pairs.

    A batch is a list of pairs, ``Columns`` or, straight from the source, a ``RecordBatch``, whose
    records ``fn`` counts. It yields lists or, if it ``gives_columns``, perhaps ``Columns``.
    """

    role = "pipe"
    fn: Callable[[Any, Any], Iterable[Any]]
    gives_columns: bool = False


class MapBatches(OnMany):
    """Call ``fn(frame)`` on pandas DataFrames of records."""

    role = "map_batches"


@lazy_dataclass(frozen=True)
class Combine(OnEach):
    """Call ``fn(key, values)`` on some of a key's values, ahead of the ``Reduce`` that follows.

    A ``required`` combiner sees every pair exactly once, is never bypassed, and needs no reducer.
    """

    role = "combine"
    required: bool = False


@lazy_dataclass(frozen=True)
class Reduce(OnEach):
    """Call ``fn(key, values)`` once for each key.

    ``order`` is the order of the keys, within each task and from one task to the next:

    - ``"hash"``: that of their stable hashes, which costs least;
    - ``"seen"``: that of their first appearance. It holds for the output, and for the calls
      too when the job has one partition;
    - ``"key"``, or a function of the key: ascending, with ties in order of first appearance.

    With ``calls_in_any_order``, a function's order holds only for the output. That is sorted in
    place of the input, which costs less if there is less of it.

    ``partitions`` fixes the number of tasks. With it and an ascending order, ``partitioner(key)``
    may choose each key's task; the order then holds within each task.

    ``if_stateful`` takes this step's place if its callback turns out to keep state between keys.
    """

    role = "reduce"
    sort_values: bool | Callable[[Any], Any] = False
    #: Sorts a column of groups as the function ``sort_values`` would, or raises ``Unsupported``.
    sort_columns: Callable[[Any], Any] | None = None
    order: Literal["hash", "seen", "key"] | Callable[[Any], Any] = "hash"
    partitions: int | None = None
    partitioner: Callable[[Any], int] | None = None
    if_stateful: Reduce | None = None
    calls_in_any_order: bool = False


@lazy_dataclass(frozen=True)
class SortByKey(Reduce):
    """Give each task the pairs that a reducer would get there, in order, but not in groups.

    ``fn`` is not called. With ``names_task``, a key is a tuple that starts with its task's number.
    """

    order: Literal["key"] = "key"
    names_task: bool = False


@lazy_dataclass(frozen=True)
class Aggregate(Step):
    """Fold each key's values into one."""

    role = "fold"
    fold: Aggregator


class Distinct(Step):
    """Keep the first of the pairs that are equal, in the order of their hashes."""

    role = "distinct"
    keeps_keys = keeps_values = True


@lazy_dataclass(frozen=True)
class Sort(Step):
    """Put all pairs in a total, stable order."""

    role = "sort"
    keeps_keys = keeps_values = True
    by: Literal["key", "value"] | Callable[[Any, Any], Any] = "key"
    reverse: bool = False


@lazy_dataclass(frozen=True)
class Top(Step):
    """Keep the ``n`` largest pairs, largest first."""

    role = "top"
    keeps_keys = keeps_values = True
    n: int
    by: Literal["key", "value"] | Callable[[Any, Any], Any] = "value"


How = Literal["inner", "left", "outer", "semi", "anti"]
#: The joins that give some of the left pairs as they are, and use only the keys of the right.
FILTERING_JOINS = ("semi", "anti")


@lazy_dataclass(frozen=True)
class Join(Step):
    """Pair each value with each value that has the same key in the source ``other``."""

    role = "join"
    other: Any
    how: How = "inner"

    @property
    def keeps_values(self) -> bool:  # type: ignore[override]
        return self.how in FILTERING_JOINS


def first_join(steps: Iterable[Step]) -> Join | None:
    """Return the join that gets the keys of the job's source, if no step may change them first."""
    first = next((step for step in steps if not step.keeps_keys), None)
    return first if isinstance(first, Join) else None


class Barrier(Step):
    """Finish the steps so far on all data before the next one starts. Nothing is shuffled.

    A trace needs this to show a step at a time, and so do callbacks that share variables.
    """

    role = "barrier"
