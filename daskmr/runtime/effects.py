"""Running some of the user's code in the driver for ``explain``, without leaving a trace.

Code may run only if it can do no more than compute, read files and change variables. The variables
are put back afterwards.
"""

from __future__ import annotations

import builtins
import dis
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType
from typing import Any

from daskmr.columnar.compiler import standard
from daskmr.memory.copying import copy_of
from daskmr.plan.steps import Step
from daskmr.serialize.inspection import is_users, is_users_definition
from daskmr.serialize.state.variables import ABSENT, Variables

#: Only some members of these modules are harmless. All those of the other pure modules are.
_MIXED = ("builtins", "io", "os", "sys", "urllib")
_HARMLESS_BUILTINS = ("getattr", "hasattr", "open", "super")
_WRITING_MODE = re.compile("[rbt]*[wax+][bt+]*")


def possible_effect(step: Step) -> str | None:
    """Name something by which the code of ``step`` might change more than its variables."""
    reached = Variables([step], only_named=True, shallow=True)
    used = [(variable.name, variable.value) for variable in reached.all]
    attributes = set()
    for instruction in (each for code in reached.codes for each in dis.get_instructions(code)):
        name = instruction.argval
        if instruction.opname == "IMPORT_NAME":
            package = name.partition(".")[0]
            used.append((name, sys.modules.get(package, ModuleType(package))))
        elif instruction.opname != "LOAD_GLOBAL":
            attributes |= {name} if instruction.opcode in dis.hasname else set()
        elif name not in _HARMLESS_BUILTINS:
            used.append((name, vars(builtins).get(name)))
    constants = [each for code in reached.codes for each in code.co_consts]
    texts = (each for each in (*constants, *(value for _, value in used)) if type(each) is str)
    if "open" in reached.names and any(map(_WRITING_MODE.fullmatch, texts)):
        return "open"
    return next((name for name, value in used if not _is_harmless(value, attributes)), None)


def _is_harmless(value: Any, names: set[str]) -> bool:
    """Tell whether ``value`` can do no harm in code whose attributes have these ``names``."""
    if isinstance(value, ModuleType):
        if value.__name__ not in _MIXED:
            return is_users(value) or standard.is_pure_module(value.__name__)
        members = (member for name, member in vars(value).items() if name in names)
        return all(_is_harmless(member, names) for member in members if member is not value)
    definition = value if callable(value) else type(value)
    home = str(getattr(definition, "__module__", ""))
    is_known = home.startswith("daskmr.mrjob") or is_users_definition(definition)
    is_known |= callable(value) and home not in _MIXED and standard.is_pure_module(home)
    return is_known or value is ABSENT or standard.is_data(value)


@contextmanager
def on_copies(step: Step) -> Iterator[None]:
    """Within the block, each variable that ``step`` can reach holds a copy of its value."""
    reached = Variables([step], only_named=True, shallow=True)
    values = [variable.value for variable in reached.all]
    try:
        # One copy of them all keeps what they share.
        for variable, copy in zip(reached.all, copy_of(values)):
            if variable.write and copy is not variable.value:
                variable.write(copy)
        yield
    finally:
        reached.changed()  # This lists any new variables too.
        for variable in reached.all:
            if variable.write and variable.read() is not variable.value:
                variable.write(variable.value)
