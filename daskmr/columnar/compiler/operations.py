"""Every operator, built-in and method that compiles. A new operation is one entry in this file.

An entry is listed under the name of Python's own function, such as ``"len"``, ``"str.lower"`` or
``"operator.add"``, and comes in three forms:

``python(names, signature, gives)``
    Python makes the call, on each distinct value. This is exact for any pure function.
``kernel(names, signature, gives, function)``
    ``function`` works on whole columns, for speed. Its guard is a call of ``require`` for each case
    in which its answer would not be Python's. A batch that fails a guard falls back.
``@rewrite(name)``
    The call is written in terms of other operations, or needs something to be prepared once.

A name may have several entries. Rewrites are tried first, and then the first entry whose signature
fits is used. The type of a record's field is not known until the data is read, so such a call keeps
all the entries that could fit, and each batch chooses among them.

The driver reads this file too, and must not load NumPy. So a kernel uses the methods of its
columns, or reaches a module as an attribute of ``columnar``, which imports it on first use.
"""

from __future__ import annotations

import operator
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache, partial
from types import NoneType
from typing import Any, NamedTuple

from daskmr import columnar
from daskmr.columnar.compiler import ir
from daskmr.columnar.compiler.ir import NUMBERS, SCALARS, Node, Outside, constant, literal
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

    def takes(self, kinds: Sequence[type]) -> bool:
        return all(map(Operand.takes, self.signature, kinds))


#: A function that takes any number of arguments has an entry for each number below this.
_MAX_ARGUMENTS = 32
_ENTRIES: dict[str | None, list[Entry]] = defaultdict(list)
_REWRITES: dict[str | None, list[Callable[..., Node]]] = defaultdict(list)


def kernel(
    names: str, signature: list[Operand], gives: type, function: Callable[..., Any] | None
) -> None:
    """Add an entry under each of ``names``, which are separated by spaces."""
    for name in names.split():
        _ENTRIES[name].append(Entry(signature, gives, function))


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


def _apply(operand: Operand, gives: type, function: Callable[..., Any], *args: Node) -> Node:
    """Return the call of a kernel that has no name, and whose operands are all alike."""
    return _choose(None, [Entry([operand] * len(args), gives, function)], args)


def _fixed(*kinds: type, where: Callable[[Any], object] = lambda value: True) -> Operand:
    return Operand(kinds, where)


def _is_small(*indices: Any) -> bool:
    return all(one is None or (type(one) is int and abs(one) < 2**31) for one in indices)


# Operands that may vary by row. A column that has None among other values counts as `object`.
ANY, VALUE = Operand(), Operand((*SCALARS, tuple, object))
STR, LIST, TUPLE, RECORD, INDEX = (Operand((kind,)) for kind in (str, list, tuple, dict, int))
INT, NUMBER, SEQUENCE = Operand((int, bool)), Operand(NUMBERS), Operand((str, list))
# Operands that must be constants.
NONE, STRING, NEEDLE = _fixed(NoneType), _fixed(str), _fixed(str, where=len)
CONTAINER = _fixed(str, tuple, list, set, frozenset, dict)
POSITION = _fixed(int, where=_is_small)
SLICE = _fixed(slice, where=lambda part: part.step is None and _is_small(part.start, part.stop))
AFFIXES = _fixed(tuple, where=lambda affixes: set(map(type, affixes)) == {str})


# Truth and comparisons


@rewrite("bool")
def _already_bool(value: Node) -> Node:
    if value.kind is not bool:
        raise Outside
    return value


python("bool", [_fixed(*SCALARS, *CONTAINER.kinds)], bool)
kernel("bool", [ANY], bool, lambda value: columnar.columns.truth(value))
kernel("operator.not_", [Operand((bool,))], bool, operator.invert)
python("isinstance", [_fixed(*SCALARS), _fixed(type)], bool)
python("operator.is_", [_fixed(), NONE], bool)
kernel("operator.is_ operator.eq", [ANY, NONE], bool, lambda a, _: columnar.columns.is_none(a))
kernel("operator.eq", [ANY, STRING], bool, lambda a, string: columnar.columns.equals(a, string))
kernel("operator.eq", [STRING, ANY], bool, lambda string, b: columnar.columns.equals(b, string))

for _test in operator.eq, operator.lt, operator.le, operator.gt, operator.ge:
    _name = f"operator.{_test.__name__}"
    kernel(_name, [NUMBER, NUMBER], bool, lambda a, b, f=_test: columnar.numbers.compare(f, a, b))
    kernel(_name, [STR, STR], bool, lambda a, b, f=_test: f(a.compare(b), 0))


def _extreme(beats: Any, best: Node, second: Node, /, *others: Node) -> Node:
    for other in second, *others:
        best = ir.choice(call(beats, other, best), other, best)
    return best


rewrite("min")(partial(_extreme, operator.lt))
rewrite("max")(partial(_extreme, operator.gt))


# Numbers

for _name in "add", "sub", "mul", "truediv", "floordiv", "mod":
    _kernel = partial(lambda f, a, b: columnar.numbers.arithmetic(f, a, b), vars(operator)[_name])
    kernel(f"operator.{_name}", [INT, INT], float if _name == "truediv" else int, _kernel)
    kernel(f"operator.{_name}", [NUMBER, NUMBER], float, _kernel)

for _name, _sign in ("operator.neg", operator.neg), ("operator.pos", operator.pos), ("abs", abs):
    kernel(_name, [INT], int, lambda x, f=_sign: f(columnar.numbers.to_negatable_int(x)))
    kernel(_name, [NUMBER], float, _sign)

kernel("int", [Operand((str, *NUMBERS))], int, lambda x: columnar.numbers.to_int(x))
kernel("float", [Operand((str, *NUMBERS))], float, lambda x: columnar.numbers.to_float(x))
kernel("round", [NUMBER], int, lambda x: columnar.numbers.rounded("rint", x))
kernel("math.floor", [NUMBER], int, lambda x: columnar.numbers.rounded("floor", x))
kernel("math.ceil", [NUMBER], int, lambda x: columnar.numbers.rounded("ceil", x))
python("round operator.pow", [NUMBER, VALUE], object)
python("math.sqrt math.exp math.sin math.cos math.radians", [NUMBER], float)
python("math.log math.log2 math.log10", [NUMBER], float)
python("math.log", [NUMBER, NUMBER], float)


# Items, slices and members

python("len", [CONTAINER], int)
kernel("len", [Operand((str, list, tuple))], int, lambda items: items.lengths())
python("operator.getitem", [CONTAINER, _fixed(int, str)], object)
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
    return _apply(_key_of(members), bool, lambda column: table().has(column), member)


def _look_up(items: dict[Any, Any], key: Node) -> Node:
    keys, values = list(items), list(items.values())
    table = cache(lambda: columnar.keys.LookupTable(keys, values))
    return _apply(_key_of(keys), _one_kind(values), lambda column: table().get(column), key)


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
        return _apply(RECORD, object, lambda record: record.field(name, optional=True), owner)
    else:
        owner = _apply(RECORD, dict, lambda record: record, owner)  # A string has `in` too.
        found = call(operator.getitem, owner, key)
    has_key = call(operator.contains, owner, key)
    return ir.after(default, ir.choice(has_key, found, ir.typed(default)))


@rewrite("json.loads")
def _json_object(text: Node, /) -> Node:
    fields: list[str] = []  # Those that the mapper has read in earlier batches.
    return _apply(STR, dict, lambda column: columnar.tables.parse_json(column, fields), text)


# Strings

kernel("str", [STR], str, lambda text: text)
kernel("operator.add", [STR, STR], str, lambda a, b: a.joined([a, b]))
kernel("str.lower", [STR], str, lambda text: text.recased("lower"))
kernel("str.upper", [STR], str, lambda text: text.recased("upper"))
kernel("str.partition", [STR, NEEDLE], tuple, lambda *a: columnar.columns.partition(*a))
kernel("str.replace", [STR, NEEDLE, STRING], str, lambda text, old, new: text.replace(old, new))
kernel("str.count", [STR, NEEDLE], int, lambda text, needle: text.count(needle))

for _optional in [], [_fixed(str, NoneType)]:
    kernel("str.strip", [STR, *_optional], str, lambda text, *chars: text.strip(*chars))
    kernel("str.lstrip", [STR, *_optional], str, lambda text, *c: text.strip(*c, right=False))
    kernel("str.rstrip", [STR, *_optional], str, lambda text, *c: text.strip(*c, left=False))

for _affix in STRING, AFFIXES:
    kernel("str.startswith", [STR, _affix], bool, lambda text, one: text.has_affix(one, False))
    kernel("str.endswith", [STR, _affix], bool, lambda text, one: text.has_affix(one, True))

for _name in "isalpha", "isalnum", "isdigit", "isdecimal", "isnumeric", "isspace":
    kernel(f"str.{_name}", [STR], bool, operator.methodcaller("consists_of", vars(str)[_name]))

python("str", [VALUE], str)
python("format", [VALUE, STR], str)
python("str.translate", [STR, _fixed(dict)], str)
python("str.title str.capitalize str.casefold", [STR], str)
python("str.islower str.isupper str.istitle str.isascii", [STR], bool)
python("str.zfill str.removeprefix str.removesuffix", [STR, VALUE], str)
python("str.replace", [STR, STR, STR], str)
python("str.replace", [STR, STR, STR, INT], str)
python("str.rpartition", [STR, STR], tuple)

for _count in range(_MAX_ARGUMENTS):
    python("str.find str.rfind str.index", [STR, *[VALUE] * _count], int)
    python("str.format", [STR, *[VALUE] * _count], str)


def concatenated(parts: Sequence[Node]) -> Node:
    """Return the f-string that is made of ``parts``."""
    strings = [call(str, part) for part in parts] or [constant("")]
    if len(strings) == 1:
        return strings[0]
    return _apply(STR, str, lambda *texts: texts[0].joined(texts), *strings)


@rewrite("str.split")
def _split(text: Node, /, sep: Node = ir.NONE, maxsplit: Node | None = None) -> Node:
    separator, limit = literal(sep, str, NoneType), literal(maxsplit, int) if maxsplit else -1
    if separator == "" or not _is_small(limit):
        raise Outside
    return _apply(STR, list, lambda column: column.split(separator).limited(limit), text)


# Regular expressions

#: A pattern for the longest runs of one class of characters, such as ``[\w']+``.
_RUNS = re.compile(r"(?:\\[wWdDsS]|\[\^?\]?(?:\\.|[^\\\]\[])*\])\+|\\b\\w\+\\b")
RUNS = _fixed(re.Pattern, where=lambda one: _RUNS.fullmatch(str(one.pattern)))

kernel("Pattern.findall", [RUNS, STR], list, lambda pattern, text: text.runs(pattern.fullmatch))
python("Pattern.sub", [_fixed(re.Pattern), STR, STR], str)


def _with_pattern(method: Any, pattern: Node, /, *args: Node) -> Node:
    try:
        return call(method, constant(re.compile(literal(pattern, str, re.Pattern))), *args)
    except re.error:
        raise Outside from None


rewrite("re.findall")(partial(_with_pattern, re.Pattern.findall))
rewrite("re.sub")(partial(_with_pattern, re.Pattern.sub))
