"""Pairs as named columns: what ``key=`` and ``value=`` mean to an output or a DataFrame."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import is_dataclass, replace
from functools import cached_property
from itertools import chain, repeat
from operator import itemgetter, or_
from types import EllipsisType
from typing import TYPE_CHECKING, Any, TypeAlias

from daskmr.columnar import Unsupported, require
from daskmr.core.classes import lazy_dataclass
from daskmr.core.records import Pair
from daskmr.errors import PlanError, shorten
from daskmr.io.columns import as_dicts

if TYPE_CHECKING:
    from daskmr.columnar.columns import Column
    from daskmr.columnar.columns.producing import Columns

#: One column's name, ``None`` for no column, or one of these for each item of a tuple.
Names: TypeAlias = "str | Sequence[Names] | None"
#: ``...`` leaves the choice to daskmr.
NamesOption: TypeAlias = "Names | EllipsisType"
#: Without names, a value that is no record counts as a record with this one field.
_WHOLE_VALUE = object()
_NONE_LEFT = "partition_by= takes every column, which leaves none for the files"


@lazy_dataclass(frozen=True)
class Naming:
    """The columns of some pairs.

    By default they are ``key``, and ``value`` or the fields of the values that are records. Only a
    plain dict whose keys are all strings is a record; a ``Counter`` is one value. Once the key is
    dropped, the value is all that there is, so any dict is a record.
    """

    key: NamesOption = ...
    value: NamesOption = ...
    #: The columns to leave out, because the names of folders hold them.
    omitted: tuple[str, ...] = ()
    #: The fields that the values would have had, if there are none.
    expected: tuple[str, ...] = ()

    @classmethod
    def of(cls, key: NamesOption, value: NamesOption) -> Naming:
        """Check a user's ``key=`` and ``value=``."""
        naming = cls(_checked("key", key), _checked("value", value))
        if not (names := naming.header()):
            raise PlanError("key= and value= leave no column at all")
        if len(set(names)) < len(names):
            twice = max(names, key=names.count)
            raise PlanError(f"key= and value= give two columns the name {twice!r}")
        return naming

    def partitioned_by(self, given: str | Sequence[str]) -> Naming:
        """Check a user's ``partition_by=``, and return this naming with those columns omitted."""
        from daskmr.io.files.partitions import COLUMN_NAME

        columns = tuple(given) if isinstance(given, tuple | list) else (given,)
        are_names = all(isinstance(c, str) and COLUMN_NAME.fullmatch(c) for c in columns)
        if not (are_names and 0 < len(set(columns)) == len(columns)):
            raise PlanError(
                "partition_by= takes a column's name, or a tuple of different ones. Other programs "
                "read a folder only if that is letters, digits, spaces, _ and -, and starts with a "
                f"letter or a digit, not {shorten(given)}"
            )
        naming = replace(self, key=self._key, omitted=columns)
        if self.value is not ...:
            names = naming.header()
            if lacked := [column for column in columns if column not in names]:
                raise PlanError(f"partition_by= names {lacked[0]!r}, but the columns are {names}")
            if len(columns) == len(names):
                raise PlanError(_NONE_LEFT)
        return naming

    @property
    def is_default(self) -> bool:
        """Whether the user has named nothing."""
        return self.key is ... and self.value is ...

    @property
    def _key(self) -> Names:
        return "key" if self.key is ... else self.key

    @cached_property
    def key_names(self) -> tuple[str, ...]:
        """The columns that come from the key."""
        return tuple(_flattened(self._key))

    def header(self) -> tuple[str, ...]:
        """Return the columns of a result that has no pairs."""
        if self.value is not ...:
            return (*self.key_names, *_flattened(self.value))
        return (*self.key_names, *map(self._name_of, self.expected or [_WHOLE_VALUE]))

    def expecting(self, fields: Iterable[str]) -> Naming:
        """Return this naming, for an empty result whose values would have had ``fields``."""
        return replace(self, expected=tuple(fields))

    def ordered(self, names: Iterable[str]) -> tuple[str, ...]:
        """Order the columns of several batches, each name once, as those of one batch would be."""
        first = ("key", "value") if self.is_default else ()
        return tuple(sorted(dict.fromkeys(names), key=lambda name: name not in first))

    def table(self, pairs: Sequence[Pair], only: Collection[str] = ()) -> dict[str, list[Any]]:
        """Return all columns, or ``only`` some. A field that a record lacks is ``None``."""
        columns = _spread("key", self._key, list(map(itemgetter(0), pairs)))
        if not only or not columns.keys() >= set(only):
            values = list(map(itemgetter(1), pairs))
            if self.value is ...:
                columns |= self._fields(values, only)
            else:
                columns |= _spread("value", self.value, values)
        if not (chosen := self._chosen(columns, only)) and self.value is ... and not only:
            raise ValueError(_NONE_LEFT)
        return chosen

    def table_of_columns(self, pairs: Columns, only: Collection[str] = ()) -> dict[str, Column]:
        """Do what ``table`` does, for pairs that are in columns, or raise ``Unsupported``."""
        from daskmr.columnar.columns import Dicts, Lists, Nullable, Tuples, type_of

        keys, values = pairs
        columns = _spread_column(self._key, keys)
        if only and columns.keys() >= set(only):
            return self._chosen(columns, only)
        if self.value is not ...:
            columns |= _spread_column(self.value, values)
        elif isinstance(values, Dicts) and all(type(name) is str for name in values.names):
            columns |= dict(zip(map(self._name_of, values.names), values.fields))
        else:
            present = values.column if isinstance(values, Nullable) else values
            kind = tuple if isinstance(present, Tuples | Lists) else type_of(present)
            require(kind is not object and not issubclass(kind, dict), "values that may be records")
            columns[self._name_of(_WHOLE_VALUE)] = values
        require(chosen := self._chosen(columns, only), "records with none of the columns")
        return chosen

    def records(self, pairs: Sequence[Pair]) -> list[dict[Any, Any]]:
        """Return a flat record for each pair. It has only the fields that its own value has."""
        if self.value is not ...:
            return _as_records(self.table(pairs), len(pairs))
        records, fields = self._as_records(list(map(itemgetter(1), pairs)))
        names = {field: self._name_of(field) for field in fields}
        if any(name != field or name in self.omitted for field, name in names.items()):
            kept = {field: name for field, name in names.items() if name not in self.omitted}
            records = [{kept[f]: v for f, v in each.items() if f in kept} for each in records]
        if not (keys := replace(self, value=None).table(pairs)):
            return records
        return list(map(or_, _as_records(keys, len(pairs)), records))

    def _chosen(self, columns: dict[str, Any], only: Collection[str]) -> dict[str, Any]:
        return {name: columns[name] for name in self.ordered(columns) if self._wants(name, only)}

    def _wants(self, name: object, only: Collection[str]) -> bool:
        return name in only if only else name not in self.omitted

    def _fields(self, values: list[Any], only: Collection[str]) -> dict[str, list[Any]]:
        if not any(issubclass(kind, dict) for kind in set(map(type, values))):
            return {self._name_of(_WHOLE_VALUE): values}
        records, fields = self._as_records(values)
        omitted = set(self.omitted)
        if omitted.issuperset(self.key_names) and min(map(len, records)) <= len(omitted):
            # A row must have a column, so a record that is left with none has an empty value.
            is_left = [not omitted.issuperset(map(self._name_of, each)) for each in records]
            records = [r if left else {**r, "value": None} for r, left in zip(records, is_left)]
            fields = _fields_of(records)
        names = {name: f for f in fields if self._wants(name := self._name_of(f), only)}
        for name in names:
            if not isinstance(name, str):
                raise TypeError(
                    f"the field {shorten(name)} cannot name a column, since it is not text; to "
                    "keep each dict in one column, name that with value="
                )
        return {name: list(map(dict.get, records, repeat(f))) for name, f in names.items()}

    def _as_records(self, values: list[Any]) -> tuple[list[dict[Any, Any]], list[Any]]:
        """Return a dict for each value, and all their fields in order."""
        if set(map(type, values)) == {dict}:
            fields = _fields_of(values)
            if self.key is None or all(isinstance(field, str) for field in fields):
                return values, fields
        whole = _WHOLE_VALUE if self.is_default else "value"
        records = [value if self._is_record(value) else {whole: value} for value in values]
        return records, _fields_of(records)

    def _is_record(self, value: Any) -> bool:
        if self.key is None:
            return isinstance(value, dict)
        return type(value) is dict and all(isinstance(field, str) for field in value)

    def _name_of(self, field: Any) -> Any:
        """Keep a field apart from the key's columns, the same way in every batch."""
        if field is _WHOLE_VALUE:
            return "value" if self.is_default else self._name_of("value")
        taken = ("key", "value") if self.is_default else self.key_names
        stem = field.rstrip("_") if isinstance(field, str) else None
        lengths = [len(name) - len(stem or "") for name in taken if name.rstrip("_") == stem]
        return field + "_" * (1 + max(lengths)) if lengths else field


def _checked(option: str, names: object, is_item: bool = False) -> Any:
    """Return ``names`` with tuples for any lists."""
    if names is None or (isinstance(names, str) and names) or (names is ... and not is_item):
        return names
    if isinstance(names, tuple | list) and names:
        return tuple(_checked(option, item, is_item=True) for item in names)
    raise PlanError(
        f"{option}= takes a column's name, a tuple of names or None, not {shorten(names)}"
    )


def _flattened(names: Names) -> Iterator[str]:
    if isinstance(names, str):
        yield names
    else:
        yield from chain.from_iterable(map(_flattened, names or ()))


def _fields_of(records: Iterable[dict[Any, Any]]) -> list[Any]:
    return list(dict.fromkeys(chain.from_iterable(records)))


def _as_records(columns: dict[str, list[Any]], count: int) -> list[dict[Any, Any]]:
    return as_dicts(list(columns), zip(*columns.values())) if columns else [{}] * count


def _spread(option: str, names: Names, values: list[Any]) -> dict[str, list[Any]]:
    """Return the columns that ``names`` makes of the keys, or of the values."""
    if names is None or isinstance(names, str):
        return {} if names is None else {names: values}
    kinds = set(map(type, values))
    if kinds == {dict}:
        with suppress(KeyError):
            return {str(name): list(map(itemgetter(name), values)) for name in names}
    if not (kinds <= {tuple, list} and set(map(len, values)) <= {len(names)}):
        values = [_items(option, names, value) for value in values]
    columns: dict[str, list[Any]] = {}
    for place, inner in enumerate(names):
        columns |= _spread(option, inner, list(map(itemgetter(place), values)))
    return columns


def _items(option: str, names: Sequence[Names], value: Any) -> Sequence[Any]:
    """Return an item of ``value`` for each of ``names``."""
    if value is None:  # The missing side of a join.
        return [None] * len(names)
    if is_dataclass(type(value)):
        value = {name: getattr(value, name) for name in value.__dataclass_fields__}
    elif isinstance(value, tuple) and set(names) <= set(fields := getattr(value, "_fields", ())):
        value = dict(zip(fields, value))
    elif getattr(value, "ndim", None) == 1:
        value = value.tolist()
    if isinstance(value, tuple | list) and len(value) == len(names):
        return value
    problem = f"is not a tuple of {len(names)}"
    if isinstance(value, Mapping):
        if not (lacked := [name for name in names if name not in value]):
            return [value[name] for name in names]
        problem = f"has no field {lacked[0]!r}"
    raise ValueError(f"{option}= has the names {names!r}, but {shorten(value)} {problem}")


def _spread_column(names: Names, column: Column) -> dict[str, Column]:
    """Do what ``_spread`` does, or raise ``Unsupported``."""
    from daskmr.columnar.columns import Dicts, Mixed, Nones, Nullable, Tuples

    if names is None or isinstance(names, str):
        return {} if names is None else {names: column}
    match column:
        case Tuples() if len(column.fields) == len(names):
            spread = map(_spread_column, names, column.fields)
            return {name: field for columns in spread for name, field in columns.items()}
        case Dicts() if set(names) <= set(column.names):
            return {str(name): column.fields[column.names.index(str(name))] for name in names}
        case Nones():
            return dict.fromkeys(_flattened(names), column)
        case Nullable():
            present = _spread_column(names, column.column)
            if not any(isinstance(field, Mixed | Nones | Nullable) for field in present.values()):
                return {name: Nullable(field, column.valid) for name, field in present.items()}
    raise Unsupported("values of several shapes")
