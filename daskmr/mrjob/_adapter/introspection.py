"""What the planner can tell about a job's code without running it.

Where an answer is uncertain, it is the one that leads to the slower plan, which is always right.
"""

from __future__ import annotations

import dis
import inspect
import os
import sys
from collections.abc import Callable, Iterable
from functools import cached_property
from itertools import pairwise
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from daskmr.mrjob.compat import jobconf_from_env
from daskmr.mrjob.protocol import PickleProtocol, PickleValueProtocol
from daskmr.mrjob.step import same_pairs
from daskmr.runtime.calls import only_yields_pairs
from daskmr.serialize import is_users
from daskmr.serialize.state.variables import Variables

#: Code that has none of these names in it does not read a Hadoop setting.
_READING_SETTINGS = ("jobconf_from_env", "environ", "environb", "getenv", "getattr")
#: The ways to set an attribute, other than by assigning it.
_SETTING = ("setattr", "__setattr__", "__dict__", "vars")
_PICKLING_LIBRARIES = frozenset({"_pickle", "dill", "joblib", "pickle", "shelve"})


def _code_of(fn: Any) -> CodeType | None:
    """Return the code that a call of ``fn`` runs. A proxy may show code that it does not run."""
    function = fn.__func__ if type(fn) is MethodType else fn
    return function.__code__ if type(function) is FunctionType else None


def may_give_pairs(hook: Callable[..., Any]) -> bool:
    """Tell whether an ``_init`` or a ``_final`` may yield or return anything, such as a header."""
    code = _code_of(hook)
    if code is None or code.co_flags & inspect.CO_GENERATOR:
        return True
    returns = [pair for pair in pairwise(dis.get_instructions(code)) if "RETURN" in pair[1].opname]
    return not returns or not all(_returns_none(*pair) for pair in returns)


def _returns_none(before: dis.Instruction, last: dis.Instruction) -> bool:
    """Recognise the two forms of ``return None``. Any other instructions give False."""
    if last.opname == "RETURN_CONST":
        return last.argval is None
    # A jump to the return brings some other value, as in `return header or None`.
    loads_none = before.opname == "LOAD_CONST" and before.argval is None
    return last.opname == "RETURN_VALUE" and loads_none and not last.is_jump_target


def assigns_attributes(fn: Callable[..., Any]) -> bool:
    """Tell whether a method visibly sets attributes. A task catches those that this misses."""
    code = _code_of(fn)
    return code is not None and any(s.opname == "STORE_ATTR" for s in dis.get_instructions(code))


def may_keep_state(fn: Callable[..., Any]) -> bool:
    """Tell whether a method, or anything that it calls, might leave something on its instance."""
    if (code := _code_of(fn)) is None or set(code.co_freevars) - {"__class__"}:
        return True
    reached = Variables([fn], only_named=True, shallow=True)
    steps = (step for code in reached.codes for step in dis.get_instructions(code))
    owner = type(getattr(fn, "__self__", None))
    return (
        not reached.names.isdisjoint(_SETTING)
        or any(step.opname == "STORE_ATTR" for step in steps)
        or any(isinstance(getattr(owner, name, None), cached_property) for name in reached.names)
    )


def yields_one_value(fn: Callable[..., Any]) -> bool:
    """Tell whether every ``yield`` of a method has the same literal as its value."""
    code = _code_of(fn)
    if code is None or not only_yields_pairs(fn):
        return False
    steps, values = list(dis.get_instructions(code)), set()
    for value, pair, last in zip(steps, steps[1:], steps[2:]):
        if last.opname == "YIELD_VALUE":
            is_literal = value.opname in ("LOAD_CONST", "LOAD_SMALL_INT")
            if not is_literal or pair.opname != "BUILD_TUPLE" or pair.is_jump_target:
                return False
            values.add(repr(value.argval))
    return len(values) == 1


def is_identity_reducer(reducer: Callable[..., Any]) -> bool:
    """Tell whether a reducer is ``for value in values: yield key, value``, by whatever names."""
    return _is_like(reducer, same_pairs)


def is_sum_reducer(reducer: Callable[..., Any]) -> bool:
    """Tell whether a reducer is ``yield key, sum(values)``, by whatever names."""

    def summed(key: Any, values: Any) -> Iterable[Any]:
        yield key, sum(values)

    return _is_like(reducer, summed)


def _is_like(reducer: Callable[..., Any], model: Callable[..., Any]) -> bool:
    """Compare a reducer with ``model`` as this Python compiles it. No instruction need be known."""
    code, is_bound = _code_of(reducer), type(reducer) is MethodType
    if code is None or code.co_argcount != 2 + is_bound:
        return False
    return _outline(code, is_bound) == _outline(model.__code__, 0)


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


def may_read_jobconf(functions: Iterable[Any]) -> bool:
    """Tell whether ``functions``, or any that they call, might look up a Hadoop setting."""
    reached = Variables(list(functions), only_named=True, shallow=True)
    readers = {id(jobconf_from_env), id(os.environ), id(os.getenv)}
    return not reached.names.isdisjoint(_READING_SETTINGS) or any(
        id(variable.value) in readers for variable in reached.all
    )


def classes_to_pickle(job: type, protocols: Iterable[Any]) -> tuple[type, ...]:
    """Return the user's classes around ``job``, if its file or one of its ``protocols`` pickles."""
    homes = {base.__module__ for base in job.__mro__ if _is_users_class(base)}
    found = [value for home in sorted(homes) for value in vars(sys.modules[home]).values()]
    found += [value for module in filter(is_users, found) for value in vars(module).values()]
    modules = [value.__name__ for value in found if isinstance(value, ModuleType)]
    modules += [str(getattr(value, "__module__", "")) for value in found if callable(value)]
    pickles = any(isinstance(item, PickleProtocol | PickleValueProtocol) for item in protocols)
    if not pickles and _PICKLING_LIBRARIES.isdisjoint(name.partition(".")[0] for name in modules):
        return ()
    return tuple(item for item in found if isinstance(item, type) and _is_users_class(item))


def _is_users_class(cls: type) -> bool:
    return cls.__module__ == "__main__" or is_users(sys.modules.get(cls.__module__))
