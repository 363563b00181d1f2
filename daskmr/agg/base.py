"""What an aggregate is, and ``Fold``, which makes one of the user's functions."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, NoReturn, TypeAlias

from daskmr.errors import PlanError, shorten

if TYPE_CHECKING:
    from daskmr.agg.fields import Field, OfSelected

#: Says that an accumulator is the sum, the count, the least or the greatest of its values, or a
#: tuple of those. The engine keeps these as running totals, and works them out on columns.
Primitive: TypeAlias = "Literal['sum', 'count', 'min', 'max'] | tuple[Primitive, ...] | OfSelected"


class Aggregator(ABC):
    """How to fold values: summarise each chunk of them, then join the summaries in order."""

    name: str
    #: What ``summarise`` returns, if the engine has faster ways to make that.
    primitive: Primitive | None = None

    @abstractmethod
    def summarise(self, values: Collection[Any]) -> Any:
        """Return the accumulator for one or more consecutive values."""

    @abstractmethod
    def conclude(self, accumulators: Collection[Any]) -> Any:
        """Return the answer for one or more consecutive accumulators."""

    @abstractmethod
    def merge_all(self, accumulators: Collection[Any]) -> Any:
        """Return one accumulator for one or more consecutive ones."""

    def can_split(self) -> bool:
        """Tell whether the answer is the same however the values are cut into chunks."""
        return True

    def has_callbacks(self) -> bool:
        """Tell whether it calls any function of the user's."""
        return False

    def of(self, field: Field) -> Aggregator:
        """Return this aggregate of one part of each value: a field, an index or ``fn(value)``.

        It passes over parts that are ``None``, as SQL does. A value that lacks the field is an
        error; to pass over those too, use ``lambda record: record.get(name)``.

        >>> from daskmr import Job, agg, from_pairs
        >>> orders = from_pairs([("ann", {"cents": 250}), ("ann", {"cents": None})])
        >>> Job().fold(agg.mean.of("cents")).run(orders).to_dict()
        {'ann': 250.0}
        """
        from daskmr.agg.fields import Of

        return Of(self, field)

    def fields(self) -> list[Field]:
        """Return what was given to ``of``, for it or for any aggregate within it."""
        return []

    def of_nothing(self) -> Any:
        """Return the answer for a key all of whose values ``of`` has passed over."""
        return None

    def __repr__(self) -> str:
        return f"agg.{self.name}"

    def __call__(self, *arguments: object) -> NoReturn:
        raise PlanError(f"{self!r} is not called, but handed over as it is: fold({self!r})")


def _same(value: Any) -> Any:
    return value


@dataclass(frozen=True)
class Fold(Aggregator):
    """An aggregate of your own.

    ``create()`` makes an empty accumulator, ``add(accumulator, value)`` returns it with one more
    value, ``merge(earlier, later)`` returns two accumulators as one, and ``finish(accumulator)``
    gives the answer. ``add`` and ``merge`` may change their first argument in place.

    >>> import operator
    >>> from daskmr import Job, from_pairs
    >>> product = Fold(lambda: 1, operator.mul, operator.mul)
    >>> Job().fold(product).run(from_pairs([("a", 3), ("a", 5)])).to_dict()
    {'a': 15}

    If ``create()`` is not neutral for ``merge``, as with a sum that starts from 10, each key gets
    one accumulator and nothing is combined before the shuffle.
    """

    create: Callable[[], Any]
    add: Callable[[Any, Any], Any]
    merge: Callable[[Any, Any], Any]
    finish: Callable[[Any], Any] = _same

    def __post_init__(self) -> None:
        for part, fn in vars(self).items():
            if not callable(fn):
                hint = f"; try: lambda: {shorten(fn)}" if part == "create" else ""
                raise PlanError(f"a Fold's {part} must be a function, got {shorten(fn)}{hint}")

    @property
    def name(self) -> str:  # type: ignore[override]
        return str(getattr(self.add, "__name__", "Fold"))

    def summarise(self, values: Collection[Any]) -> Any:
        return self._run("add", values, self.create())

    def conclude(self, accumulators: Collection[Any]) -> Any:
        return self.finish(self.merge_all(accumulators))

    def merge_all(self, accumulators: Collection[Any]) -> Any:
        rest = iter(accumulators)
        return self._run("merge", rest, next(rest))

    def _run(self, part: str, items: Iterable[Any], accumulator: Any) -> Any:
        fn = getattr(self, part)
        for item in items:
            previous, accumulator = accumulator, fn(accumulator, item)
            if accumulator is None and isinstance(previous, list | set | dict):
                raise TypeError(f"the Fold's {part} returned None; it must return the accumulator")
        return accumulator

    def can_split(self) -> bool:
        from cloudpickle import dumps

        with suppress(Exception):
            empty, merged = self.create(), self.merge(self.create(), self.create())
            # Arrays, and objects with no `==` of their own, are compared by their contents.
            return dumps(merged) == dumps(empty) or (merged == empty) is True
        return False

    def has_callbacks(self) -> bool:
        return True
