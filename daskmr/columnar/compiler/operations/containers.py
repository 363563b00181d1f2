"""Items, slices and members of lists, tuples, sets and dicts."""

from __future__ import annotations

import operator
from functools import cache
from types import NoneType
from typing import Any

from daskmr import columnar
from daskmr.columnar.compiler import ir
from daskmr.columnar.compiler.ir import Node, Outside, literal
from daskmr.columnar.compiler.operations.registry import (
    CONTAINER,
    INDEX,
    LIST,
    NEEDLE,
    POSITION,
    RECORD,
    SEQUENCE,
    SLICE,
    STR,
    STRING,
    TUPLE,
    Operand,
    call,
    fixed,
    kernel,
    python,
    rewrite,
    unnamed,
)

python("len", [CONTAINER], int)
kernel("len", [Operand((str, list, tuple))], int, lambda items: items.lengths())
python("operator.getitem", [CONTAINER, fixed(int, str)], object)
kernel("operator.getitem", [SEQUENCE, POSITION], str, lambda items, index: items.item(index))
kernel("operator.getitem", [SEQUENCE, INDEX], str, lambda items, index: items.item(index))
kernel("operator.getitem", [TUPLE, POSITION], object, lambda items, index: items.item(index))
kernel("operator.getitem", [STR, SLICE], str, lambda text, part: text.slice(part))
kernel("operator.getitem", [LIST, SLICE], list, lambda items, part: items.slice(part))
kernel("operator.getitem", [RECORD, STRING], object, lambda record, name: record.field(name))
kernel("operator.contains", [RECORD, STRING], bool, lambda record, name: record.has(name))
kernel("operator.contains", [STR, NEEDLE], bool, lambda text, needle: text.contains(needle))
python("operator.contains", [STR, STR], bool)


@rewrite("operator.getitem")
def _item_of_display(owner: Node, index: Node) -> Node:
    """An item of a tuple that is written out keeps its type."""
    if owner.op != "tuple" or not -len(owner.args) <= literal(index, int) < len(owner.args):
        raise Outside
    return ir.after(owner, owner.args[index.params[0]])


@rewrite("operator.getitem")
def _item_of_constant(table: Node, key: Node) -> Node:
    items = literal(table, dict, tuple, list)
    if key.op == "constant":
        raise Outside
    return _look_up(items if table.kind is dict else dict(enumerate(items)), key)


@rewrite("operator.contains")
def _member_of_constant(container: Node, member: Node) -> Node:
    members = list(literal(container, tuple, list, set, frozenset, dict))
    table = cache(lambda: columnar.keys.LookupTable(members))
    return unnamed(_key_of(members), bool, lambda column: table().has(column), member)


def _look_up(items: dict[Any, Any], key: Node) -> Node:
    keys, values = list(items), list(items.values())
    table = cache(lambda: columnar.keys.LookupTable(keys, values))
    return unnamed(_key_of(keys), _one_kind(values), lambda column: table().get(column), key)


def _key_of(keys: list[Any]) -> Operand:
    if (kind := _one_kind(keys)) not in (str, int):
        raise Outside
    return Operand((kind,))


def _one_kind(values: list[Any]) -> type:
    if len(set(map(type, values))) != 1 or not all(map(ir.is_plain, values)):
        raise Outside
    return type(values[0])


@rewrite("dict.get")
def _get(owner: Node, key: Node, default: Node = ir.NONE, /) -> Node:
    if owner.op == "constant":
        found = _look_up(literal(owner, dict), key)
    elif default.kind is NoneType and default.op == "constant":
        name = literal(key, str)
        return unnamed(RECORD, object, lambda record: record.get(name), owner)
    else:
        owner = unnamed(RECORD, dict, lambda record: record, owner)  # A string has `in` too.
        found = call(operator.getitem, owner, key)
    has_key = call(operator.contains, owner, key)
    return ir.after(default, ir.choice(has_key, found, ir.typed(default)))
