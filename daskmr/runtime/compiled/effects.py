"""What some of the user's code could change, as far as its bytecode shows. In doubt, it could.

``explain`` may run code in the driver only if it can do no more than compute, read files and change
variables, which are put back afterwards. A mapper needs no copy of a pair that it only reads.
"""

from __future__ import annotations

import builtins
import datetime
import dis
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain, pairwise
from types import FunctionType, ModuleType
from typing import Any

from daskmr.columnar.compiler import standard
from daskmr.memory.copying import copy_of
from daskmr.plan.steps import Step
from daskmr.serialize.arrays import array_class
from daskmr.serialize.digests.bytecode import paths_in
from daskmr.serialize.inspection import is_users, is_users_definition
from daskmr.serialize.state.places import ABSENT
from daskmr.serialize.state.reach import looks_like_a_change
from daskmr.serialize.state.variables import Variables

#: Only some members of these modules are harmless. All those of the other pure modules are.
_MIXED = ("builtins", "io", "os", "sys", "urllib")
_HARMLESS_BUILTINS = ("getattr", "hasattr", "open", "super")
_WRITING_MODE = re.compile("[rbt]*[wax+][bt+]*")
#: The methods and attributes of plain data that leave it as it is.
_READING = frozenset(
    name
    for kind in (str, bytes, float, list, dict, set, datetime.datetime, re.Pattern, re.Match)
    for name in filter(standard.is_pure_attribute, dir(kind))
) - {"partition", "min", "max", "conjugate"}  # Those of an array can change it, or their `out`.


def only_reads(step: Step) -> bool:
    """Tell whether the code of ``step`` can neither change its arguments nor keep them."""
    reached = Variables([step], only_named=True, shallow=True)
    steps = [each for code in reached.codes for each in dis.get_instructions(code)]
    if any(each.opname.startswith(("IMPORT_", "STORE_GLOBAL")) for each in steps):
        return False
    values, names = [each.value for each in reached.all], set(_READING)
    for module in (value for value in values if isinstance(value, ModuleType)):
        names |= {name for name in reached.names if standard.is_pure(vars(module).get(name))}
    values += [vars(builtins).get(each.argval) for each in steps if each.opname == "LOAD_GLOBAL"]
    attributes = {each.argval for each in steps if each.opname in ("LOAD_ATTR", "LOAD_METHOD")}
    for before, each in pairwise(steps):
        if each.opname == "MATCH_CLASS":  # A pattern's keywords name attributes too.
            attributes.update(before.argval)
    is_changing = bool(reached.codes) and looks_like_a_change(reached)
    return not is_changing and attributes <= names and all(map(_cannot_change_others, values))


def _cannot_change_others(value: Any) -> bool:
    if type(value) is FunctionType and not standard.is_pure(value):
        # The code of the user's functions has been read. Ours, such as `emit`, change no pair.
        return is_users_definition(value) or value.__module__.startswith("daskmr.")
    if type(value) is array_class():
        return not value.dtype.hasobject
    return isinstance(value, ModuleType) or standard.is_data(value)


def possible_effect(step: Step) -> str | None:
    """Name something by which the code of ``step`` might change more than its variables."""
    reached = Variables([step], only_named=True, shallow=True)
    used = [(variable.name, variable.value) for variable in reached.all]
    attributes, imported = set(), set()
    for instruction in (each for code in reached.codes for each in dis.get_instructions(code)):
        name = instruction.argval
        if instruction.opname == "IMPORT_NAME":
            package = name.partition(".")[0]
            imported.add(name)
            used.append((name, sys.modules.get(package, ModuleType(package))))
        elif instruction.opname != "LOAD_GLOBAL":
            attributes |= {name} if instruction.opcode in dis.hasname else set()
        elif name not in _HARMLESS_BUILTINS:
            used.append((name, vars(builtins).get(name)))
    constants = [each for code in reached.codes for each in code.co_consts]
    texts = (each for each in (*constants, *(value for _, value in used)) if type(each) is str)
    if "open" in reached.names and any(map(_WRITING_MODE.fullmatch, texts)):
        return "open"
    paths = [path for code in reached.codes for _, path in paths_in(code)]

    def is_harmless(name: str, value: Any) -> bool:
        # Any attribute may be a module's if that is imported here, or is passed around.
        taken = [path[1:] for path in paths if path[0] == name]
        is_direct = taken and all(taken) and name not in imported
        return _is_harmless(value, set(chain(*taken)) if is_direct else attributes)

    return next((name for name, value in used if not is_harmless(name, value)), None)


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
