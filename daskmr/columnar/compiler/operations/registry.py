"""The table of operations: how one is entered, and how a call finds its entry."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from types import NoneType
from typing import Any, NamedTuple

from daskmr.columnar.compiler import ir
from daskmr.columnar.compiler.ir import NUMBERS, SCALARS, Node, Outside, constant
from daskmr.columnar.compiler.source import standard_name


class Operand(NamedTuple):
    """One place in a signature. It takes values of ``kinds``, or any value if there are none."""

    kinds: tuple[type, ...] = ()
    #: If given, the argument must be a constant that passes this test. A kernel gets its value.
    fixed: Callable[[Any], object] | None = None

    def takes(self, kind: type) -> bool:
        return not self.kinds or kind in self.kinds

    def may_take(self, node: Node) -> bool:
        if node.op == "constant":
            return self.takes(node.kind) and bool((self.fixed or ir.is_plain)(node.params[0]))
        return not self.fixed and (node.kind is object or self.takes(node.kind))


class Entry(NamedTuple):
    """One way to make a call, whose result has the type ``gives``. With no kernel, Python does."""

    signature: Sequence[Operand]
    gives: type
    kernel: Callable[..., Any] | None
    #: The operands that may be given by name.
    keywords: Mapping[str, Operand] = {}

    def takes(self, kinds: Sequence[type]) -> bool:
        return all(map(Operand.takes, self.signature, kinds))


#: A function that takes any number of arguments has an entry for each number below this.
MAX_ARGUMENTS = 32
_ENTRIES: dict[str | None, list[Entry]] = defaultdict(list)
_REWRITES: dict[str | None, list[Callable[..., Node]]] = defaultdict(list)


def kernel(
    names: str,
    signature: list[Operand],
    gives: type,
    function: Callable[..., Any] | None,
    **keywords: Operand,
) -> None:
    """Add an entry under each of ``names``, which are separated by spaces."""
    for name in names.split():
        _ENTRIES[name].append(Entry(signature, gives, function, keywords))


python = partial(kernel, function=None)


def rewrite(name: str) -> Callable[[Callable[..., Node]], Callable[..., Node]]:
    """Add a function from the arguments' nodes to the call's. It may decline with ``Outside``."""

    def add(function: Callable[..., Node]) -> Callable[..., Node]:
        _REWRITES[name].append(function)
        return function

    return add


def call(function: Any, /, *args: Node, **named: Node) -> Node:
    """Return the node of ``function(*args, **named)``, or raise ``Outside``."""
    name = standard_name(function)
    for rewritten in _REWRITES.get(name, ()):
        with suppress(Outside, TypeError):  # The second is for arguments that it does not take.
            return rewritten(*args, **named)
    node = _choose(function, () if named else _ENTRIES.get(name, ()), args)
    if all(arg.op == "constant" for arg in args):
        # A call on constants is made now, unless a kernel should give its error or its list.
        has_kernel = node.params[1][0].kernel
        with suppress(Exception):
            value = function(*(arg.params[0] for arg in args))
            if ir.is_plain(value) or not has_kernel:
                return constant(value)
        if not has_kernel:
            raise Outside
    return node


def _choose(function: Any, entries: Sequence[Entry], args: Sequence[Node]) -> Node:
    """Return a call that has the entries which may fit, up to the first that is sure to."""
    chosen = []
    for entry in entries:
        if len(args) == len(entry.signature) and all(map(Operand.may_take, entry.signature, args)):
            chosen.append(entry)
            if entry.takes([arg.kind for arg in args]):
                break
    if not chosen:
        raise Outside
    kind = ir.common_kind(entry.gives for entry in chosen)
    return Node("call", kind, tuple(args), (function, chosen))


def unnamed(operand: Operand, gives: type, function: Callable[..., Any], *args: Node) -> Node:
    """Return the call of a kernel that has no name, and whose operands are all alike."""
    return _choose(None, [Entry([operand] * len(args), gives, function)], args)


def fixed(*kinds: type, where: Callable[[Any], object] = lambda value: True) -> Operand:
    return Operand(kinds, where)


def is_small(*indices: Any) -> bool:
    return all(one is None or (type(one) is int and abs(one) < 2**31) for one in indices)


# Operands that may vary by row. A column that has None among other values counts as `object`.
ANY, VALUE = Operand(), Operand((*SCALARS, tuple, object))
STR, LIST, TUPLE, RECORD, INDEX = (Operand((kind,)) for kind in (str, list, tuple, dict, int))
INT, NUMBER, SEQUENCE = Operand((int, bool)), Operand(NUMBERS), Operand((str, list))
# Operands that must be constants.
NONE, STRING, NEEDLE = fixed(NoneType), fixed(str), fixed(str, where=len)
CONTAINER = fixed(str, tuple, list, set, frozenset, dict)
POSITION = fixed(int, where=is_small)
SLICE = fixed(slice, where=lambda part: part.step is None and is_small(part.start, part.stop))
AFFIXES = fixed(tuple, where=lambda affixes: set(map(type, affixes)) == {str})
