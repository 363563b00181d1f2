"""Compiling a ``mapper_final`` that is one loop over the sums that the mapper has kept.

The loop's body becomes a mapper of the dict's items. It takes the sums that a ``Backlog`` holds in
columns, so they never become Python's objects. The dict never gets them either, which is exact only
if nothing else can look at it.
"""

from __future__ import annotations

import ast
import copy
import dis
import gc
from dataclasses import replace
from types import FunctionType, MethodType, ModuleType
from typing import Any

from daskmr.columnar import Unsupported, require
from daskmr.columnar.compiler import syntax
from daskmr.columnar.compiler.callbacks import Compiled
from daskmr.columnar.compiler.evaluate import Evaluator, Outcome
from daskmr.columnar.compiler.ir import Refusal
from daskmr.columnar.compiler.source import Definition, Library
from daskmr.runtime.compiled.backlog import Backlog
from daskmr.serialize.state.variables import Variables

#: A search through more objects than this would cost more than compiling saves.
_FEW_OBJECTS, _OBJECTS_FOR_A_KEY = 10_000, 5
_MAPPER = "def mapper({}, _key_, _sum_):\n for _ in ((_key_, _sum_),): yield _key_, _sum_"


def outcome_of(final: Any, compiled: Compiled, backlog: Backlog, memory: float) -> Outcome:
    """Return all that the method ``final`` would give, or raise ``Unsupported``."""
    require(type(final) is MethodType and type(final.__func__) is FunctionType, "no plain method")
    instance, function = final.__self__, final.__func__
    try:
        name, tree = _as_mapper(compiled.library.definition(function))
        site, (keys, sums) = backlog.items_of(instance, name)
        library = _WithMapper(compiled.library, function, tree)
        mapper = MethodType(library.mapper, instance)
        routine = replace(compiled, library=library, kind=int).routine(mapper)
    except Refusal as refusal:
        raise Unsupported(str(refusal)) from None
    attributes = dict(vars(instance))
    total = attributes.pop(name)
    reached = Variables(compiled.steps, only_named=True, shallow=True)
    others = set(reached.codes) - {function.__code__, site.scope.function.__code__}
    loads = (one for code in others for one in dis.get_instructions(code) if "LOAD" in one.opname)
    most = _FEW_OBJECTS + _OBJECTS_FOR_A_KEY * len(keys)
    is_seen = (
        hasattr(instance, "__del__")
        or any(one.argval == name and "FAST" not in one.opname for one in loads)
        or any(repr(name) in ast.dump(one) for one in library.met)
        or _may_lead_to([one.value for one in reached.all], {id(total), id(instance)}, most)
        or _may_lead_to(list(attributes.values()), {id(total)}, most, instance)
    )
    require(not is_seen, "sums that other code may read")
    outcome = Evaluator(routine, memory).run(lambda: keys, sums)
    require(not len(outcome.refused) and not outcome.deferred, "a loop that needs Python")
    return outcome


def _as_mapper(final: Definition) -> tuple[str, ast.FunctionDef]:
    """Return the attribute whose items ``final`` goes through, and a mapper for one of them."""
    parameters = [one for one in ast.walk(final.args) if isinstance(one, ast.arg)]
    require(isinstance(final, ast.FunctionDef) and len(parameters) == 1, "no plain method")
    assert isinstance(final, ast.FunctionDef)
    own = parameters[0].arg
    mapper: Any = ast.parse(_MAPPER.format(own)).body[0]
    ast.increment_lineno(mapper, final.lineno - 1)
    match final.body[ast.get_docstring(final) is not None :]:
        case [ast.Expr(ast.YieldFrom(items)) | ast.Return(ast.expr() as items)]:
            pass
        case [ast.For(target, items, body, [])] if not syntax.has(body, ast.Break, ast.Return):
            mapper.body[0].target, mapper.body[0].body = target, body
        case _:
            raise Unsupported("more than a loop")
    is_kept = own not in map(syntax.bound_by, ast.walk(mapper.body[0]))
    match items:
        case ast.Call(ast.Attribute(ast.Attribute(ast.Name(owner), name), "items"), [], []):
            if owner == own and is_kept:
                return name, mapper
    raise Unsupported("a loop over something else")


class _WithMapper(Library):
    """Adds to a library the mapper that stands for ``final``, and notes the trees that are read."""

    def __init__(self, library: Library, final: FunctionType, tree: ast.FunctionDef) -> None:
        old, made = final.__code__, dict[str, Any]()
        require(not old.co_freevars, "a closure")
        exec(compile(ast.Module([tree], []), old.co_filename, "exec", dont_inherit=True), made)
        code = made[tree.name].__code__
        self.mapper = FunctionType(code, final.__globals__)
        self.met: list[Definition] = []
        self._library, self._tree = library, tree

    def definition(self, function: FunctionType) -> Definition:
        is_mapper = function is self.mapper
        self.met.append(self._tree if is_mapper else self._library.definition(function))
        return copy.deepcopy(self.met[-1])


def _may_lead_to(objects: list[Any], ids: set[int], most: int, avoided: object = None) -> bool:
    """Tell whether ``objects`` keep one with any of the ``ids``, or keep too many to search."""
    seen = {id(avoided)}
    while objects:
        if (most := most - len(objects)) < 0 or not ids.isdisjoint(map(id, objects)):
            return True
        fresh = {id(one): one for one in filter(gc.is_tracked, objects) if id(one) not in seen}
        seen.update(fresh)
        objects = []
        for one in fresh.values():
            if type(one) is FunctionType:  # Its globals would lead to everything.
                objects += one.__closure__, one.__defaults__, one.__kwdefaults__
            elif not issubclass(type(one), type | ModuleType):
                objects += gc.get_referents(one)
    return False
