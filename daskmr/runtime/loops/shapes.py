"""The shape of some pairs, and the code that takes a pair of that shape apart.

The pairs of one callback usually look alike: say, a string and a tuple of two ints. The code for
such a shape tests a pair's types, and appends each of its three atoms to a list. That takes the
pair as it was when it was yielded, with no copy, and leaves the lists ready to become columns.

The code runs among the user's variables, so each name in it starts with ``PREFIX``.
"""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, repeat
from typing import Any, NamedTuple, TypeAlias

from daskmr.columnar.compiler.rewriting import PREFIX
from daskmr.memory.batches import SHORT
from daskmr.memory.copying import SCALARS, is_constant, storage_of
from daskmr.serialize import is_captured

_ = PREFIX
NUMBERS = frozenset({int, float, bool})
#: The constants that the code uses. It has them as local variables, which no callback can shadow.
NAMES: dict[str, Any] = {
    **{each.__name__: each for each in (type, len, str, int, float, bool, tuple, list, dict)},
    **{each.__name__: each for each in (BaseException, id, vars, is_captured)},
    "scalars": SCALARS,
    "numbers": NUMBERS,
}

_MOST_FIELDS = 32
_DEEPEST = 4


class Fields(NamedTuple):
    """The shape of tuples or lists of one length, or of dicts with the same keys in one order.

    Instances of one class that are no more than their attributes are like such dicts.
    """

    kind: type
    #: The indexes, the keys or the attributes.
    names: tuple[Any, ...]
    members: tuple[Shape, ...]

    def is_instance(self) -> bool:
        """Tell whether the fields are attributes."""
        return self.kind not in (tuple, list, dict)


class Atom:
    """The shape of values of several types, each a short string or one of the ``SCALARS``."""


#: A type is a *leaf*: ``str`` for short strings, a type of number, ``Atom``, or else ``object``.
Shape: TypeAlias = type | Fields


def shape_of(values: Sequence[Any], instances: bool = False, depth: int = 0) -> Shape:
    """Return the narrowest shape that all ``values`` have, taking ``instances`` apart if asked."""
    kinds = set(map(type, values))
    kind: Any = next(iter(kinds)) if len(kinds) == 1 else object
    if str in kinds and any(type(value) is str and len(value) >= SHORT for value in values):
        return object
    if kinds - {str} <= SCALARS:
        return kind if kind is str or kind in NUMBERS else Atom
    is_instance = instances and storage_of(kind) is object and not is_constant(kind)
    if not (is_instance or kind in (tuple, list, dict)) or depth == _DEEPEST:
        return object
    if is_instance:
        if any(map(is_captured, values)):
            return object
        values = list(map(vars, values))
    if len(set(map(len, values))) > 1 or not 0 < len(values[0]) <= _MOST_FIELDS:
        return object
    names: tuple[Any, ...] = tuple(range(len(values[0])))
    if kind is dict or is_instance:
        names = tuple(values[0])
        if set(map(type, chain.from_iterable(values))) != {str} or len(set(map(tuple, values))) > 1:
            return object
        values = list(map(dict.values, values))
    members = tuple(shape_of(part, instances, depth + 1) for part in zip(*values))
    # Two parts that can change may share an object, and only a copy of the whole keeps that.
    return Fields(kind, names, members) if sum(map(_can_change, members)) < 2 else object


def _can_change(shape: Shape) -> bool:
    if isinstance(shape, Fields):
        return shape.kind is not tuple or any(map(_can_change, shape.members))
    return shape is object


def leaves(shape: Shape) -> list[type]:
    """Return the leaves of ``shape``, from left to right."""
    if isinstance(shape, Fields):
        return [leaf for part in shape.members for leaf in leaves(part)]
    return [shape]


def classes(shape: Shape) -> list[type]:
    """Return the classes whose instances ``shape`` takes apart."""
    if not isinstance(shape, Fields):
        return []
    return [shape.kind] * shape.is_instance() + [*chain.from_iterable(map(classes, shape.members))]


def _instance(kind: type, attributes: Iterable[tuple[str, Any]]) -> Any:
    new: Any = object.__new__(kind)
    vars(new).update(attributes)
    return new


def rebuilt(shape: Shape, lists: Iterator[list[Any]]) -> Iterator[Any]:
    """Put the values of ``shape`` together again, taking a list for each of its leaves."""
    if not isinstance(shape, Fields):
        return iter(next(lists))
    rows = zip(*[rebuilt(part, lists) for part in shape.members])
    if shape.is_instance():
        return map(_instance, repeat(shape.kind), map(zip, repeat(shape.names), rows))
    if shape.kind is dict:
        return map(dict, map(zip, repeat(shape.names), rows))
    return rows if shape.kind is tuple else map(list, rows)


class Layout(NamedTuple):
    """The shapes of the keys and of the values."""

    keys: Shape
    values: Shape
    #: Whether the values will be added up, so that anything but a number may fail.
    is_summed: bool = False

    def leaves(self) -> list[type]:
        """Return the leaves of the keys and then of the values."""
        return leaves(self.keys) + leaves(self.values)


def members(node: ast.expr) -> tuple[type, tuple[Any, ...], list[ast.expr]] | None:
    """If ``node`` is a display of fixed shape, return its type, its names and its members."""
    if isinstance(node, ast.Tuple | ast.List):
        if not any(isinstance(item, ast.Starred) for item in node.elts):
            kind = tuple if isinstance(node, ast.Tuple) else list
            return kind, tuple(range(len(node.elts))), node.elts
    elif isinstance(node, ast.Dict):
        names = tuple(key.value for key in node.keys if isinstance(key, ast.Constant))
        if set(map(type, names)) == {str} and len(set(names)) == len(node.keys):
            return dict, names, node.values
    return None


class _Tests:
    """Writes the tests that one pair must pass, and an expression for each of its leaves."""

    def __init__(self, classes: list[type]) -> None:
        self._classes = classes
        self.tests: list[str] = []
        self.leaves: list[str] = []
        #: The tests that make copies, which come after all the others.
        self.last_tests: list[str] = []
        #: The names of the changeable objects that hold the part in hand.
        self._holders: list[str] = []
        self.copies = False
        self._named = 0

    def add(self, shape: Shape, node: ast.expr, among: str | None) -> None:
        """Take ``node`` apart. An ``object`` is copied, unless it must be ``among`` some types."""
        display = members(node)
        if isinstance(shape, Fields) and display and display[:2] == shape[:2]:
            for part, member in zip(shape.members, display[2]):
                self.add(part, member, among)
        elif shape is object and among is None:
            self._add_copy(node)
        elif isinstance(node, ast.Constant) and shape in (object, Atom, type(node.value)):
            self.leaves.append(ast.unparse(node))
            if among == "numbers" and type(node.value) not in NUMBERS:
                self.tests.append("False")
        elif display or isinstance(node, ast.Constant):
            self.tests.append("False")
        else:
            self._add_unknown(shape, *self._bound(node), among)

    def _add_unknown(self, shape: Shape, first: str, name: str, among: str | None) -> None:
        if not isinstance(shape, Fields):
            self.leaves.append(name)
            if shape is Atom and among == "numbers":
                self.tests.append(f"{_}type({first}) in {_}numbers")
            elif shape in (Atom, object):
                self.tests.append(_is_atom(first, name))
            else:
                self.tests.append(f"{_}type({first}) is {_}{shape.__name__}")
                self.tests += [f"{_}len({name}) < {SHORT}"] * (shape is str)
            return
        outer = self._holders
        self._holders = outer if shape.kind is tuple else [*outer, name]
        if shape.is_instance():
            self.tests.append(f"{_}type({first}) is {_}classes[{self._classes.index(shape.kind)}]")
            self.tests.append(f"not {_}is_captured({name})")
            first, name = self._bound(ast.Call(ast.Name(f"{_}vars"), [ast.Name(name)], []))
        is_named = shape.kind is dict or shape.is_instance()
        self.tests.append(f"{_}type({first}) is {_}{'dict' if is_named else shape.kind.__name__}")
        if is_named:
            self.tests.append(f"({_}names := {_}tuple({name})) == {shape.names!r}")
            # An enum may equal a string.
            self.tests += [f"{_}type({_}names[{n}]) is {_}str" for n in range(len(shape.names))]
        else:
            self.tests.append(f"{_}len({name}) == {len(shape.members)}")
        for index, part in zip(shape.names, shape.members):
            self.add(part, ast.Subscript(ast.Name(name), ast.Constant(index)), among)
        self._holders = outer

    def _add_copy(self, node: ast.expr) -> None:
        """Copy a part. If it refers back to what holds it, the pair must be copied whole."""
        leaf = self._kept(node)
        if self._holders:
            name = f"{_}kept{len(self.leaves)}"
            self.last_tests.append(f"({name} := {leaf}) is {name}")
            self.last_tests += [f"{_}id({each}) not in {_}copier.met" for each in self._holders]
            leaf = name
        self.leaves.append(leaf)

    def _bound(self, node: ast.expr) -> tuple[str, str]:
        """Return how to write ``node`` the first time, and how to write it after that."""
        if isinstance(node, ast.Name):
            return node.id, node.id
        self._named += 1
        name = f"{_}part{self._named}"
        return f"{name} := {ast.unparse(node)}", name

    def _kept(self, node: ast.expr) -> str:
        """Return an expression for a copy of ``node``. A display of atoms is one already."""
        self.copies = True
        if isinstance(node, ast.Subscript):
            first, name = self._bound(node)
            return f"({name} if {_is_atom(first, name)} else {_}copy({name}))"
        names = [part.id for part in ast.walk(node) if isinstance(part, ast.Name)]
        text, are_atoms = ast.unparse(node), " and ".join(map(_is_atom, names, names))
        return f"({text} if {are_atoms} else {_}copy({text}))" if names else text


def _is_atom(first: str, name: str) -> str:
    is_short, is_scalar = f"{_}len({name}) < {SHORT}", f"{_}type({name}) in {_}scalars"
    return f"({is_short} if {_}type({first}) is {_}str else {is_scalar})"


def buffering(layout: Layout | None, key: ast.expr, value: ast.expr) -> str:
    """Return the statements that give one pair to a ``PairBuffer``, and yield when that is full.

    ``key`` and ``value`` are names, constants, or displays of those.
    """
    missed = f"{_}miss({ast.unparse(key)}, {ast.unparse(value)})"
    pause = f"yield; {_}room = {_}buffer.room"
    tests = _Tests(classes(layout.values) if layout else [])
    if layout:
        tests.add(layout.keys, key, "atoms")
        tests.add(layout.values, value, "numbers" if layout.is_summed else None)
    if not layout or "False" in tests.tests:
        return f"if {missed}: {pause}"
    is_full = f"{_}len({_}list0) >= {_}room"
    if tests.copies:
        is_full += f" or {_}copier.weight > {_}limit"
    lines = [f"{_}list{number}.append({leaf})" for number, leaf in enumerate(tests.leaves)]
    body = "".join(f"    {line}\n" for line in [*lines, f"if {is_full}: {pause}"])
    passes = " and ".join(tests.tests + tests.last_tests)
    return f"if {passes or True}:\n{body}elif {missed}: {pause}"
