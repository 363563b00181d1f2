"""Making sure that ``except`` clauses, which only Python runs, change nothing that is compiled.

A record that would reach such a clause goes through the real function. But compiled code reads each
captured object only once, and would miss a change to it. So a clause may do anything pure, may
count and report, and may change captured objects that the compiled code does not read.
"""

from __future__ import annotations

import ast
import gc
import logging
import sys
from collections import deque
from collections.abc import Collection, Iterable, MappingView, Sequence
from functools import partial
from types import BuiltinMethodType, FunctionType, MappingProxyType, MethodType, MethodWrapperType
from typing import Any

from daskmr.columnar.compiler import ir, standard, syntax, variables
from daskmr.columnar.compiler.purity import Proof
from daskmr.columnar.compiler.scope import Scope, is_namespace
from daskmr.columnar.compiler.source import Library
from daskmr.core import context

#: The containers, and the other objects through which one can be read, such as ``counts.get``.
_HOLDERS = (
    *(list, tuple, set, dict, deque),
    *(MappingView, MappingProxyType, BuiltinMethodType, MethodWrapperType),
    *(FunctionType, MethodType, partial),
)
_LOGGING = frozenset({"debug", "info", "warning", "warn", "error", "exception", "critical", "log"})


def only_reports(node: ast.Call, scope: Scope) -> bool:
    """Tell whether a call only prints or logs."""
    callee, name = scope.resolve(node.func), syntax.name_of(node.func)
    function = callee.params[0] if callee else None
    if function is print or standard.full_name(function) in _REPORTS:
        return True
    if standard.full_name(getattr(function, "__func__", None)).endswith("MRJob.set_status"):
        return True
    if not isinstance(node.func, ast.Attribute):
        return False
    if isinstance(maker := node.func.value, ast.Call):
        found = scope.resolve(maker.func)
        return name in _LOGGING and found is not None and found.params[0] is logging.getLogger
    owner = found.params[0] if (found := scope.resolve(node.func.value)) else None
    if name in _LOGGING:
        return owner is logging or type(owner) in (logging.Logger, logging.RootLogger)
    return name in ("write", "flush") and (owner is sys.stderr or owner is sys.stdout)


_REPORTS = ("warnings.warn", "traceback.print_exc", "traceback.format_exc")


class Handlers(Proof):
    """Checks the clauses as they are met, and at the end what they change."""

    def __init__(self, library: Library) -> None:
        super().__init__(library)
        self._emit: object = None
        self._read_names: set[str] = set()
        #: The captured objects that compiled code reads, or calls.
        self.read_objects: list[Any] = []
        self._changes: dict[ast.expr, Scope] = {}
        #: The captured names and attributes that the clauses read or change.
        self.used_names: set[str] = set()
        #: The objects behind those names.
        self.used_objects: list[Any] = []
        self.on_read = self._note_use

    def _note_use(self, node: ast.expr, value: Any) -> None:
        self.used_names.add(syntax.name_of(node))
        self.used_objects.append(value)

    def note_read(self, node: ast.expr, value: Any) -> None:
        """Note a captured name or attribute that compiled code reads."""
        self._read_names.add(syntax.name_of(node))
        self.read_objects.append(value)

    def check(self, clauses: Sequence[ast.AST], scope: Scope, emit: object) -> None:
        """Raise a ``Refusal`` if ``clauses`` could do what cannot be foreseen."""
        self._emit = emit
        # The real function has its own variables, but they may refer to captured objects.
        sources = syntax.sources([scope.tree])
        are_own = {
            name: all(one and syntax.is_fresh(one, scope.is_standard) for one in given)
            for name, given in sources.items()
        }
        self.code(clauses, scope, {name: int(is_own) for name, is_own in are_own.items()})

    def refuse_changes(self) -> None:
        """Raise a ``Refusal`` if a clause changes something that compiled code has read."""
        for root, scope in self._changes.items():
            if self.is_read(root, scope):
                raise scope.refuse(root, f"an except clause changes `{ast.unparse(root)}`")

    def is_read(self, root: ast.expr, scope: Scope) -> bool:
        """Tell whether compiled code reads a name or an attribute, or any part of its object."""
        if syntax.name_of(root) in self._read_names:
            return True
        own = within([(scope.resolve(root) or ir.NONE).params[0]])
        return bool(own) and overlap(own, within(self.read_objects))

    def excuses(self, node: ast.AST, scope: Scope) -> bool:
        root = _changed_by(node)
        if isinstance(root, ast.Name):
            is_captured = not scope.has_variable(root.id) and bool(scope.resolve(root))
        else:
            owner = scope.resolve(root.value) if isinstance(root, ast.Attribute) else None
            is_captured = owner is not None and is_namespace(owner)
        if not root or not is_captured:
            return False
        found = scope.resolve(root)
        if found and not standard.is_pure(found.kind):  # Its methods are the user's.
            return False
        self._changes[root] = scope
        self._note_use(root, (found or ir.NONE).params[0])
        return True

    def children(
        self, node: ast.AST, scope: Scope, assigned: Collection[str], allowed: Collection[ast.AST]
    ) -> Iterable[ast.AST]:
        if isinstance(node, ast.ExceptHandler):
            return node.body
        if isinstance(node, ast.Call):
            function = found.params[0] if (found := scope.resolve(node.func)) else None
            name = standard.full_name(getattr(function, "__func__", None))
            counts = function is context.count or name.endswith("MRJob.increment_counter")
            emits = function is not None and function is self._emit
            if counts or emits or only_reports(node, scope) or self.excuses(node, scope):
                return [*node.args, *(one.value for one in node.keywords if one.arg != "file")]
        elif isinstance(node, ast.Assign | ast.AugAssign) and self.excuses(node, scope):
            target = node.target if isinstance(node, ast.AugAssign) else node.targets[0]
            return [node.value, *([target.slice] if isinstance(target, ast.Subscript) else [])]
        elif isinstance(node, ast.Name) and scope.has_variable(node.id) and not scope.resolve(node):
            return ()
        elif isinstance(node, ast.Attribute) and node.attr == "__name__":
            return [node.value]
        return super().children(node, scope, assigned, allowed)


def within(objects: list[Any]) -> dict[int, Any]:
    """Return ``objects`` and all the containers that they lead to, by their ids."""
    found: dict[int, Any] = {}
    while objects:
        kinds = {kind for kind in set(map(type, objects)) if issubclass(kind, _HOLDERS)}
        new = {id(one): one for one in objects if type(one) in kinds and id(one) not in found}
        found |= new
        # The other captured objects of a function are noted as its code reads them.
        functions = [new.pop(mark) for mark in list(new) if type(new[mark]) is FunctionType]
        objects = [part for one in functions for part in (one.__defaults__, one.__kwdefaults__)]
        objects += gc.get_referents(*new.values())
    return found


def overlap(first: dict[int, Any], second: dict[int, Any]) -> bool:
    """Tell whether two results of ``within`` have an object in common that can change."""
    return not all(variables.is_immutable(type(first[one])) for one in first.keys() & second.keys())


def _changed_by(node: ast.AST) -> ast.expr | None:
    """Return the name or attribute that ``node`` assigns, or whose object it changes."""
    match node:
        case ast.Call(func=ast.Attribute(value=owner, attr=method)) if method in standard.MUTATORS:
            return owner
        case ast.AugAssign(target=target) | ast.Assign(targets=[target]):
            return target.value if isinstance(target, ast.Subscript) else target
    return None
