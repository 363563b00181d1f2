"""Making one call for all the rows of some columns: by a kernel if one can, or else by Python."""

from __future__ import annotations

import datetime
import gc
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence, Sized
from contextlib import suppress
from enum import Enum
from functools import lru_cache, partial
from itertools import compress, islice, starmap
from operator import getitem, is_, is_not, itemgetter
from types import FunctionType, MethodType, ModuleType, NoneType
from typing import Any

import numpy as np

from daskmr.columnar import BadRows, TooLarge, Unsupported, most_bytes, require, require_at_most
from daskmr.columnar.columns import (
    Coded,
    Composite,
    Instances,
    Lists,
    Mixed,
    Nones,
    Nullable,
    Objects,
    Tuples,
    from_values,
    merged,
    repeated,
    sliced,
    type_of,
    variants,
)
from daskmr.columnar.columns.buffer import Array
from daskmr.columnar.columns.text import REPEATS, CodedText, Text
from daskmr.columnar.comparing.keys import KeyNumbers
from daskmr.columnar.compiler import ir, standard
from daskmr.columnar.compiler.equivalents import equivalent
from daskmr.columnar.compiler.operations.registry import Attribute, is_lazy
from daskmr.columnar.compiler.patience import patiently
from daskmr.columnar.compiler.regions import Region
from daskmr.columnar.compiler.rewriting import is_worth_reading

#: Is told which rows to refuse, and why.
Refuse = Callable[[Array, str], None]
#: Does ``rewriting.quicker`` to a function of one routine.
Quicker = Callable[..., Any]

#: So many rows are tested for repeats, before all are.
_SAMPLE = 1024
#: A slow function's results are kept for so many inputs, if none is longer than this.
_REMEMBERED, _WORD_BYTES = 2**14, 200
_MAX_FIELDS = 32
_MAX_RESULT_BYTES = 2**27
_MAX_GROWTH = 10_000
#: The functions whose kernels take ``Instances``.
_TESTS = bool, is_
_VALUES_VIEW: type = type({}.values())
#: These equal only themselves too, but no call makes a new one.
_UNIQUE = NoneType, Enum, type, FunctionType
#: Reading one of these changes it. No column may hold one, since equal calls share their result.
_UNSTABLE, _CHANGES_WHEN_READ = Iterator | defaultdict, "an object that changes when it is read"
#: A search for those does not look inside these.
_LEAVES = *ir.SCALARS, Enum, type, FunctionType, ModuleType


class AllRefused(Exception):
    """Every row has been refused, so there is no column to give."""


def spread(column: Any, are_good: Array) -> Any:
    """Give the rows of ``column`` to the good rows. Each of the others copies a neighbour.

    The copies keep the column's type, and whatever they lead to is dropped with their records.
    """
    return column.take((are_good.cumsum() - 1).clip(0))


def without(are_bad: Array, why: str, refuse: Refuse) -> Array:
    """Refuse the bad rows, and return the others."""
    refuse(np.flatnonzero(are_bad), why)
    if are_bad.all():
        raise AllRefused
    return np.flatnonzero(~are_bad)


def constant_column(value: Any, rows: int) -> Any:
    """Return any data in each of ``rows`` rows."""
    if not isinstance(value, Sized) or type(value) is str or len(value) <= _MAX_FIELDS:
        with suppress(Unsupported):
            return repeated(value, rows)
    return Coded(np.zeros(rows, np.intp), [value])


def column_of(values: Sequence[Any]) -> Any:
    """Return what Python has made as a column. Lists, dicts and the like stay as they are."""
    types = set(map(type, values))
    if types <= {*ir.SCALARS, datetime.date, datetime.datetime, datetime.timedelta}:
        with suppress(Unsupported):
            return from_values(values)
    elif types == {tuple, NoneType}:
        valid = np.fromiter(map(partial(is_not, None), values), bool, len(values))
        return Nullable(spread(column_of(list(compress(values, valid.tobytes()))), valid), valid)
    elif types == {tuple} and 0 < len(values[0]) <= _MAX_FIELDS and len(set(map(len, values))) == 1:
        fields = (list(map(itemgetter(place), values)) for place in range(len(values[0])))
        return Tuples(tuple(map(column_of, fields)))
    require(not any(issubclass(kind, _UNSTABLE) for kind in types), _CHANGES_WHEN_READ)
    return Objects(list(values))


def _require_stable(values: list[Any]) -> None:
    """Raise ``Unsupported`` if there is an iterator or a ``defaultdict`` anywhere in ``values``."""
    seen: set[int] = set()
    while kinds := {kind for kind in set(map(type, values)) if not issubclass(kind, _LEAVES)}:
        require(not any(issubclass(kind, _UNSTABLE) for kind in kinds), _CHANGES_WHEN_READ)
        holders = {id(one): one for one in values if type(one) in kinds and id(one) not in seen}
        seen.update(holders)
        values = gc.get_referents(*holders.values())


def by_shape(column: Any, work: Callable[[Array, Any, Refuse], Any], refuse: Refuse) -> Any:
    """Do ``work`` on the rows of each shape in a ``Mixed`` or ``Nullable``, and merge them."""
    parts, are_good = [], np.zeros(len(column), bool)
    for rows, alike in variants(column):
        with suppress(AllRefused):
            parts.append((rows, work(rows, alike, partial(_refuse_among, refuse, rows))))
            are_good[rows] = True
    if not parts:
        raise AllRefused
    if len(parts) == 1:
        return spread(parts[0][1], are_good)
    if are_good.all():
        return merged(parts)
    places = are_good.cumsum() - 1
    return spread(merged([(places.take(rows), part) for rows, part in parts]), are_good)


def _refuse_among(refuse: Refuse, rows: Array, some: Array, why: str) -> None:
    refuse(rows.take(some), why)


def guarded(column: Any, passes: Callable[[type], bool], why: str, refuse: Refuse) -> Any:
    """Return ``column`` once the rows whose types do not pass have been refused."""
    if isinstance(column, Mixed | Nullable):
        return by_shape(column, lambda _, one, inner: guarded(one, passes, why, inner), refuse)
    if isinstance(column, Coded | Objects):
        if all(map(passes, set(map(type, column.objects)))):
            return column
        are_good = np.array([passes(type(one)) for one in column.tolist()])
        kept = column.take(without(~are_good, why, refuse))
        return spread(column_of(kept.tolist()), are_good)
    if not passes(column.cls if isinstance(column, Instances) else type_of(column)):
        without(np.ones(len(column), bool), why, refuse)
    return column


def by_kernel(node: ir.Node, columns: list[Any], size: int, refuse: Refuse) -> Any:
    """Return the result of a call, or ``None`` if it is for Python to make.

    ``columns`` has a column for each argument, or ``None`` for one that is a constant.
    """
    function, entries, names = node.params
    kinds = [arg.kind if one is None else type_of(one) for arg, one in zip(node.args, columns)]
    entry = next((entry for entry in entries if entry.takes(kinds, names)), None)
    splits = Mixed if entry else Mixed | Nullable
    if (split := next((one for one in columns if isinstance(one, splits)), None)) is not None:

        def work(rows: Array, alike: Any, inner: Refuse) -> Any:
            some = [alike if one is split else _taken(one, rows) for one in columns]
            return _by_either(node, some, len(rows), inner)

        return by_shape(split, work, refuse)
    has_instances = any(isinstance(one, Instances) for one in columns)
    if (
        entry is None
        or any(map(_is_pythons, columns))
        or any(map(_is_huge_int, node.args))
        or (has_instances and function not in _TESTS)
    ):
        if function is None and any(isinstance(one, Nones) for one in columns):
            without(np.ones(size, bool), "an operand that is None", refuse)
        require(function is not None, "an operand of another type")
        return None
    if entry.gives in ir.SCALARS and (answer := _by_codes(node, columns)) is not None:
        return answer
    given = [
        arg.params[0]
        if operand.fixed
        else constant_column(arg.params[0], size)
        if one is None
        else one
        for operand, arg, one in zip(entry.operands(names), node.args, columns)
    ]
    count = len(given) - len(names)
    try:
        return entry.kernel(*given[:count], **dict(zip(names, given[count:])))
    except BadRows as error:
        rows, rest = without(error.rows, str(error), refuse), error.rest
        if rest is None:
            some = [_taken(one, rows) for one in columns]
            rest = _by_either(node, some, len(rows), partial(_refuse_among, refuse, rows))
        return spread(rest, ~error.rows)
    except Unsupported as error:
        if function is None or isinstance(error, TooLarge):
            raise
        return None


def _by_codes(node: ir.Node, columns: list[Any]) -> Any:
    """Call a kernel on the distinct strings of its only column, if they are few and all suit it."""
    varying = [column for column in columns if column is not None]
    if len(varying) != 1 or not isinstance(text := varying[0], CodedText):
        return None
    if len(text) > REPEATS * len(text.distinct):
        operands = [None if column is None else text.distinct for column in columns]
        refuse: Refuse = lambda rows, why: require(not len(rows), why)  # noqa: E731
        with suppress(Unsupported):
            answer = by_kernel(node, operands, len(text.distinct), refuse)
            return None if answer is None else decoded(answer, text.codes)
    return None


def as_tuples(column: Any) -> Any:
    """Return named tuples as plain tuples of their items, and any other column as it is."""
    if not isinstance(column, Instances) or not isinstance(column.contents, Tuples):
        return column
    names = "__iter__", "__getitem__"
    is_usual = all(getattr(column.cls, name) is getattr(tuple, name) for name in names)
    return column.contents if is_usual else column


def field_of(node: ir.Node, columns: list[Any]) -> Any:
    """Return the result of a call that only reads a field of ``Instances``, or else ``None``."""
    function, owner = node.params[0], columns[0] if columns else None
    if not isinstance(owner, Instances):
        return None
    if isinstance(function, Attribute) and not function.is_called:
        return owner.field(function.name)
    if function is getitem and columns[1] is None and node.args[1].kind is int:
        fields, index = getattr(as_tuples(owner), "fields", ()), node.args[1].params[0]
        return fields[index] if -len(fields) <= index < len(fields) else None
    return None


def _is_pythons(column: Any) -> bool:
    return isinstance(column, Coded | Objects) and column.kind is not datetime.date


def _is_huge_int(node: ir.Node) -> bool:
    """Tell whether ``node`` is a constant int that no array of 64 bits holds."""
    return node.op == "constant" and node.kind is int and not ir.is_plain(node.params[0])


def _taken(column: Any, rows: Array) -> Any:
    return None if column is None else column.take(rows)


def _by_either(node: ir.Node, columns: list[Any], size: int, refuse: Refuse) -> Any:
    result = by_kernel(node, columns, size, refuse)
    if result is None:
        return by_python(
            PythonCall([node]), [one for one in columns if one is not None], size, refuse
        )
    return result


class PythonCall:
    """Some calls that Python makes, each of which is the only varying operand of the next."""

    def __init__(
        self, calls: Sequence[ir.Node], quicker: Quicker | None = None, has_unstable: bool = False
    ) -> None:
        #: It takes the operands of the first call that are not constants.
        self.function = _fused(calls, quicker)
        #: Whether it is written in Python, and so may be slow, or have a loop that never ends.
        self.is_slow = any(
            isinstance(one.params[0], FunctionType | MethodType | Region) for one in calls
        )
        constants = (arg.params[0] for one in calls for arg in one.args if arg.op == "constant")
        #: Whether a result may hold an iterator or a ``defaultdict``, as ``[iter(text)] * 2`` does.
        self.has_unstable = (has_unstable and self.is_slow) or any(map(is_lazy, constants))
        #: It keeps its results, since words that repeat within a batch come again in the next.
        self.remembering = lru_cache(_REMEMBERED)(self.function) if self.is_slow else None

    def forget_if_heavy(self, each: float) -> None:
        """Drop the results that are kept, if at ``each`` bytes they take too much memory."""
        cache = self.remembering
        if cache and each * cache.cache_info().currsize > most_bytes(_MAX_RESULT_BYTES):
            cache.cache_clear()


def _fused(calls: Sequence[ir.Node], quicker: Quicker | None) -> Callable[..., Any]:
    function, _, names = calls[0].params
    varying = [f"x{n}" for n, arg in enumerate(calls[0].args) if arg.op != "constant"]
    if not (calls[1:] or names or isinstance(function, Attribute)) and len(varying) == len(
        calls[0].args
    ):
        return _quickest(function, quicker)  # type: ignore[no-any-return]
    captured: dict[str, Any] = {}

    def name_of(value: Any) -> str:
        captured[name := f"c{len(captured)}"] = value
        return name

    inner = varying
    for node in calls:
        (function, _, names), rest = node.params, iter(inner)
        args = [name_of(arg.params[0]) if arg.op == "constant" else next(rest) for arg in node.args]
        count = len(args) - len(names)
        args[count:] = [f"{name}={arg}" for name, arg in zip(names, args[count:])]
        if not isinstance(function, Attribute):
            inner = [f"{name_of(_quickest(function, quicker))}({', '.join(args)})"]
        else:
            inner = [f"{args[0]}.{function.name}" + f"({', '.join(args[1:])})" * function.is_called]
    return eval(f"lambda {', '.join(varying)}: {inner[0]}", captured)  # type: ignore[no-any-return]


def _quickest(function: Any, quicker: Quicker | None) -> Any:
    if isinstance(function, Region):
        return function.function(quicker)
    if quicker and is_worth_reading(function):
        return quicker(function)
    if (place := standard.GROWING.get(standard.full_name(function))) is not None:
        return partial(_if_small, function, place)
    return equivalent(function) or function


def _if_small(function: Callable[..., Any], place: int, /, *operands: Any, **named: Any) -> Any:
    """Make a call whose time grows with one operand, or fail, which refuses the record.

    Compiled code also makes calls that Python would never come to, such as those after a ``break``.
    """
    for size in (*operands[place : place + 1], *named.values()):
        # A power with a modulus is quick.
        if isinstance(size, int) and size > _MAX_GROWTH and len(operands) < 3:
            raise OverflowError
    return function(*operands, **named)


def by_python(call: PythonCall, columns: list[Any], size: int, refuse: Refuse) -> Any:
    """Call a pure function for each row, or for each distinct row if they repeat."""
    _require_no_identities(columns)
    function, codes, operands, count = call.function, None, columns, size
    if not columns:
        codes, count = np.zeros(size, np.intp), 1
    elif found := _distinct(columns):
        codes, operands = found
        count = len(operands[0])
        if all(isinstance(one, Text) and one.sizes.max() <= _WORD_BYTES for one in operands):
            function = call.remembering or function
    for column in operands:
        if isinstance(column, Text):
            column.require_copyable()
        require(not holds_nan(column), "a NaN in a list")
    lists = [column.tolist() for column in operands]
    calls = map(function, *lists) if lists else starmap(function, [()])
    results, failures, why = _results(calls, count, call)
    if call.has_unstable:
        _require_stable(results)
    if failures:
        are_good = np.ones(count, bool)
        are_good[failures] = False
        without(~(are_good if codes is None else are_good.take(codes)), why, refuse)
        places = (are_good.cumsum() - 1).clip(0)
        if codes is None:
            return column_of(results).take(places)
        codes = places.take(codes)
    return column_of(results) if codes is None else decoded(column_of(results), codes)


def _require_no_identities(columns: list[Any]) -> None:
    """Raise ``Unsupported`` if a row may have two objects that each equal only themselves.

    The call might compare them, and a column does not know whether they are one: a view is made
    anew for each use, and equal calls share their result.
    """
    holders = list(_holders_of_objects(columns))
    require(not holders[1:] or sum(map(_has_identities, holders)) < 2, "objects without an `==`")


def _holders_of_objects(columns: Sequence[Any]) -> Iterator[Any]:
    """Yield the inner columns that may have such objects, and twice if a row may have several."""
    for column in columns:
        if isinstance(column, Coded | Objects) or getattr(column, "kind", None) is _VALUES_VIEW:
            yield column
        elif isinstance(column, Composite):
            yield from _holders_of_objects(column.children() * (1 + isinstance(column, Lists)))


def _has_identities(column: Any) -> bool:
    kinds: set[Any] = set(map(type, getattr(column, "objects", [{}.values()])))
    return any(kind.__eq__ is object.__eq__ and not issubclass(kind, _UNIQUE) for kind in kinds)


def holds_nan(column: Any, is_inside: bool = False) -> bool:
    """Tell whether a container has a NaN. Python finds that by identity, which a column lacks."""
    if isinstance(column, np.ndarray):
        return is_inside and column.dtype == np.float64 and bool(np.isnan(column).any())
    is_inside = is_inside or not isinstance(column, Mixed | Nullable)
    parts = column.children() if isinstance(column, Composite) else ()
    return any(holds_nan(part, is_inside) for part in parts)


def decoded(column: Any, codes: Array) -> Any:
    """Return ``column.take(codes)``, in a form that remembers which rows are alike."""
    if isinstance(column, Objects):
        return Coded(codes, column.objects)
    return column.decoded(codes) if isinstance(column, Text) else column.take(codes)


def _results(
    calls: Iterator[Any], count: int, call: PythonCall
) -> tuple[list[Any], list[int], str]:
    """Return the results of ``count`` calls, the places of those that failed, and one's error."""
    results: list[Any] = []
    failures, why, size = list[int](), "", 0
    while (done := len(results) + len(failures)) < count:
        goal, known = min(count, 2 * done + 1, done + _SAMPLE), len(results)
        error_name = "StopIteration"  # That one ends the calls without a trace.
        try:
            patiently(partial(results.extend, islice(calls, goal - done)))
        except Unsupported:
            raise
        except Exception as error:
            error_name = type(error).__name__
        # Python would hold one result at a time. The last stands for the others, to save time.
        size += (len(results) - known) * _size_of(results[-1]) if results else 0
        call.forget_if_heavy(size / (len(results) or 1))
        require_at_most(size, most_bytes(_MAX_RESULT_BYTES), "results that are too large to keep")
        if len(results) + len(failures) < goal:
            failures.append(len(results) + len(failures))
            why = why or f"a call that raises {error_name}"
    return results, failures, why


def _size_of(result: Any) -> int:
    """Estimate the bytes of a result, taking the last of a list or a tuple for each item."""
    has_items = type(result) in (list, tuple) and result
    return sys.getsizeof(result) + (len(result) * _size_of(result[-1]) if has_items else 0)


def _distinct(columns: list[Any]) -> tuple[Array, list[Any]] | None:
    """If the rows repeat, return a code for each, and the columns with one row for each code."""
    size, first = len(columns[0]), columns[0]
    if len(columns) == 1 and isinstance(first, Coded) and len(first.objects) <= size:
        return first.codes, [Objects(first.objects)]
    if len(columns) == 1 and isinstance(first, CodedText) and len(first.distinct) < size:
        return first.codes, [first.distinct]
    found = repeats(columns)
    return found and (found[0], [column.take(found[1]) for column in columns])


def repeats(columns: list[Any]) -> tuple[Array, Array] | None:
    """If a sample shows that the rows repeat, return a code for each, and a row for each code."""
    size = len(columns[0])
    keys = [column.codes if isinstance(column, Coded) else column for column in columns]
    if not all(map(_is_key, keys)):
        return None
    key = Tuples(tuple(keys)) if keys[1:] else keys[0]
    with suppress(Unsupported):
        numbers, sampled = KeyNumbers(), min(size, _SAMPLE)
        numbers.number(sliced(key, 0, sampled))
        # Among n rows drawn from d distinct ones, about n * n / 2d are repeats.
        if sampled - numbers.count >= min(sampled / 3, sampled**2 / size):
            return numbers.encoded(key)
    return None


def _is_key(column: Any) -> bool:
    """Tell whether equal rows of ``column`` are alike in every way."""
    if isinstance(column, Tuples):
        return column.kind is tuple and all(map(_is_key, column.fields))
    return isinstance(column, Text | np.ndarray)
