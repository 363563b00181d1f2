"""``agg.sum.of("cents")`` and the like: aggregates of one part of each value.

``Job.fold`` makes two steps of such a fold. The first is a mapper that selects the fields in use,
so that it compiles like any other, nothing else of a record is read or copied, and a record that
lacks a field is named by its place. The second folds what the first has selected.

A name or an index passes over a value that is itself ``None``. A key that has nothing else gets
``None``, or 0 from the counts, an empty set from ``distinct``, an empty list from ``top``, and a
tuple of ``None`` from ``quantiles``.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator
from functools import partial
from operator import is_not, itemgetter
from typing import Any, NoReturn

from daskmr.agg import Aggregator, Count, Primitive, Several
from daskmr.core.classes import lazy_dataclass
from daskmr.errors import PlanError, shorten

#: A name, an index, or a function of the value.
Field = str | int | Callable[[Any], Any]

_is_present = partial(is_not, None)


def label_of(field: Field) -> str:
    """Return the name under which a step shows ``field``."""
    if not callable(field):
        return str(field)
    return str(getattr(field, "__name__", type(field).__name__)).strip("<>")


class Of(Aggregator):
    """What ``of`` returns. It only describes the work, which ``split`` hands out."""

    def __init__(self, inner: Aggregator, field: Field) -> None:
        if isinstance(field, Aggregator) or not (isinstance(field, str | int) or callable(field)):
            raise PlanError(
                f"{inner!r}.of takes a field's name, an index or a function of the value, "
                f"got {shorten(field)}"
            )
        self.inner, self.field = inner, field
        self.name = f"{inner.name} of {label_of(field)}"

    def of(self, field: Field) -> NoReturn:
        raise PlanError(
            f"{self!r} has its field already. For one within another, pass a function, as in "
            '.of(lambda record: record["order"]["cents"])'
        )

    def summarise(self, values: Collection[Any]) -> NoReturn:
        raise PlanError(f"{self!r} must be given to Job.fold")

    conclude = merge_all = summarise  # type: ignore[assignment]

    def fields(self) -> list[Field]:
        return [self.field]

    def __repr__(self) -> str:
        shown = label_of(self.field) if callable(self.field) else repr(self.field)
        return f"{self.inner!r}.of({shown})"


@lazy_dataclass(frozen=True)
class OfSelected:
    """The primitive of a ``Selected``: ``inner``, of the item at ``index`` where it is not None."""

    inner: Primitive
    index: int | None


class _Again:
    """The items that ``make()`` yields, for values that are on disk and may not fit in a list."""

    def __init__(self, make: Callable[[], Iterator[Any]]) -> None:
        self._make = make
        self._length = sum(1 for _ in make())

    def __len__(self) -> int:
        return self._length

    def __iter__(self) -> Iterator[Any]:
        return self._make()


class Selected(Aggregator):
    """An aggregate of the item at ``index`` in each value, or with None of the value itself.

    Its accumulator is a tuple of the inner one alone, or None if all items were passed over.
    """

    def __init__(self, inner: Aggregator, index: int | None, skips_none: bool) -> None:
        self.inner, self.index, self.skips_none = inner, index, skips_none
        self.name = inner.name
        if inner.primitive and skips_none:
            self.primitive = OfSelected(inner.primitive, index)

    def _items(self, values: Iterable[Any]) -> Iterator[Any]:
        items = iter(values) if self.index is None else map(itemgetter(self.index), values)
        return filter(_is_present, items) if self.skips_none else items

    def summarise(self, values: Collection[Any]) -> tuple[Any] | None:
        make = partial(self._items, values)
        items: Any = list(make()) if isinstance(values, list | tuple) else _Again(make)
        return (self.inner.summarise(items),) if items else None

    def conclude(self, accumulators: Collection[tuple[Any] | None]) -> Any:
        own = [one[0] for one in accumulators if one]
        return self.inner.conclude(own) if own else self.inner.of_nothing()

    def merge_all(self, accumulators: Collection[tuple[Any] | None]) -> tuple[Any] | None:
        own = [one[0] for one in accumulators if one]
        return (self.inner.merge_all(own),) if own else None

    def can_split(self) -> bool:
        return self.inner.can_split()

    def has_callbacks(self) -> bool:
        return self.inner.has_callbacks()


def _whole(value: Any) -> Any:
    return value


def _needed(fold: Aggregator) -> list[Field]:
    if isinstance(fold, Several):
        return [field for part in fold.named.values() for field in _needed(part)]
    return fold.fields() or ([] if isinstance(fold, Count) else [_whole])


def split(fold: Aggregator) -> tuple[list[Field], Aggregator]:
    """Return the fields that ``fold`` needs, and the aggregate of what is selected by them.

    That is a tuple of the fields or, if there is only one, that field itself.
    """
    fields: list[Field] = []
    for field in _needed(fold):
        if field not in fields:
            fields.append(field)

    def of_selected(part: Aggregator) -> Aggregator:
        if isinstance(part, Several):
            return Several({label: of_selected(one) for label, one in part.named.items()})
        if isinstance(part, Count):
            return part
        inner, field = (part.inner, part.field) if isinstance(part, Of) else (part, _whole)
        return Selected(inner, fields.index(field) if fields[1:] else None, inner is not part)

    return fields, of_selected(fold)
