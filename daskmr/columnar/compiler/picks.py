"""Letting a reducer change a dict that it has picked out of its values, as graph jobs do::

    for kind, body in messages:
        if kind == "state":
            state = body
        else:
            heard.append(body)
    state["waiting"] -= len(heard)

The variable becomes the dict's owner just before the change. The syntax shows that the dict is no
captured object. Whether another variable leads to it depends on the data, so that is checked as the
routine runs: a record falls back if one that is read later holds a dict with the same keys.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator
from typing import Any

from daskmr.columnar.compiler import ir, syntax, variables
from daskmr.columnar.compiler.items import ATOMS, Group, Items, after
from daskmr.columnar.compiler.operations.registry import operation
from daskmr.columnar.compiler.purity import is_new
from daskmr.columnar.compiler.scope import Scope, is_namespace
from daskmr.columnar.compiler.sharing import PICKED
from daskmr.columnar.compiler.source import Library

#: The functions whose results are made only of their arguments' parts, if they have no default.
_PASSING_ON = "next", "iter", "list", "sorted", "reversed", "min", "max", "dict", "enumerate"


class Picks(Items):
    """The part of the translator that makes a variable the owner of a part of a group."""

    def visit(self, node: ast.stmt | ast.expr, scope: Scope) -> None:
        super().visit(node, scope)
        group = self.group
        if not group or scope is not group.scope or not group.own or not scope.changed:
            return
        if isinstance(node, ast.stmt) and not isinstance(node, ast.If):
            for name in sorted(_changed_dicts(node, scope) - scope.owned.keys()):
                self._take_over(group, name, node)

    def _take_over(self, group: Group, name: str, statement: ast.stmt) -> None:
        """Make ``name`` the owner of the dict that ``statement`` changes, if that can be exact."""
        scope, rest = group.scope, after(statement, group.scope.body)
        origins = _Origins(group, rest, self.library)
        picked = scope.variables.get(name, ir.UNSET)
        if not rest or scope.has_closures or self.deferring.has_any:
            return
        if picked.op == "constant" or not ir.is_value(picked) or not origins.is_own(name):
            return
        # A later loop may use a name again. To read it before then is refused.
        loops = (one for one in syntax.own_nodes(rest) if isinstance(one, ast.For))
        reused = syntax.assigned(one.target for one in loops) - {name}
        read = set[str]().union(*map(syntax.free_names, rest)) - reused - {name}
        others = _possible_holders(read, scope)
        if read & origins.holders or not all(map(ir.is_value, others)):
            return
        own = ir.guard(picked, (dict,).__contains__, PICKED)
        own.kind, own.place = dict, scope.place(statement)
        for other in others or [ir.NONE]:  # Even with no other, the dict may lead to itself.
            self.check(own, operation(["apart"], _are_apart, [other, own], {}))
        scope.variables.update(dict.fromkeys(reused & scope.variables.keys(), ir.UNKNOWN))
        scope.variables[name], scope.owned[name] = own, dict


def _possible_holders(names: set[str], scope: Scope) -> list[ir.Node]:
    """Return what these variables have, but for any that cannot lead to a dict of the group's."""
    return [
        variables.unguarded(node.args[0] if node.op == "built" else node)
        for name, node in scope.variables.items()
        if name in names and node not in (ir.UNSET, ir.UNKNOWN)
        if node.op != "key" and node.kind not in ATOMS and not is_namespace(node)
    ]


def _changed_dicts(statement: ast.stmt, scope: Scope) -> set[str]:
    """Return the variables in which ``statement`` sets or deletes a field, and does not assign."""
    found = set()
    for part in ast.walk(statement):
        match part:
            case ast.Subscript(ast.Name(name), key, ast.Store() | ast.Del()) | ast.Call(
                ast.Attribute(ast.Name(name), "pop"), [key, *_]
            ):
                known = (
                    ir.constant(key.value) if isinstance(key, ast.Constant) else scope.resolve(key)
                )
                found.update([name] if known and known.kind is str else [])
            case ast.Call(ast.Attribute(ast.Name(name), "update"), [] | [ast.Dict()]):
                found.add(name)
    return found - syntax.assigned([statement])


class _Origins:
    """Finds whether a variable has only objects that the call was given, or has made."""

    def __init__(self, group: Group, rest: list[ast.stmt], library: Library) -> None:
        self._group, self._scope, self._library = group, group.scope, library
        later = {part for statement in rest for part in ast.walk(statement)}
        #: The parts of the function that may have run before ``rest``.
        self._parts = [p for one in group.scope.body for p in ast.walk(one) if p not in later]
        #: The variables out of which those objects are taken. ``is_own`` adds those that it meets.
        self.holders: set[str] = set()

    def is_own(self, name: str) -> bool:
        """Tell whether no object that a variable has had is captured. Its items may be."""

        def gives_own(node: ast.expr) -> bool:
            if isinstance(node, ast.BoolOp):
                return all(map(gives_own, node.values))
            is_same = isinstance(node, ast.Name) and node.id == name
            return is_same or is_new(node, self._scope, self._library) or self._all(node)

        return name not in self._group.others and all(
            one and (gives_own(one) if is_whole else self._all(one))
            for one, is_whole in self._sources(name)
        )

    def _all(self, *nodes: ast.expr) -> bool:
        return all(map(self._is_all_own, nodes))

    def _is_all_own(self, node: ast.expr) -> bool:
        """Tell whether neither an expression's object nor anything in it is captured."""
        match node:
            case ast.Constant():
                return True
            case ast.Name(id=name):
                return name in self.holders or self._holds_only_own(name)
            case ast.Subscript(value=one) | ast.ListComp(elt=one) | ast.GeneratorExp(elt=one):
                return self._all(one)
            case ast.Tuple(elts=items) | ast.List(elts=items) | ast.Dict(values=items):
                return self._all(*items)
            case ast.IfExp():
                return self._all(node.body, node.orelse)
            case ast.Call(args=args) if self._group.calls(node, *_PASSING_ON):
                named = node.keywords if self._group.calls(node, "dict") else ()
                return self._all(*args, *(one.value for one in named))
            case ast.Call(keywords=[]):
                return self._group.calls(node, "json.loads")
        return False

    def _holds_only_own(self, name: str) -> bool:
        """Do ``_is_all_own`` for all that a variable is given, and all that is put in that."""
        self.holders.add(name)
        is_free = any(name in syntax.free_names(one) for one in self._scope.body)
        if name in self._group.others or (is_free and not self._scope.has_variable(name)):
            return False
        changes = (one for one in syntax.mutations(self._scope.body) if one.node in self._parts)
        stored = [one.stored for one in changes if syntax.name_of(one.root) == name]
        return all(one is not None and self._all(*one) for one in stored) and all(
            source and self._all(source) for source, _ in self._sources(name)
        )

    def _sources(self, name: str) -> Iterator[tuple[ast.expr | None, bool]]:
        """Give the source of each value of a variable, if known, and whether it is all of that."""
        found: dict[ast.AST, tuple[ast.expr | None, bool]] = {}
        for part in self._parts:
            match part:
                case (
                    ast.Assign(targets=[target], value=source)
                    | ast.AnnAssign(target=target, value=ast.expr() as source)
                ):
                    found |= {one: (source, one is target) for one in syntax.names([target])}
                case ast.For(target, source) | ast.comprehension(target, source):
                    found |= dict.fromkeys(syntax.names([target]), (source, False))
        targets = (one for one in self._parts if syntax.bound_by(one) == name)
        return (found.get(one, (None, False)) for one in targets)


def _are_apart(other: Any, picked: dict[Any, Any]) -> bool:
    """Do what the kernel ``apart`` does: raise if ``other`` may be ``picked``, or hold it.

    Unlike a dict in columns, one that Python has changed may also hold itself.
    """
    if _may_hold([other, *picked.items()], picked):
        raise ValueError
    return True


def _may_hold(value: Any, picked: dict[Any, Any]) -> bool:
    if isinstance(value, dict) and value.keys() != picked.keys():
        return _may_hold(list(value.items()), picked)
    if type(value) in (list, tuple, set, frozenset):
        return any(_may_hold(item, picked) for item in value)
    return type(value) not in (*ATOMS, ir.Unset)
