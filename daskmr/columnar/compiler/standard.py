"""Telling the standard library's own functions from what a program has put in their place.

Compiled code does what ``json.loads`` or ``sum`` ordinarily does. Comparing a function with
``json.loads`` would not prove that, since a program can assign to that name, or patch what the
function calls. So a function is recognised by what it is, and not by where it was found.
"""

from __future__ import annotations

import builtins
import json
import math
import os
import re
from operator import attrgetter
from types import BuiltinFunctionType, FunctionType, ModuleType
from typing import Any

#: The built-ins that the subset has, or that its operations are made of.
_BUILTINS = (
    *("abs", "bool", "enumerate", "float", "format", "int", "isinstance", "len", "list", "map"),
    *("max", "min", "pow", "range", "round", "str", "sum", "zip"),
)
#: The functions written in Python that the subset has, with the functions that they depend on.
#: Some of those are private. If a release of Python drops one, tests of the subset fail.
_PARTS = {
    json: ("loads", "_default_decoder.decode", "_default_decoder.raw_decode"),
    re: ("findall", "sub", "compile", "_compile"),
}
_JSON_HOOKS = attrgetter("object_hook", "object_pairs_hook", "parse_float", "parse_int")
#: The flag of a class that was made by a ``class`` statement, or at run time in some other way.
_HEAP_TYPE = 1 << 9


def standard_name(function: Any) -> str | None:
    """Return a name such as ``"math.floor"`` or ``"sum"``, if ``function`` is the original."""
    if type(function) is BuiltinFunctionType and function.__self__ is math:
        return f"math.{function.__name__}"
    if type(function) is BuiltinFunctionType and function.__self__ is builtins:
        return function.__name__
    if type(function) is type and not function.__flags__ & _HEAP_TYPE:
        return function.__name__ if function.__module__ == "builtins" else None
    for module in _PARTS:
        if _is_defined_in(module, function) and _is_unpatched(module):
            return f"{module.__name__}.{function.__code__.co_qualname}"
    return None


def replaced_builtin() -> str | None:
    """Return the name of a built-in of the subset that has been replaced for the whole process."""
    return next((name for name in _BUILTINS if standard_name(vars(builtins)[name]) != name), None)


def _is_unpatched(module: ModuleType) -> bool:
    """Tell whether the functions that the subset has of ``json`` or ``re`` work as usual."""
    try:
        parts = attrgetter(*_PARTS[module])(module)
        if module is json:
            scanner = attrgetter("_default_decoder.scan_once")(json)
            if _JSON_HOOKS(scanner) != (None, None, float, int):
                return False
    except AttributeError:
        return False
    return all(_is_defined_in(module, getattr(part, "__func__", part)) for part in parts)


def _is_defined_in(package: ModuleType, function: Any) -> bool:
    """Tell whether ``function`` has code from ``package``, and no option on by default."""
    if type(function) is not FunctionType:
        return False
    defaults = [*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]
    # ``JSONDecoder.decode`` keeps a method of a pattern among its defaults.
    is_set = (bool(one) and type(getattr(one, "__self__", 0)) is not re.Pattern for one in defaults)
    folder = os.path.dirname(function.__code__.co_filename)
    return folder == os.path.dirname(package.__file__ or "") and not any(is_set)
