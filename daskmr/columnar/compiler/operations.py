"""The subset's operators, built-ins and methods: the operands each takes, and the kind it gives."""

from __future__ import annotations

import math
import operator
import re
import sys
from collections.abc import Callable, Mapping, Sequence
from itertools import combinations_with_replacement
from typing import Any

from daskmr.columnar.compiler.ir import Check, Emit, Node, block_value, choice, constant
from daskmr.columnar.compiler.standard import standard_name

NUMBERS = (int, float, bool)
SCALARS = (*NUMBERS, str, type(None))
WITH_METHODS = (str, dict, re.Pattern)

#: ``x in "text"`` is looked up among all its substrings, if it is no longer than this.
_MAX_HAYSTACK = 128
_FOLDS: dict[str, Callable[[Any, Any], Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "//": operator.floordiv,
    "%": operator.mod,
}
_ROUNDINGS = {"round": "rint", "math.floor": "floor", "math.ceil": "ceil"}
_MATHS = {
    f"math.{name}" for name in ("sqrt", "log", "log2", "log10", "exp", "sin", "cos", "radians")
}
#: The methods of ``str`` that have no kernel, by the kind that they give.
_POINTWISE_METHODS = {
    **dict.fromkeys(("title", "capitalize", "casefold", "zfill", "format"), str),
    **dict.fromkeys(("removeprefix", "removesuffix"), str),
    **dict.fromkeys(("islower", "isupper", "istitle", "isascii"), bool),
    **dict.fromkeys(("find", "rfind", "index"), int),
    "rpartition": tuple,
}
_CLASS_TESTS = ("isalpha", "isalnum", "isdigit", "isdecimal", "isnumeric", "isspace")
#: A pattern for the longest runs of one class of characters, such as ``[\w']+``.
_RUNS = re.compile(r"(?:\\[wWdDsS]|\[\^?\]?(?:\\.|[^\\\]\[])*\])\+|\\b\\w\+\\b")


class Outside(Exception):
    """The subset has no such operation on such operands."""


def _is_plain(value: Any) -> bool:
    if type(value) is tuple:
        return bool(value) and all(map(_is_plain, value))
    if type(value) is float:
        # A NaN equals nothing, so programs find theirs with ``is``. A column would make new ones.
        return not math.isnan(value)
    return type(value) in SCALARS and not (type(value) is int and abs(value) >= 2**63)


def typed(node: Node, *kinds: type) -> Node:
    """Return ``node`` if it can be a column, of one of ``kinds`` if any are given."""
    if node.op == "constant" and not _is_plain(node.params[0]):
        raise Outside
    if kinds and node.kind not in (*kinds, object):
        raise Outside
    return node


def sendable(node: Node) -> Node:
    """Return ``node`` if it can be a key or a value, which a list or a record cannot."""
    if node.kind in (list, dict):
        raise Outside
    return typed(node)


def literal(node: Node, *kinds: type) -> Any:
    """Return the value of ``node``, which must be a constant of one of ``kinds``."""
    if node.op != "constant" or node.kind not in kinds:
        raise Outside
    return node.params[0]


def pack(items: Sequence[Node]) -> Node:
    """Return a tuple."""
    if all(item.op == "constant" for item in items):
        return constant(tuple(item.params[0] for item in items))
    return Node("tuple", tuple, tuple(map(sendable, items)))


def pointwise(function: Callable[..., Any], kind: type, args: Sequence[Node]) -> Node:
    """Return ``function(*args)``, for a pure built-in, which is itself called for each row."""
    columns = tuple(sendable(arg) for arg in args if arg.op != "constant")
    fixed = {place: typed(arg).params[0] for place, arg in enumerate(args) if arg.op == "constant"}
    if columns:
        return Node("pointwise", kind, columns, (function, fixed))
    try:
        return constant(function(*fixed.values()))
    except Exception:
        raise Outside from None


def truth(node: Node) -> Node:
    """Return ``bool(node)``."""
    if node.op == "constant" and node.kind in (*SCALARS, tuple, list, set, frozenset, dict):
        return constant(bool(node.params[0]))
    return node if node.kind is bool else Node("truth", bool, (typed(node),))


def negation(node: Node) -> Node:
    """Return ``not node``."""
    node = truth(node)
    return constant(not node.params[0]) if node.op == "constant" else Node("not", bool, (node,))


def unary(name: str, node: Node) -> Node:
    """Return the ``"negative"``, ``"positive"`` or ``"absolute"`` of a number."""
    if typed(node, *NUMBERS).op == "constant" and name == "negative":
        return constant(-node.params[0])
    return Node("unary", int if node.kind is bool else node.kind, (node,), (name,))


def arithmetic(symbol: str, left: Node, right: Node) -> Node:
    """Return ``left symbol right``."""
    if symbol == "**":
        return pointwise(pow, object, [typed(left, *NUMBERS), typed(right, *NUMBERS)])
    kinds = {left.kind, right.kind}
    kind: type
    if symbol == "+" and str in kinds:
        kind, operands = str, (typed(left, str), typed(right, str))
    else:
        operands = typed(left, *NUMBERS), typed(right, *NUMBERS)
        kind = object if object in kinds else float if float in kinds or symbol == "/" else int
    if left.op == right.op == "constant":
        return pointwise(_FOLDS[symbol], kind, operands)
    return Node("add" if symbol == "+" else "arithmetic", kind, operands, (symbol,))


def comparison(symbol: str, left: Node, right: Node) -> Node:
    """Return ``left symbol right``, where the symbol may also be ``is`` or ``in``."""
    if symbol in ("is not", "not in"):
        return negation(comparison(symbol.replace("not", "").strip(), left, right))
    if symbol == "is":
        literal(right, type(None))
        if left.op == "constant":
            return constant(left.params[0] is None)
        return Node("is_none", bool, (left,))
    if symbol == "in":
        return _membership(left, right)
    if symbol in ("==", "!="):
        if right.op == "constant" and right.params[0] is None:
            return comparison("is" if symbol == "==" else "is not", typed(left), right)
        for text, other in ((left, right), (right, left)):
            if other.op == "constant" and other.kind is str:
                equal = Node("equals", bool, (typed(text, str),), other.params)
                return equal if symbol == "==" else negation(equal)
    kinds = (str,) if str in (left.kind, right.kind) else NUMBERS
    return Node("compare", bool, (typed(left, *kinds), typed(right, *kinds)), (symbol,))


def _membership(member: Node, container: Node) -> Node:
    if container.op != "constant":
        return Node("contains", bool, (typed(container, str, dict),), (_needle(member),))
    whole = literal(container, tuple, list, set, frozenset, dict, str)
    members = list(whole)
    if isinstance(whole, str) and len(whole) <= _MAX_HAYSTACK:
        spans = combinations_with_replacement(range(len(whole) + 1), 2)
        members = [whole[start:stop] for start, stop in spans]
    elif isinstance(whole, str):
        raise Outside
    kinds = set(map(type, members))
    if kinds not in ({str}, {int}) or not all(map(_is_plain, members)):
        raise Outside
    return Node("member", bool, (typed(member, *kinds),), (members,))


def _needle(node: Node) -> str:
    if not (needle := literal(node, str)):
        raise Outside
    return str(needle)


def item(owner: Node, index: Node) -> Node:
    """Return ``owner[index]``."""
    if index.op != "constant":
        if owner.op == "constant" and owner.kind in (tuple, list):
            owner = constant(dict(enumerate(owner.params[0])))
        if owner.op == "constant" and owner.kind is dict:
            return _look_up(owner, index)
        operands = typed(owner, str, list), typed(index, int)
        return Node("item_at", object if owner.kind is object else str, operands)
    where = literal(index, int, str)
    if owner.op == "constant":
        try:
            return constant(literal(owner, tuple, list, dict, str)[where])
        except (LookupError, TypeError):
            raise Outside from None
    if isinstance(where, str):
        return Node("field", object, (typed(owner, dict),), (where,))
    kind = str if owner.kind in (str, list) else object
    if owner.op == "tuple" and -len(owner.args) <= where < len(owner.args):
        kind = owner.args[where].kind
    return Node("item", kind, (typed(owner, str, list, tuple),), (_small(where),))


def _small(index: int | None) -> int | None:
    if index is not None and abs(index) >= 2**31:
        raise Outside
    return index


def _look_up(table: Node, key: Node) -> Node:
    """Return ``table[key]``, for a captured dict whose values have one simple type."""
    found = _membership(key, table)
    values = list(table.params[0].values())
    if len(set(map(type, values))) != 1 or not all(map(_is_plain, values)):
        raise Outside
    return Node("look_up", type(values[0]), found.args, (*found.params, values))


def sliced(owner: Node, start: Node, stop: Node) -> Node:
    """Return ``owner[start:stop]``."""
    bounds = tuple(_small(literal(bound, int, type(None))) for bound in (start, stop))
    return Node("slice", owner.kind, (typed(owner, str, list),), bounds)


def unpacked(node: Node, count: int) -> tuple[Check, list[Node]]:
    """Return the check that ``node`` has ``count`` items, and those items."""
    if node.op == "constant" and len(literal(node, tuple)) != count:
        raise Outside
    sized = Node("sized", bool, (typed(node, list, tuple, str),), (count,))
    return Check(sized), [item(node, constant(index)) for index in range(count)]


def starred(node: Node, before: int, after: int) -> tuple[Check, list[Node]]:
    """Like ``unpacked``, for a list and the targets ``before`` and ``after`` a starred one."""
    if node.kind is not list:
        raise Outside
    enough = Node("at_least", list, (typed(node),), (before + after,))
    items = [item(enough, constant(index)) for index in (*range(before), *range(-after, 0))]
    rest = sliced(enough, constant(before), constant(-after or None))
    return Check(enough), [*items[:before], rest, *items[before:]]


def indexed(function: Any, args: Sequence[Node], index: Node) -> tuple[Node, Node]:
    """Return the length of a ``range``, ``zip`` or ``enumerate``, and its item at ``index``."""
    if any(arg.kind is dict for arg in args):
        raise Outside
    if function is range and len(args) in (1, 2):
        start, stop = (typed(bound, int) for bound in [constant(0), *args][-2:])
        return arithmetic("-", stop, start), arithmetic("+", start, index) if args[1:] else index
    if function is enumerate and len(args) in (1, 2):
        number = arithmetic("+", index, constant(literal(args[1], int))) if args[1:] else index
        return builtin(len, args[:1]), pack([number, item(args[0], index)])
    if function is zip and len(args) > 1:
        shortest = builtin(min, [builtin(len, [arg]) for arg in args])
        return shortest, pack([item(arg, index) for arg in args])
    raise Outside


def text(parts: Sequence[Node]) -> Node:
    """Return ``str`` of each part, concatenated."""
    strings = tuple(
        typed(part) if part.kind is str else Node("str", str, (typed(part, *SCALARS),))
        for part in parts
    )
    if len(strings) == 1:
        return strings[0]
    return Node("concatenate", str, strings) if strings else constant("")


def is_library(function: Any) -> bool:
    """Tell whether ``function`` belongs to the standard library."""
    return str(getattr(function, "__module__", "")).partition(".")[0] in sys.stdlib_module_names


def builtin(function: Any, args: Sequence[Node]) -> Node:
    """Return ``function(*args)``."""
    name = standard_name(function)
    if name == "re.findall" and len(args) == 2:
        return _find_all(literal(args[0], str, re.Pattern), args[1])
    if name == "re.sub" and len(args) == 3:
        return _substituted(literal(args[0], str, re.Pattern), *args[1:])
    if function is round and len(args) == 2:
        return pointwise(round, object, args)
    if function is isinstance and len(args) == 2:
        return constant(isinstance(literal(args[0], *SCALARS), literal(args[1], type)))
    if name in _MATHS:
        return pointwise(function, float, args)
    if (function is min or function is max) and len(args) > 1:
        best = args[0]
        for other in args[1:]:
            best = choice(comparison("<" if function is min else ">", other, best), other, best)
        return best
    if len(args) != 1:
        raise Outside
    (arg,) = args
    if function is int or function is float:
        return Node(function.__name__, function, (typed(arg, str, *NUMBERS),))
    if name == "json.loads":
        return Node("json", dict, (typed(arg, str),))
    if function is len:
        if arg.op == "constant":
            return constant(len(literal(arg, str, tuple, list, set, frozenset, dict)))
        return Node("len", int, (typed(arg, str, list),))
    if function is str:
        return text(args)
    if function is bool:
        return truth(arg)
    if function is abs:
        return unary("absolute", arg)
    if name in _ROUNDINGS:
        return Node("rounded", int, (typed(arg, *NUMBERS),), (_ROUNDINGS[name],))
    raise Outside


def _compiled(pattern: str | re.Pattern[str]) -> re.Pattern[str]:
    if isinstance(pattern, re.Pattern):
        return pattern
    try:
        return re.compile(pattern)
    except re.error:
        raise Outside from None


def _find_all(pattern: str | re.Pattern[str], subject: Node) -> Node:
    compiled = _compiled(pattern)
    if not isinstance(compiled.pattern, str) or not _RUNS.fullmatch(compiled.pattern):
        raise Outside
    return Node("runs", list, (typed(subject, str),), (compiled.fullmatch, True))


def _substituted(pattern: str | re.Pattern[str], replacement: Node, subject: Node) -> Node:
    return pointwise(_compiled(pattern).sub, str, [replacement, subject])


def method(owner: Node, name: str, args: Sequence[Node], named: Mapping[str, Node]) -> Node:
    """Return ``owner.name(*args, **named)``."""
    if name == "split":
        return _split(owner, args, named)
    if named:
        raise Outside
    if name == "get" and len(args) in (1, 2):
        return _get(owner, args[0], args[1] if args[1:] else constant(None))
    if name == "findall" and len(args) == 1:
        return _find_all(literal(owner, re.Pattern), args[0])
    if name == "sub" and len(args) == 2:
        return _substituted(literal(owner, re.Pattern), *args)
    subject = (typed(owner, str),)
    if name in _POINTWISE_METHODS or (name == "replace" and owner.op == "constant"):
        return pointwise(getattr(str, name), _POINTWISE_METHODS.get(name, str), [owner, *args])
    if name == "translate" and len(args) == 1:
        return pointwise(operator.methodcaller(name, literal(args[0], dict)), str, subject)
    if name in ("strip", "lstrip", "rstrip") and len(args) <= 1:
        chars = literal(args[0], str, type(None)) if args else None
        return Node("strip", str, subject, (chars, name != "rstrip", name != "lstrip"))
    if name in ("lower", "upper") and not args:
        return Node("recased", str, subject, (name,))
    if name in _CLASS_TESTS and not args:
        return Node("consists_of", bool, subject, (getattr(str, name),))
    if name in ("startswith", "endswith") and len(args) == 1:
        given = literal(args[0], str, tuple)
        affixes = [
            literal(constant(one), str) for one in (given if type(given) is tuple else [given])
        ]
        return Node("has_affix", bool, subject, (affixes, name == "endswith"))
    if name == "partition" and len(args) == 1:
        three = Node("partition", tuple, subject, (_needle(args[0]),))
        return pack([Node("item", str, (three,), (index,)) for index in range(3)])
    if name == "count" and len(args) == 1:
        return Node("count", int, subject, (_needle(args[0]),))
    if name == "replace" and len(args) == 2:
        return Node("replace", str, subject, (_needle(args[0]), literal(args[1], str)))
    raise Outside


def _get(owner: Node, key: Node, default: Node) -> Node:
    if owner.op == "constant":
        literal(owner, dict)
        has, found = _membership(key, owner), _look_up(owner, key)
    else:
        record, name = (typed(owner, dict),), literal(key, str)
        if default.op == "constant" and default.params[0] is None:
            return Node("field", object, record, (name, True))
        has, found = Node("has_field", bool, record, (name,)), item(owner, key)
    return block_value([Check(default), Emit(choice(has, found, typed(default)))])


def _split(owner: Node, args: Sequence[Node], named: Mapping[str, Node]) -> Node:
    names = ("sep", "maxsplit")
    if len(args) > 2 or not named.keys() <= set(names[len(args) :]):
        raise Outside
    given = {"sep": constant(None), "maxsplit": constant(-1), **dict(zip(names, args)), **named}
    subject = (typed(owner, str),)
    if literal(given["sep"], str, type(None)) is None:
        parts = Node("runs", list, subject, (str.isspace, False))
    else:
        parts = Node("between", list, subject, (_needle(given["sep"]),))
    limit = literal(given["maxsplit"], int)
    return parts if limit < 0 else Node("limited", list, (parts,), (_small(limit),))
