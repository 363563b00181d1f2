"""Reading a function's bytecode: what it does, whichever line it is on, and what it looks up."""

from __future__ import annotations

import dis
from collections.abc import Iterator
from itertools import takewhile
from types import CodeType
from typing import Any

from daskmr.serialize.inspection import codes_in
from daskmr.serialize.settings.environment import READERS

#: A variable, and the attributes that are at once taken from it, as in ``np.random.rand``.
Path = tuple[str, ...]

_VARIABLE_LOADS = frozenset(
    {"LOAD_GLOBAL", "LOAD_NAME", "LOAD_DEREF", "LOAD_CLASSDEREF"}
    | {"LOAD_FROM_DICT_OR_GLOBALS", "LOAD_FROM_DICT_OR_DEREF"}
)
_ATTRIBUTE_LOADS = frozenset({"LOAD_ATTR", "LOAD_METHOD"})
_FILLERS = frozenset({"EXTENDED_ARG", "NOP", "PUSH_NULL", "PRECALL"})


def _instructions(code: CodeType) -> list[dis.Instruction]:
    return [each for each in dis.get_instructions(code) if each.opname not in _FILLERS]


def without_lines(code: CodeType) -> tuple[Any, ...]:
    """Return all that ``code`` is, apart from its file and its line numbers."""
    body: object = code.co_code, code.co_consts
    if "__firstlineno__" in code.co_names:
        # From Python 3.13, the body of a class stores the number of its first line.
        steps = _instructions(code)
        kept = zip(steps, [*steps[1:], steps[-1]])
        body = [(one.opname, one.argval) for one, then in kept if then.argval != "__firstlineno__"]
    names = code.co_name, code.co_names, code.co_varnames, code.co_freevars, code.co_cellvars
    counts = code.co_argcount, code.co_posonlyargcount, code.co_kwonlyargcount
    return body, names, counts, code.co_flags, code.co_exceptiontable


def paths_in(outer: CodeType) -> Iterator[tuple[bool, Path]]:
    """Yield each use of a variable that is not local, after whether it is in a closure."""
    for steps in map(_instructions, codes_in(outer)):
        for position, step in enumerate(steps, 1):
            if step.opname in _VARIABLE_LOADS:
                rest = (steps[later] for later in range(position, len(steps)))
                attributes = takewhile(lambda each: each.opname in _ATTRIBUTE_LOADS, rest)
                yield "DEREF" in step.opname, (step.argval, *(each.argval for each in attributes))


def environment_reads(outer: CodeType) -> Iterator[dis.Instruction | None]:
    """For each read of the environment, yield what loads the name, or None if that is computed."""
    for steps in map(_instructions, codes_in(outer)):
        for position, step in enumerate(steps):
            is_load = step.opname in _VARIABLE_LOADS | _ATTRIBUTE_LOADS | {"IMPORT_FROM"}
            if is_load and step.argval in READERS:
                yield _name_read(steps[:position], steps[position + 1 : position + 5])


def _name_read(
    before: list[dis.Instruction], after: list[dis.Instruction]
) -> dis.Instruction | None:
    if after[0].opname == "CONTAINS_OP":
        # It is `"NAME" in os.environ`, unless something chose between two names.
        found = before[-2:]
        is_plain = len(found) == 2 and found[1].argval == "os" and not found[1].is_jump_target
        return found[0] if is_plain else None
    if after[0].opname in _ATTRIBUTE_LOADS and after[0].argval == "get":
        after = after[1:]
    match after:
        case [name, use, *_] if use.opname in ("BINARY_SUBSCR", "CALL") or use.argrepr == "[]":
            return name
        case [name, default, *rest] if default.opname in ("LOAD_CONST", "LOAD_SMALL_INT"):
            return name if rest and rest[0].opname == "CALL" else None
    return None
