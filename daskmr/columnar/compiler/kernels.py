"""The columnar kernel behind each operation of the IR, with its check of the operands' types."""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache, reduce
from itertools import repeat
from typing import Any, TypeVar

import numpy as np

from daskmr.columnar import Unsupported, numbers, require
from daskmr.columnar.buffer import Alphabet, Array, alphabet
from daskmr.columnar.columns import Column, Nones, Nullable, Tuples, from_values, type_of
from daskmr.columnar.compiler.ir import Node
from daskmr.columnar.keys import KeyNumbers
from daskmr.columnar.parts import Parts
from daskmr.columnar.tables import Records
from daskmr.columnar.text import Text, encode

T = TypeVar("T")

#: Rows may share their text, as a line's words share the line, but Python's strings do not.
_MAX_COPIED_BYTES = 2**25
#: Strings this short tend to repeat. A call for every word would lose to the row path.
_WORD_BYTES = 16


def expect(kind: type[T], column: Any) -> T:
    """Return ``column``, which must be a ``kind``."""
    if not isinstance(column, kind):
        raise Unsupported("an operand of another type")
    return column


def _either(column: Any, *kinds: type) -> Any:
    require(isinstance(column, kinds), "an operand of another type")
    return column


def _number(column: Any) -> Array:
    return expect(np.ndarray, column)


def integers(column: Any) -> Array:
    """Return ``column``, which must hold ints."""
    require(type_of(column) is int, "an operand of another type")
    return _number(column)


def _truth(column: Any) -> Array:
    if isinstance(column, Nullable):
        return column.valid & _truth(column.column)
    if isinstance(column, Nones | Tuples):
        return np.full(len(column), isinstance(column, Tuples))
    sizes = column.sizes if isinstance(column, Text) else getattr(column, "counts", column)
    return _number(sizes) != 0  # type: ignore[no-any-return]


def _is_none(column: Any) -> Array:
    if isinstance(column, Nullable):
        return ~column.valid
    return np.full(len(column), isinstance(column, Nones))


def _item(column: Any, index: int) -> Column:
    if isinstance(column, Tuples):
        require(-len(column.fields) <= index < len(column.fields), "an index out of range")
        return column.fields[index]
    return _either(column, Text, Parts).item(index)  # type: ignore[no-any-return]


def _item_at(column: Any, index: Any) -> Text:
    sizes = _either(column, Text, Parts).lengths()
    index = np.where(integers(index) < 0, index + sizes, index)
    require(((index >= 0) & (index < sizes)).all(), "an index out of range")
    if isinstance(column, Parts):
        ranges = column.firsts + index, sizes - index
        return Parts(column.whole, column.tokens, lambda: ranges, column.rests).item(0)
    buffer = column.buffer
    if buffer.ascii:
        return Text(buffer, column.starts + index, column.starts + index + 1)
    chars = buffer.char_numbers.take(column.starts) + index
    return Text(buffer, buffer.char_starts.take(chars), buffer.char_starts.take(chars + 1))


def _at_least(lists: Parts, count: int) -> Parts:
    require((lists.lengths() >= count).all(), "too few fields")
    return lists


def _sized(column: Any, count: int) -> Any:
    if isinstance(column, Tuples):
        require(len(column.fields) == count, "a wrong number of fields")
    else:
        require((_either(column, Text, Parts).lengths() == count).all(), "a wrong number of fields")
    return column


def _add(left: Any, right: Any, symbol: str) -> Column:
    if isinstance(left, Text):
        return Text.joined([left, expect(Text, right)])
    return numbers.arithmetic(symbol, _number(left), _number(right))


def _compare(left: Any, right: Any, symbol: str) -> Array:
    if isinstance(left, Text):
        return numbers.COMPARISONS[symbol](left.compare(expect(Text, right)), 0)  # type: ignore[no-any-return]
    return numbers.compare(symbol, _number(left), _number(right))


def _equals(column: Any, string: str) -> Array:
    if isinstance(column, Nullable):
        return column.valid & _equals(column.column, string)
    if isinstance(column, Nones):
        return np.zeros(len(column), bool)
    return expect(Text, column).equals(string)


def _contains(column: Any, needle: str) -> Array:
    if isinstance(column, Records):
        return column.has(needle)
    return expect(Text, column).find(encode(needle)) < column.ends  # type: ignore[no-any-return]


def _objects(column: Any) -> list[Any]:
    _either(column, Text, np.ndarray, Nones, Nullable, Tuples)
    if isinstance(column, Text):
        require(column.sizes.sum() < _MAX_COPIED_BYTES, "too much text to copy")
    return column.tolist()  # type: ignore[no-any-return]


def _pointwise(*given: Any) -> Column:
    *columns, function, constants = given
    first, rows = columns[0], None
    if len(columns) == 1 and isinstance(first, Text) and first.sizes.mean() <= _WORD_BYTES:
        distinct = KeyNumbers()
        rows = distinct.number(first)
        args: list[Any] = [distinct.keys]
    else:
        args = list(map(_objects, columns))
    for place, value in constants.items():
        args.insert(place, repeat(value))
    try:
        results = list(map(function, *args))
    except Exception:
        raise Unsupported("a record that a built-in refuses") from None
    column = from_values(results)
    return column if rows is None else column.take(rows)


def _count(text: Text, needle: str) -> Array:
    _, low, high = text.occurrences(encode(needle))
    return high - low


@lru_cache(maxsize=64)
def _stripped(chars: str | None) -> Alphabet:
    return alphabet(str.isspace if chars is None else chars.__contains__)


#: Each takes the columns of a node's ``args``, and then its ``params``.
_ON_ANY: dict[str, Callable[..., Any]] = {
    "tuple": lambda *fields: Tuples(fields),
    "truth": _truth,
    "not": np.logical_not,
    "is_none": _is_none,
    "item": _item,
    "item_at": _item_at,
    "sized": _sized,
    "at_least": _at_least,
    "slice": lambda column, *bounds: _either(column, Text, Parts).slice(*bounds),
    "len": lambda column: _either(column, Text, Parts).lengths(),
    "limited": Parts.limited,
    "field": lambda records, *params: expect(Records, records).field(*params),
    "has_field": lambda records, name: expect(Records, records).has(name),
    "int": lambda column: numbers.to_int(_either(column, Text, np.ndarray)),
    "float": lambda column: numbers.to_float(_either(column, Text, np.ndarray)),
    "str": lambda column: column if isinstance(column, Text) else _pointwise(column, str, {}),
    "pointwise": _pointwise,
    "concatenate": lambda *texts: Text.joined(texts),
    "unary": lambda column, name: numbers.unary(name, _number(column)),
    "rounded": lambda column, name: numbers.rounded(name, _number(column)),
    "add": _add,
    "arithmetic": lambda a, b, symbol: numbers.arithmetic(symbol, _number(a), _number(b)),
    "compare": _compare,
    "equals": _equals,
    "contains": _contains,
}
_ON_TEXT: dict[str, Callable[..., Any]] = {
    "between": Parts.between,
    "runs": lambda text, test, inside: Parts.runs(text, alphabet(test), inside),
    "strip": lambda text, chars, *sides: text.strip(_stripped(chars), *sides),
    "recased": Text.recased,
    "consists_of": lambda text, test: text.consists_of(alphabet(test)),
    "has_affix": lambda text, affixes, at_end: reduce(
        np.logical_or, (text.has_affix(one, at_end) for one in affixes), np.zeros(len(text), bool)
    ),
    "partition": lambda text, separator: Tuples(text.partition(separator)),
    "count": _count,
    "replace": Text.replace,
}


class _Members:
    """A captured set, or a captured dict with its ``values``."""

    def __init__(self, members: list[Any], values: list[Any] | None = None) -> None:
        self._kind = type(members[0])
        self._numbers = KeyNumbers(keep=False)
        order = self._numbers.number(from_values(members)).argsort()
        self._values = None if values is None else from_values(values).take(order)

    def __call__(self, column: Any) -> Column:
        require(type_of(column) is self._kind, "an operand of another type")
        found = self._numbers.number(column, add=False)
        if self._values is None:
            return found >= 0
        require((found >= 0).all(), "a key that the dict lacks")
        return self._values.take(found)


class _JsonObjects:
    """One call of ``json.loads``, which learns the fields that the program reads."""

    def __init__(self) -> None:
        self._fields: list[str] = []

    def __call__(self, column: Any) -> Records:
        from daskmr.columnar.json_lines import JsonRecords

        require(expect(Text, column).sizes.sum() < _MAX_COPIED_BYTES, "too much text to copy")
        records = JsonRecords(column.as_lines(), self._fields)
        require(len(records) == len(column), "JSON over several lines")
        return records


class Kernels:
    """Applies operations, and keeps the state of those that have any, such as a hash table."""

    def __init__(self) -> None:
        self._stateful: dict[Node, Callable[[Any], Any]] = {}

    def apply(self, node: Node, columns: list[Any]) -> Any:
        """Return the column of ``node``, given those of its ``args``."""
        if node.op in _ON_TEXT:
            return _ON_TEXT[node.op](expect(Text, columns[0]), *node.params)
        if node.op in _ON_ANY:
            return _ON_ANY[node.op](*columns, *node.params)
        if node not in self._stateful:
            self._stateful[node] = _JsonObjects() if node.op == "json" else _Members(*node.params)
        return self._stateful[node](*columns)
