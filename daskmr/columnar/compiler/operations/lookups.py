"""Sets and dicts: those of each row, and constant ones in which rows are looked up."""

from __future__ import annotations

import operator
from collections import Counter
from collections.abc import Callable
from functools import cache, partial
from typing import Any

from daskmr.columnar.compiler import ir
from daskmr.columnar.compiler.ir import SCALARS, Node, Outside, literal
from daskmr.columnar.compiler.operations.containers import ITERABLE, later
from daskmr.columnar.compiler.operations.registry import (
    ANY,
    INDEX,
    LIST,
    POSITION,
    RECORD,
    STRING,
    Attribute,
    Operand,
    fixed,
    kernel,
    rewrite,
    unnamed,
)

_SET, _DICT = Operand((set, frozenset)), Operand((dict, Counter))
_LISTED = Operand((str, list, tuple))

# Sets

kernel("set", [ITERABLE], set, later("sets.set_of", set))
kernel("frozenset", [ITERABLE], frozenset, later("sets.set_of", frozenset))
kernel("hashable", [ANY], bool, later("sets.hashable"))
kernel("operator.contains", [_SET, ANY], bool, later("sets.has"))


@rewrite("operator.contains")
def _member_so_far(container: Node, member: Node, /) -> Node:
    """Seek among what a loop has added to a set, without making the set anew for each turn."""
    if not (container.op == "call" and container.params[0] is set and container.reads):
        raise Outside
    return unnamed(ANY, bool, later("sets.was_added"), *container.args, member)


for _function in operator.and_, operator.or_, operator.sub:
    kernel(
        f"operator.{_function.__name__}", [_SET, _SET], object, later("sets.combined", _function)
    )
# The keys of a dict are like a set, though the answer is always a plain one.
_KEYS = Operand((type({}.keys()),))
for _function in operator.and_, operator.or_, operator.sub:
    for _sides in [Operand((set,)), _KEYS], [_KEYS, Operand((set, *_KEYS.kinds))]:
        kernel(f"operator.{_function.__name__}", _sides, set, later("sets.combined", _function))
for _method in set.intersection, set.union, set.difference:
    _kernel = later("sets.combined", _method)
    kernel(_method.__qualname__, [Operand((set,)), ITERABLE], set, _kernel)

# Dicts

kernel("dict", [ITERABLE], dict, later("dicts.dict_of"))
kernel("dict.copy", [RECORD], dict, later("dicts.dict_of"))
kernel("operator.or_", [RECORD, RECORD], dict, later("changed_records.united"))
kernel("operator.setitem", [RECORD, STRING, ANY], dict, later("changed_records.with_item"))
kernel("operator.setitem", [LIST, POSITION, ANY], list, later("sequences.with_item"))
kernel("operator.setitem", [LIST, INDEX, ANY], list, later("sequences.with_any_item"))
kernel("operator.delitem", [RECORD, STRING], dict, later("changed_records.without_item"))
kernel("apart", [ANY, RECORD], bool, later("changed_records.apart"))
kernel("dict.discard", [RECORD, STRING], dict, later("changed_records.discarded"))
kernel(
    "Counter.__delitem__",
    [Operand((Counter,)), STRING],
    Counter,
    later("changed_records.without_count"),
)
kernel("collections.Counter", [_LISTED], Counter, later("dicts.tallied"))
kernel("collections.Counter", [_DICT], Counter, later("dicts.as_counters"))
kernel("Counter.counts", [fixed(bool), ITERABLE], list, later("dicts.counts_in"))
for _optional in [], [INDEX]:
    kernel(
        "Counter.most_common", [Operand((Counter,)), *_optional], list, later("dicts.most_common")
    )
for _name in "keys", "values", "items":
    kernel(f"dict.{_name}", [_DICT], type(getattr({}, _name)()), later("dicts.view", _name))
kernel("dict.get", [_DICT, STRING, fixed()], object, later("dicts.get_or_constant"))
for _key in STRING, ANY:
    kernel("operator.contains", [_DICT, _key], bool, later("dicts.has"))
    kernel("operator.getitem", [_DICT, _key], object, later("dicts.get"))
    kernel("dict.get", [_DICT, _key], object, later("dicts.get_or_constant", default=None))
    kernel("dict.get", [_DICT, _key, ANY], object, later("dicts.get"))

# Constants


def _table(node: Node, *kinds: type) -> Callable[[], Any]:
    """Return what gives the ``LookupTable`` of a constant, and builds it when it is first asked."""
    return cache(later("searching.LookupTable", literal(ir.typed(node), *kinds)))


def _kind_of(values: Any, *others: type) -> type:
    kind = ir.common_kind([*set(map(type, values)), *others])
    return kind if kind in SCALARS else object


@rewrite("operator.contains")
def _member_of_constant(container: Node, member: Node, /) -> Node:
    table = _table(container, tuple, list, set, frozenset, dict, Counter)
    return unnamed(ANY, bool, lambda column: table().has(column), member)


@rewrite("operator.getitem")
def _item_of_constant(owner: Node, key: Node, /) -> Node:
    table, items = _table(owner, dict, Counter, tuple, list), literal(owner, owner.kind)
    if owner.kind is Counter:
        return _get_of_constant(owner, key, ir.constant(0))
    if owner.kind is dict:
        return unnamed(ANY, _kind_of(items.values()), lambda column: table().get(column), key)
    return unnamed(INDEX, _kind_of(items), lambda column: table().item(column), key)


@rewrite("list.index")
@rewrite("tuple.index")
def _index_in_constant(owner: Node, item: Node, /) -> Node:
    table = _table(owner, tuple, list)
    return unnamed(ANY, int, lambda column: table().index(column), item)


@rewrite("dict.get")
def _get_of_constant(owner: Node, key: Node, default: Node = ir.NONE, /) -> Node:
    table = _table(owner, dict, Counter)
    kind = _kind_of(owner.params[0].values(), default.kind)
    return unnamed(ANY, kind, lambda *columns: table().get(*columns), key, default)


def _with_constant(function: Any, is_kept: bool, left: Node, right: Node, /) -> Node:
    """Translate ``words - STOP_WORDS``, and an intersection with a constant on either side."""
    is_left = left.op == "constant"
    if is_left and not is_kept:
        raise Outside
    known, varying = (left, right) if is_left else (right, left)
    table, members = _table(known, set, frozenset), known.params[0]
    remake = partial(function, members) if is_left else lambda row: function(row, members)
    filtered = later("sets.with_constant", remake, is_kept)
    # A method takes any iterable, but an operator takes only sets.
    operand = _LISTED if is_left and isinstance(function, Attribute) else _SET
    return unnamed(operand, object, lambda column: filtered(table(), column), varying)


rewrite("operator.and_")(partial(_with_constant, operator.and_, True))
rewrite("operator.sub")(partial(_with_constant, operator.sub, False))
for _name, _is_kept in ("intersection", True), ("difference", False):
    for _owner in "set", "frozenset":
        rewrite(f"{_owner}.{_name}")(partial(_with_constant, Attribute(_name), _is_kept))
