"""What callbacks could change or have in common, for the few choices made before they run.

Every answer here errs towards "yes", which costs time and never the result. The hints that can
err the other way are used only where a miss ends in an error.
"""

from __future__ import annotations

import dis
import gc
import logging
import sys
import types
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, MappingView, Sequence
from typing import Any

from daskmr.serialize.state.fingerprints import (
    DEFINITIONS,
    fingerprint,
    is_generator,
    is_scalar,
    objects_in,
)
from daskmr.serialize.state.places import Variable
from daskmr.serialize.state.variables import Variables

#: These methods return None whatever the collection holds. From others, None is an answer.
ADDING = frozenset(
    {"add", "append", "appendleft", "extend", "extendleft", "insert", "update", "subtract"}
    | {"discard", "clear", "put", "put_nowait", "writelines", "setitem", "setattr"}
)
#: With these, code can assign a variable without naming it.
_REFLECTION = frozenset({"setattr", "delattr", "globals", "vars", "exec", "eval", "__dict__"})
_ONLY_READING = ("LOAD_", "MAKE_CELL", "STORE_FAST", "IMPORT_")
_LOADING = ("LOAD_GLOBAL", "LOAD_DEREF", "LOAD_ATTR", "LOAD_METHOD", "LOAD_FAST")
_TAKING = {"pop", "popleft", "popitem", "remove", "get_nowait", "task_done", "next", "readline"}
_CHANGING = ADDING | _TAKING | {"setdefault", "sort", "reverse", "shuffle", "heappush", "heappop"}
_STORING = ("STORE_ATTR", "STORE_SUBSCR", "STORE_SLICE", "DELETE_")
_FIXED = *DEFINITIONS, tuple, frozenset, logging.Logger, types.BuiltinFunctionType, types.MethodType


def _is_fixed(value: object) -> bool:
    """Tell whether nothing can change ``value`` itself. It may still hold something that can."""
    is_constant = isinstance(value, _FIXED) or type(value) is object or is_scalar(value)
    return is_constant or is_generator(value)


def _instructions(codes: Iterable[types.CodeType]) -> Iterator[dis.Instruction]:
    return (step for code in codes for step in dis.get_instructions(code))


def changeable_objects(variable: Variable) -> dict[int, object]:
    """Return the objects in a variable that can be changed in place, by their ids."""
    value = variable.value
    is_holder = isinstance(value, tuple | frozenset | types.BuiltinFunctionType)
    if variable.fingerprint is None or (_is_fixed(value) and not is_holder):
        return {}
    return {key: held for key, held in objects_in(value).items() if not _is_fixed(held)}


def is_assigned(variable: Variable, variables: Variables) -> bool:
    """Tell whether any instruction does more with the variable's name than read it."""
    name = variable.place[1]
    codes = (code for code in variables.codes if name in (*code.co_names, *code.co_freevars))
    uses = (step.opname for step in _instructions(codes) if step.argval == name)
    is_reflective = not _REFLECTION.isdisjoint(variables.names)
    return is_reflective or not all(use.startswith(_ONLY_READING) for use in uses)


def looks_like_a_change(variables: Variables) -> bool:
    """Tell whether the code is of the kind that changes an object. This is only a hint."""
    if not variables.codes or not _CHANGING.isdisjoint(variables.names):
        return True
    # The likes of `+=` are the only operators that are spelled with a trailing `=`.
    return any(
        step.opname.startswith(_STORING) or (step.opname == "BINARY_OP" and "=" in step.argrepr)
        for step in _instructions(variables.codes)
    )


def repeated_names(variables: Variables) -> frozenset[str]:
    """Return the names of the variables and attributes that the code loads in several places."""
    steps = _instructions(set(variables.codes))
    loads = Counter(step.argval for step in steps if step.opname.startswith(_LOADING))
    return frozenset(name for name, count in loads.items() if count > 1)


def may_change(variables: Variables) -> bool:
    """Tell whether the callbacks have any variable that they could change."""
    return any(is_assigned(each, variables) or changeable_objects(each) for each in variables.all)


def may_affect_later_tasks(variables: Variables) -> bool:
    """Tell whether the callbacks' code suggests that they change a variable. This is a hint."""
    is_any_assigned = any(is_assigned(variable, variables) for variable in variables.all)
    return is_any_assigned or (looks_like_a_change(variables) and may_change(variables))


def who_changes(name: str, callbacks: Sequence[tuple[str, Any]]) -> str:
    """Return which of the named ``callbacks`` changes a variable, as far as their code shows."""

    def likelihood(callback: tuple[str, Any]) -> int:
        reached = Variables([callback[1]], only_named=True)
        found = [variable for variable in reached.all if variable.name == name]
        if not found:
            return int(name.rpartition(".")[2] in reached.names)
        return 2 + (not ADDING.isdisjoint(reached.names)) + 2 * is_assigned(found[0], reached)

    return max(callbacks, key=likelihood)[0]


def overlapping(ours: Iterable[Variable], theirs: Iterable[Variable]) -> list[Variable]:
    """Return those of ``theirs`` that are among ``ours``, or share a changeable object with one."""
    ours = list(ours)
    places = {variable.place for variable in ours}
    objects = {key: held for variable in ours for key, held in changeable_objects(variable).items()}
    return [
        variable
        for variable in theirs
        if variable.place in places or (objects and objects.keys() & changeable_objects(variable))
    ]


def _viewed(obj: Any) -> list[object]:
    """Return what ``obj`` is a live view of, if anything. A pickled copy is a view no longer."""
    if issubclass(type(obj), types.MappingProxyType | MappingView):
        return [held for held in gc.get_referents(obj) if not isinstance(held, type)]
    if issubclass(type(obj), getattr(sys.modules.get("numpy"), "ndarray", ())):
        return [] if obj.base is None else [obj.base]
    return [obj.obj] if type(obj) is memoryview else []


def _bases_in(value: object) -> list[object]:
    """Return what the views in ``value`` are views of, however deep they lie."""
    bases: list[object] = []

    def met(obj: object) -> int:
        bases.extend(_viewed(obj))
        return 0

    fingerprint(value, met)
    return bases


def linked_by_views(variables: Sequence[Variable]) -> set[str]:
    """Return the names of the ``variables`` whose data are also reached through a view."""
    bases = [(variable.name, base) for variable in variables for base in _bases_in(variable.value)]
    names: defaultdict[int, set[str]] = defaultdict(set)
    for name, base in bases:
        names[id(base)].add(name)
    for variable in variables if bases else ():
        for key in names.keys() & objects_in(variable.value).keys():
            names[key].add(variable.name)
    return {name for linked in names.values() if len(linked) > 1 for name in linked}


def in_common(first: Any, second: Any) -> list[Variable]:
    """Return the variables of ``second`` through which either callback could affect the other."""
    ours, theirs = Variables([first], only_named=True), Variables([second], only_named=True)
    return [
        variable
        for variable in overlapping(ours.all, theirs.all)
        if changeable_objects(variable)
        or is_assigned(variable, ours)
        or is_assigned(variable, theirs)
    ]
