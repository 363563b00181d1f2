"""The table of operations: how one is entered, and how a call finds its entry."""

from __future__ import annotations

import inspect
import itertools
import operator
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from datetime import date, datetime, timedelta
from functools import cache
from importlib import import_module
from types import BuiltinFunctionType, FunctionType, MethodDescriptorType, NoneType
from typing import Any, NamedTuple

from daskmr.columnar import most_items, require_at_most
from daskmr.columnar.compiler import ir, standard
from daskmr.columnar.compiler.ir import NUMBERS, Node, Outside, constant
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
            fits = self.takes(node.kind)
            return fits and bool(self.fixed(node.params[0]) if self.fixed else ir.is_value(node))
        return (
            not self.fixed and ir.is_value(node) and (node.kind is object or self.takes(node.kind))
        )


class Entry(NamedTuple):
    """One way to make a call, whose result has the type ``gives``."""

    signature: Sequence[Operand]
    gives: type
    kernel: Callable[..., Any]
    #: The operands that may be given by name.
    keywords: Mapping[str, Operand] = {}

    def operands(self, names: Sequence[str]) -> list[Operand]:
        return [*self.signature, *(self.keywords[name] for name in names)]

    def takes(self, kinds: Sequence[type], names: Sequence[str]) -> bool:
        return all(map(Operand.takes, self.operands(names), kinds))

    def may_take(self, args: Sequence[Node], names: Sequence[str]) -> bool:
        fits = len(args) == len(self.signature) + len(names) and self.keywords.keys() >= {*names}
        return fits and all(map(Operand.may_take, self.operands(names), args))


class Attribute(NamedTuple):
    """A method or an attribute of its first argument, whatever the type of that is."""

    name: str
    is_called: bool = True

    def __call__(self, owner: Any, /, *args: Any, **named: Any) -> Any:
        found = getattr(owner, self.name)
        return found(*args, **named) if self.is_called else found


#: Python would hold one item of an iterator at a time, and might not read them all.
_MAX_LISTED = 2**20

_ENTRIES: dict[str | None, list[Entry]] = defaultdict(list)
_REWRITES: dict[str | None, list[Callable[..., Node]]] = defaultdict(list)
#: The classes whose methods and attributes may have entries.
_CLASSES = (
    *(str, list, tuple, dict, Counter, set, frozenset, int, float),
    *(re.Pattern, re.Match, datetime, date, timedelta),
)
#: The functions whose result has one type, whatever data they are given.
_RESULTS: dict[str | None, type] = {
    **{kind.__name__: kind for kind in (int, float, str, bool, list, tuple, set, dict)},
    **dict.fromkeys(["any", "all", "isinstance", "operator.contains", "operator.is_"], bool),
    **{f"operator.{name}": bool for name in ("not_", "eq", "lt", "le", "gt", "ge")},
    "len": int,
    "ord": int,
    "repr": str,
    "format": str,
    "sorted": list,
    "range": range,
}


def kernel(
    names: str,
    signature: list[Operand],
    gives: type,
    function: Callable[..., Any],
    **keywords: Operand,
) -> None:
    """Add an entry under each of ``names``, which are separated by spaces."""
    for name in names.split():
        _ENTRIES[name].append(Entry(signature, gives, function, keywords))


def rewrite(name: str) -> Callable[[Callable[..., Node]], Callable[..., Node]]:
    """Add a function from the arguments' nodes to the call's. It may decline with ``Outside``."""

    def add(function: Callable[..., Node]) -> Callable[..., Node]:
        _REWRITES[name].append(function)
        return function

    return add


def call(function: Any, /, *args: Node, **named: Node) -> Node:
    """Return the node of a call of one of Python's pure functions, or raise ``Outside``.

    If the function gives an iterator, the node is the list of its items.
    """
    names: Sequence[str | None]
    if isinstance(function, Attribute):
        is_pure, names = (
            standard.is_pure_attribute(function.name),
            _names_of(function, args[0].kind),
        )
    elif function is operator.is_:
        is_pure, names = any(standard.keeps_identity(arg.kind) for arg in args), ("operator.is_",)
    else:
        is_pure, names = standard.is_pure(function), (entry_name(function),)
    if not is_pure or len(args) < standard.NEEDS_ARGUMENTS.get(standard.full_name(function), 0):
        raise Outside
    return operation(names, listing(function) if is_lazy(function) else function, args, named)


def entry_name(function: Any) -> str:
    """Return the name under which a function's entries are."""
    if type(function) is BuiltinFunctionType and function.__self__ is itertools.chain:
        return "itertools.chain.from_iterable"
    name, full_name = standard_name(function), standard.full_name(function)
    if not name and type(function) is FunctionType and full_name.startswith(("json.", "re.")):
        raise Outside  # The program has patched something that this function depends on.
    return name or full_name


def operation(
    names: Sequence[str | None], function: Any, args: Sequence[Node], named: Mapping[str, Node]
) -> Node:
    """Return a call that the entries under ``names`` make if they can, and else ``function``."""
    operands = (*args, *named.values())
    if all(one.op == "constant" and standard.is_data(one.params[0]) for one in operands):
        with suppress(Exception):
            given = {name: one.params[0] for name, one in named.items()}
            value = function(*(arg.params[0] for arg in args), **given)
            if type(value) is not float or ir.is_plain(value):
                return constant(value)
    result = _RESULTS.get(names[0]) if names else None
    for rewritten in (one for name in names for one in _REWRITES.get(name, ())):
        with suppress(Outside, TypeError):  # The second is for arguments that it does not take.
            node = rewritten(*args, **named)
            if node.is_partial:
                with suppress(Outside):
                    in_python = by_python(function, object, *args, **named)
                    if node.kind in ir.SCALARS:  # A slice of a table is unlike any item of it.
                        in_python = ir.guard(in_python, (node.kind,).__contains__, "an odd result")
                    return either(node, in_python)
            return node
    entries = [entry for name in names for entry in _ENTRIES.get(name, ())]
    chosen, is_sure = _chosen(entries, operands, tuple(named))
    kind = result or (ir.common_kind(entry.gives for entry in chosen) if is_sure else object)
    node = by_python(function, kind, *args, **named)
    node.params = function, chosen, tuple(named)
    return node


def by_python(function: Any, gives: type, /, *args: Node, **named: Node) -> Node:
    """Return a call that Python makes, of a function that is known to be pure."""
    operands = (*args, *named.values())
    return Node("call", gives, tuple(map(ir.typed, operands)), (function, [], tuple(named)))


def either(in_columns: Node, in_python: Node) -> Node:
    """Return the first of two equal expressions, with the second in case its kernels cannot run."""
    return Node("either", in_columns.kind, (in_columns, in_python))


def unnamed(operand: Operand, gives: type, function: Callable[..., Any], *args: Node) -> Node:
    """Return the call of a kernel that has no name, and whose operands are all alike."""
    entry = Entry([operand] * len(args), gives, function)
    if not entry.may_take(args, ()):
        raise Outside
    return Node("call", gives, args, (None, [entry], ()), is_partial=True)


def _chosen(
    entries: Sequence[Entry], args: Sequence[Node], names: Sequence[str]
) -> tuple[list[Entry], bool]:
    """Return the entries that may fit, and whether one is sure to."""
    chosen = [entry for entry in entries if entry.may_take(args, names)]
    kinds = [arg.kind for arg in args]
    sure = next((n for n, entry in enumerate(chosen) if entry.takes(kinds, names)), None)
    return (chosen, False) if sure is None else (chosen[: sure + 1], True)


@cache
def _names_of(member: Attribute, kind: type) -> tuple[str, ...]:
    """Return the names under which a member of a value of this ``kind`` may have entries."""
    names = []
    for owner in _CLASSES:
        found = inspect.getattr_static(owner, member.name, None)
        is_method = isinstance(found, MethodDescriptorType | FunctionType)
        fits = is_method if member.is_called else inspect.isdatadescriptor(found)
        if fits and (kind is object or issubclass(kind, owner)):
            names.append(f"{owner.__name__}.{member.name}")
    return (*names, *([] if member.is_called else [f"attribute.{member.name}"]))


def is_lazy(function: Any) -> bool:
    """Tell whether ``function`` gives an iterator."""
    if isinstance(function, Attribute):
        return function.name in standard.LAZY_METHODS
    name = standard.full_name(function)
    is_listed = name in standard.LAZY or name.startswith("itertools.")
    return is_listed or (not name and getattr(function, "__name__", "") in standard.LAZY_METHODS)


def listing(function: Any, may_change: bool = False) -> Callable[..., list[Any]]:
    """Return a function that gives, as a list, the items of what ``function`` gives.

    If that ``may_change`` an item after giving it, the call fails wherever it has done so.
    """

    def listed(*args: Any, **named: Any) -> list[Any]:
        most = int(most_items(_MAX_LISTED))
        items = list(itertools.islice(function(*args, **named), most + 1))
        require_at_most(len(items), most, "an iterator with too many items")
        if may_change:
            try:
                hash(tuple(items))
            except TypeError:  # It is pure, so a second call shows what each item was at first.
                if any(repr(a) != repr(b) for a, b in zip(function(*args, **named), items)):
                    raise ValueError from None
        return items

    return listed


def imported(name: str, package: str = "kernels") -> Callable[..., Any]:
    """Return a kernel such as ``"times.part"``, whose module is imported on first use."""
    module, function = f"daskmr.columnar.{package}.{name}".rsplit(".", 1)
    return lambda *args, **named: getattr(import_module(module), function)(*args, **named)


def fixed(*kinds: type, where: Callable[[Any], object] = lambda value: True) -> Operand:
    return Operand(kinds, where)


def is_small(*indices: Any) -> bool:
    return all(one is None or (type(one) is int and abs(one) < 2**31) for one in indices)


# Operands that may vary by row. A column that has None among other values counts as `object`.
ANY = Operand()
STR, LIST, TUPLE, RECORD, INDEX = (Operand((kind,)) for kind in (str, list, tuple, dict, int))
INT, NUMBER, SEQUENCE = Operand((int, bool)), Operand(NUMBERS), Operand((str, list))
# Operands that must be constants.
NONE, STRING, NEEDLE = fixed(NoneType), fixed(str), fixed(str, where=len)
CONTAINER = fixed(str, tuple, list, set, frozenset, dict)
POSITION = fixed(int, where=is_small)
SLICE = fixed(slice, where=lambda part: part.step is None and is_small(part.start, part.stop))
AFFIXES = fixed(tuple, where=lambda affixes: set(map(type, affixes)) == {str})
