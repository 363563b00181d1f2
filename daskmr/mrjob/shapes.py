"""What the bytecode of a job's method shows about the pairs that it gives."""

from __future__ import annotations

import dis
import inspect
from collections.abc import Callable
from itertools import pairwise
from types import CodeType, FunctionType, MethodType
from typing import Any

from daskmr.mrjob.step import same_pairs


def may_give_pairs(hook: Callable[..., Any]) -> bool:
    """Tell whether an ``_init`` may yield or return anything, such as a header."""
    code = getattr(hook, "__code__", None)
    if code is None or code.co_flags & inspect.CO_GENERATOR:
        return True
    results = (
        step if step.opname == "RETURN_CONST" else before
        for before, step in pairwise(dis.get_instructions(code))
        if step.opname in ("RETURN_VALUE", "RETURN_CONST")
    )
    return any("CONST" not in step.opname or step.argval is not None for step in results)


def only_passes_on(reducer: Callable[..., Any]) -> bool:
    """Tell whether a reducer is ``for value in values: yield key, value``, by whatever names."""
    is_bound = type(reducer) is MethodType
    function = reducer.__func__ if isinstance(reducer, MethodType) else reducer
    if type(function) is not FunctionType or function.__code__.co_argcount != 2 + is_bound:
        return False
    return _outline(function.__code__, is_bound) == _outline(same_pairs.__code__, 0)


def _outline(code: CodeType, skipped: int) -> list[Any]:
    """Return the instructions, with each variable as its position after the ``skipped`` ones."""
    outline = []
    for step in dis.get_instructions(code):
        argument = step.argval
        if step.opcode in dis.haslocal:
            names = argument if isinstance(argument, tuple) else [argument]
            argument = [code.co_varnames.index(name) - skipped for name in names]
        outline.append((step.opname, argument))
    return outline
