"""Truth, comparisons and arithmetic."""

from __future__ import annotations

import math
import operator
from functools import partial
from typing import Any

from daskmr.columnar.compiler import ir
from daskmr.columnar.compiler.ir import NUMBERS, Node, Outside
from daskmr.columnar.compiler.operations.registry import (
    ANY,
    INT,
    NONE,
    NUMBER,
    STR,
    STRING,
    Operand,
    call,
    fixed,
    imported,
    kernel,
    operation,
    rewrite,
)

# Truth and comparisons


@rewrite("bool")
def _already_bool(value: Node, /) -> Node:
    if value.kind is not bool:
        raise Outside
    return value


_truth, _is_none, _equals = (imported(name, "columns") for name in ("truth", "is_none", "equals"))
kernel("bool", [ANY], bool, _truth)
kernel("operator.not_", [Operand((bool,))], bool, operator.invert)
kernel("isinstance", [ANY, fixed(type, tuple)], bool, imported("numbers.is_instance"))
kernel("operator.is_ operator.eq", [ANY, NONE], bool, lambda a, _: _is_none(a))
kernel("operator.is_", [Operand((bool,)), fixed(bool)], bool, operator.eq)
kernel("operator.eq", [ANY, STRING], bool, _equals)
kernel("operator.eq", [STRING, ANY], bool, lambda string, b: _equals(b, string))
kernel("operator.eq", [STR, STR], bool, imported("containers.searching.same_text"))

for _test in operator.eq, operator.lt, operator.le, operator.gt, operator.ge:
    _name = f"operator.{_test.__name__}"
    kernel(_name, [NUMBER, NUMBER], bool, partial(imported("numbers.compare"), _test))
    kernel(_name, [STR, STR], bool, lambda a, b, f=_test: f(a.compare(b), 0))


def _extreme(beats: Any, best: Node, second: Node, /, *others: Node) -> Node:
    for other in second, *others:
        best = ir.choice(call(beats, other, best), other, best)
    return best


rewrite("min")(partial(_extreme, operator.lt))
rewrite("max")(partial(_extreme, operator.gt))


# Numbers

for _name in "add", "sub", "mul", "truediv", "floordiv", "mod":
    _kernel = partial(imported("numbers.arithmetic"), vars(operator)[_name])
    kernel(f"operator.{_name}", [INT, INT], float if _name == "truediv" else int, _kernel)
    kernel(f"operator.{_name}", [NUMBER, NUMBER], float, _kernel)

kernel("divmod", [INT, INT], tuple, imported("numbers.divided"))

_negatable = imported("numbers.to_negatable_int")
for _name, _sign in ("operator.neg", operator.neg), ("operator.pos", operator.pos), ("abs", abs):
    kernel(_name, [INT], int, lambda x, f=_sign: f(_negatable(x)))
    kernel(_name, [NUMBER], float, _sign)

kernel("int", [Operand((str, *NUMBERS))], int, imported("numbers.to_int"))
kernel("float", [Operand((str, *NUMBERS))], float, imported("numbers.to_float"))
kernel("round", [NUMBER], int, partial(imported("numbers.rounded"), "rint"))
kernel("math.floor", [NUMBER], int, partial(imported("numbers.rounded"), "floor"))
kernel("math.ceil", [NUMBER], int, partial(imported("numbers.rounded"), "ceil"))
kernel("math.sqrt", [NUMBER], float, imported("numbers.square_root"))
kernel("operator.pow pow", [NUMBER, NUMBER], object, imported("numbers.power"))
kernel(
    "round",
    [Operand((float,)), fixed(int, where=range(16).__contains__)],
    float,
    imported("numbers.to_places"),
)

_by_math = imported("numbers.by_math")
for _name in [
    "log",
    "log2",
    "log10",
    "log1p",
    "exp",
    "sin",
    "cos",
    "tan",
    "asin",
    "acos",
    "atan",
    "tanh",
    "erf",
    "fabs",
]:
    kernel(f"math.{_name}", [NUMBER], float, partial(_by_math, vars(math)[_name]))
for _name in "log", "pow", "atan2":
    kernel(f"math.{_name}", [NUMBER, NUMBER], float, partial(_by_math, vars(math)[_name]))
for _name in "isnan", "isinf", "isfinite":
    kernel(f"math.{_name}", [NUMBER], bool, partial(imported("numbers.classified"), _name))
kernel("math.radians", [NUMBER], float, lambda x: x * (math.pi / 180))
kernel("math.degrees", [NUMBER], float, lambda x: x * (180 / math.pi))
_POINT, _FIXED_POINT = Operand((tuple, list)), fixed(tuple, list)
for _points in [_POINT, _FIXED_POINT], [_FIXED_POINT, _POINT], [_POINT, _POINT]:
    kernel("math.dist", _points, float, imported("distances.dist"))
for _count in 2, 3:
    kernel("math.hypot", [NUMBER] * _count, float, imported("distances.hypot"))

for _name in "and_", "or_", "xor":
    kernel(f"operator.{_name}", [INT, INT], object, vars(operator)[_name])
for _name in "lshift", "rshift":
    kernel(f"operator.{_name}", [INT, INT], int, partial(imported("numbers.shifted"), _name))


def _are_edges(edges: Any) -> bool:
    """Tell whether some numbers ascend, and are all floats or small enough to be."""
    are_exact = (type(one) is float or (type(one) is int and abs(one) < 2**53) for one in edges)
    return all(are_exact) and all(map(operator.le, edges, [*edges[1:], math.inf]))


for _side in "left", "right":
    _kernel = partial(imported("numbers.bisected"), _side)
    kernel(f"bisect.bisect_{_side}", [fixed(list, tuple, where=_are_edges), NUMBER], int, _kernel)
    _kernel = partial(imported("containers.searching.bisected"), _side)
    kernel(f"bisect.bisect_{_side}", [Operand((list, tuple)), NUMBER], int, _kernel)


def number_or_none(convert: type, text: Node) -> Node:
    """Return ``int(text)`` or ``float(text)``, or ``None`` where that raises ``ValueError``."""
    return operation(["number_or_none"], _or_none, [ir.constant(convert), text], {})


def _or_none(convert: type, text: Any) -> Any:
    try:
        return convert(text)
    except ValueError:
        return None


kernel("number_or_none", [fixed(type), STR], object, imported("numbers.or_none"))
