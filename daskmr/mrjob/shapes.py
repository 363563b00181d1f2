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
    returns = [pair for pair in pairwise(dis.get_instructions(code)) if "RETURN" in pair[1].opname]
    return not returns or not all(_returns_none(*pair) for pair in returns)


def _returns_none(before: dis.Instruction, step: dis.Instruction) -> bool:
    if step.opname == "RETURN_CONST":
        return step.argval is None
    # A jump to the return brings some other value, as in `return header or None`.
    return before.opname == "LOAD_CONST" and before.argval is None and not step.is_jump_target


def assigns_attributes(fn: Callable[..., Any]) -> bool:
    """Tell whether a method plainly sets attributes. One that does so less plainly is observed."""
    code = getattr(fn, "__code__", None)
    return code is not None and any(s.opname == "STORE_ATTR" for s in dis.get_instructions(code))


def only_passes_on(reducer: Callable[..., Any]) -> bool:
    """Tell whether a reducer is ``for value in values: yield key, value``, by whatever names."""
    is_bound = type(reducer) is MethodType
    function = reducer.__func__ if isinstance(reducer, MethodType) else reducer
    if type(function) is not FunctionType or function.__code__.co_argcount != 2 + is_bound:
        return False
    return _outline(function.__code__, is_bound) == _outline(same_pairs.__code__, 0)


def _outline(code: CodeType, skipped: int) -> list[Any]:
    """Return the instructions, with each variable as its position after the ``skipped`` ones."""
    outline, positions = [], {name: n - skipped for n, name in enumerate(code.co_varnames)}
    for step in dis.get_instructions(code):
        argument = step.argval
        if step.opcode in dis.haslocal:
            names = argument if isinstance(argument, tuple) else [argument]
            argument = [positions.get(name, name) for name in names]
        outline.append((step.opname, argument))
    return outline
