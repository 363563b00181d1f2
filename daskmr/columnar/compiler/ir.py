"""What a mapper compiles to: pure expressions, and statements that run on sets of rows."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias


class Refusal(Exception):
    """A function is outside the subset. ``place`` is the ``file:line`` that shows it."""

    def __init__(self, reason: str, place: str = "") -> None:
        super().__init__(reason)
        self.reason = reason
        self.place = place

    def __str__(self) -> str:
        return f"{self.place}: {self.reason}" if self.place else self.reason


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
    """An expression: ``op`` of ``args``, which vary by row, and of ``params``, which do not.

    ``kind`` is the Python type of the result, or ``object`` if only the data can tell.
    """

    op: str
    kind: type
    args: tuple[Node, ...] = ()
    params: tuple[Any, ...] = ()


def constant(value: Any) -> Node:
    """Return a node for an object that is the same in every row."""
    return Node("constant", type(value), params=(value,))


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
    """Mappers in a row, as one ``body`` over the input's ``key`` and ``value``."""

    key: Node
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


def common_kind(nodes: list[Node]) -> type:
    """Return the kind that all ``nodes`` share, or ``object``."""
    kinds = {node.kind for node in nodes}
    return kinds.pop() if len(kinds) == 1 else object


def block_value(body: Block) -> Node:
    """Return the expression whose value ``body`` emits, once for each row."""
    return Node("block", common_kind(emitted(body)), params=(body,))


def choice(test: Node, then: Node, otherwise: Node) -> Node:
    """Return ``then if test else otherwise``."""
    return block_value([Branch(test, [Emit(then)], [Emit(otherwise)])])
