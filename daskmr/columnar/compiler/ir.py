"""What a mapper compiles to: pure expressions, and statements that run on sets of rows."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from types import NoneType
from typing import Any, NamedTuple, TypeAlias

NUMBERS = (int, float, bool)
SCALARS = (*NUMBERS, str, NoneType)


class Outside(Exception):
    """The subset has no such operation. The translator makes a ``Refusal`` that names the line."""


class Refusal(Exception):
    """A function cannot be compiled. The message says why, and where if that is known."""


@contextmanager
def refusing_on_error() -> Iterator[None]:
    """Turn any failure into a ``Refusal``, since a job that is not compiled still runs.

    A new release of Python may bring syntax or bytecode that the compiler has never seen.
    """
    try:
        yield
    except Refusal:
        raise
    except RecursionError:
        raise Refusal("it is nested too deeply") from None
    except Exception as error:
        raise Refusal(f"the compiler met an unexpected {error!r}") from error


@dataclass(frozen=True, eq=False)
class Node:
    """An expression. ``kind`` is the type of its result, or ``object`` if only the data can tell.

    ``op`` is one of these:

    - ``"constant"``: ``params[0]``, in every row.
    - ``"key"``, ``"value"`` or ``"loop item"``: an input, which the evaluator supplies.
    - ``"tuple"``: the tuple of ``args``.
    - ``"call"``: an operation on ``args``. ``params`` has Python's function and its entries.
    - ``"and"`` or ``"or"``: of two bool ``args``. The second is evaluated only where it matters.
    - ``"block"``: what the statements in ``params[0]`` emit, which is one value for each row.
    """

    op: str
    kind: type
    args: tuple[Node, ...] = ()
    params: tuple[Any, ...] = ()


def constant(value: Any) -> Node:
    """Return a node for an object that is the same in every row."""
    return Node("constant", type(value), params=(value,))


NONE = constant(None)


def is_plain(value: Any) -> bool:
    """Tell whether a column can hold ``value``."""
    if type(value) is tuple:
        return bool(value) and all(map(is_plain, value))
    if type(value) is float:
        # A NaN equals nothing, so programs find theirs with ``is``. A column would make new ones.
        return not math.isnan(value)
    return type(value) in SCALARS and not (type(value) is int and abs(value) >= 2**63)


def typed(node: Node, *kinds: type) -> Node:
    """Return ``node`` if it can be a column, of one of ``kinds`` if any are given."""
    if node.op == "constant" and not is_plain(node.params[0]):
        raise Outside
    if kinds and node.kind not in (*kinds, object):
        raise Outside
    return node


def literal(node: Node, *kinds: type) -> Any:
    """Return the value of ``node``, which must be a constant of one of ``kinds``."""
    if node.op != "constant" or node.kind not in kinds:
        raise Outside
    return node.params[0]


def pack(items: Sequence[Node], *, fold: bool = True) -> Node:
    """Return the tuple of ``items``. Unless they are all constants, none may be a list or dict."""
    if fold and all(item.op == "constant" for item in items):
        return constant(tuple(item.params[0] for item in items))
    return Node("tuple", tuple, tuple(typed(item, *SCALARS, tuple) for item in items))


class Check(NamedTuple):
    """Evaluate ``node`` even if nothing uses it, for Python would, and might raise."""

    node: Node


class Emit(NamedTuple):
    """Yield ``node``, or, in the body of a ``"block"`` node, return it."""

    node: Node


class Branch(NamedTuple):
    """Divide the rows by the truth of ``test``."""

    test: Node
    then: Block
    otherwise: Block


class Loop(NamedTuple):
    """Run ``body`` on a row for each ``item`` of each row's list.

    If ``item`` is an int, ``items`` is one too, and stands for ``range(items)``.
    """

    items: Node
    item: Node
    body: Block


class Count(NamedTuple):
    """Add ``amount`` to the user's counter ``name`` for each row."""

    name: Any
    amount: int


class Raise(NamedTuple):
    """Python raises here. A row that arrives sends its batch to the real function."""


Statement: TypeAlias = Check | Emit | Branch | Loop | Count | Raise
Block: TypeAlias = list[Statement]


@dataclass(frozen=True)
class Program:
    """Mappers in a row, as one ``body`` over the input's key and ``value``."""

    value: Node
    body: Block
    #: The type of every value that the real functions can yield, or ``object``.
    value_kind: type
    #: Whether there is an ``except`` clause, which only the real functions run.
    has_try: bool


def emitted(block: Block) -> list[Node]:
    """Return the node of each ``Emit`` in ``block``."""
    nodes = []
    for statement in block:
        if isinstance(statement, Emit):
            nodes.append(statement.node)
        elif isinstance(statement, Branch):
            nodes += emitted(statement.then) + emitted(statement.otherwise)
        elif isinstance(statement, Loop):
            nodes += emitted(statement.body)
    return nodes


def checks(nodes: Iterable[Node]) -> Block:
    """Return the statements that evaluate those of ``nodes`` which could raise."""
    return [Check(node) for node in nodes if node.op not in ("constant", "key", "value")]


def common_kind(kinds: Iterable[type]) -> type:
    """Return the one type that ``kinds`` has, or ``object``."""
    distinct = set(kinds)
    return distinct.pop() if len(distinct) == 1 else object


def block_value(body: Block) -> Node:
    """Return the expression whose value ``body`` emits, once for each row."""
    return Node("block", common_kind(node.kind for node in emitted(body)), params=(body,))


def choice(test: Node, then: Node, otherwise: Node) -> Node:
    """Return ``then if test else otherwise``."""
    return block_value([Branch(test, [Emit(then)], [Emit(otherwise)])])


def after(first: Node, result: Node) -> Node:
    """Return ``result``, having evaluated ``first`` for any error that it raises."""
    return block_value([*checks([first]), Emit(result)])
