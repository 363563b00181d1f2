"""Proving that some of the user's code is pure, so that Python may run it for compiled code.

Every value in a column is data. So code is pure if all that it captures is data or a pure function,
and if it changes only objects that it has made itself.
"""

from __future__ import annotations

import ast
import sys
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from decimal import Decimal
from functools import partial
from inspect import isgeneratorfunction
from types import FunctionType, MethodType
from typing import Any

from daskmr.columnar.compiler import ir, records, standard, syntax
from daskmr.columnar.compiler.operations.registry import is_lazy
from daskmr.columnar.compiler.scope import Scope, is_namespace
from daskmr.columnar.compiler.source import Library

_IMPURE = (
    *(ast.Global, ast.Nonlocal, ast.With, ast.ClassDef),
    *(ast.AsyncFunctionDef, ast.AsyncFor, ast.AsyncWith, ast.Await),
)


def is_users(function: Any) -> bool:
    """Tell whether ``function`` is written in Python, and is not one of Python's own."""
    if type(function) is partial:
        return is_users(function.func)
    function = function.__func__ if type(function) is MethodType else function
    if type(standard.uncached(function)) is not FunctionType or standard.is_pure(function):
        return False
    return standard.full_name(function).partition(".")[0] not in sys.stdlib_module_names


class Proof:
    """Raises a ``Refusal`` at the first line that may be impure."""

    def __init__(self, library: Library) -> None:
        self._library = library
        #: How many loops, recursions and powers have been met. Such code may never end, so it
        #: must be given only what Python would give it.
        self.loops = 0
        #: Whether any code that has been met changes an object of its own.
        self.has_changes = False
        #: Whether any may keep an iterator or a ``defaultdict``, which change when they are read.
        self.has_unstable = False
        #: The functions that are proven or in hand, and whether each has any of those.
        self._proven: dict[tuple[int, int], bool] = {}
        #: Is told of each name and attribute that is read from outside a function.
        self.on_read: Callable[[ast.expr, Any], None] = lambda node, value: None

    def function(self, callee: Any) -> None:
        """Prove that a function of the user's is pure when it is given data."""
        owner = None
        if type(callee) is partial:
            if not standard.is_data([callee.args, callee.keywords]):
                raise ir.Outside
            return self.function(callee.func)
        if type(callee) is MethodType:
            owner, callee = callee.__self__, callee.__func__
        callee = standard.uncached(callee)
        if (mark := (id(callee), id(owner))) in self._proven:
            self.loops += self._proven[mark]
            return None
        scope = _scope_of(callee, owner, self._library)
        if not standard.is_data([callee.__defaults__, callee.__kwdefaults__]):
            raise scope.refuse(scope.tree, "a default argument is not plain data")
        self._proven[mark], loops = True, self.loops
        self.has_unstable |= scope.is_generator
        try:
            self.code(scope.body, scope, dict.fromkeys(scope.variables, 0))
        except BaseException:
            self._proven.clear()  # Those that call this one back were taken on trust.
            raise
        self._proven[mark] = self.loops > loops
        return None

    def record(self, kind: type) -> None:
        """Prove that the instances of a named tuple or a dataclass are data, with pure methods."""
        for method in records.methods_of(kind):
            self.function(method)
            # The syntax cannot tell a call of it from one of the standard method of that name.
            is_called = type(records.inherited(kind, method.__name__)) is not property
            if is_called and syntax.is_understood(method.__name__):
                called = _scope_of(method, None, self._library)
                is_maker = syntax.is_maker(method.__name__)
                if _keeps_an_argument(called) or (is_maker and not _returns_new(called)):
                    raise ir.Outside

    def code(self, nodes: Sequence[ast.AST], scope: Scope, owned: dict[str, int]) -> None:
        """Prove ``nodes`` pure. ``owned`` has the depth to which they may change each input."""
        sources = syntax.sources(nodes)
        allowed: set[ast.AST] = set()
        changes = [one for one in syntax.mutations(nodes) if not self.excuses(one.node, scope)]
        self.has_changes |= bool(changes)
        self.has_unstable = self.has_unstable or _may_keep_unstable(nodes, scope)
        parts = (part for node in nodes for part in ast.walk(node))
        shared = {one.value for one in parts if isinstance(one, ast.Assign) and one.targets[1:]}
        for change in changes:
            alike = [
                one for one in changes if syntax.name_of(one.root) == syntax.name_of(change.root)
            ]
            if not _may_change(change, alike, scope, sources, owned, shared):
                raise scope.refuse(change.node, f"it may change `{ast.unparse(change.root)}`")
            allowed.add(getattr(change.node, "func", change.node))
        if changes and syntax.has(nodes, ast.Yield, ast.YieldFrom):
            _refuse_kept_views(nodes, scope)
        pending = list(nodes)
        while pending:
            pending += self.children(pending.pop(), scope, sources.keys(), allowed)

    def excuses(self, node: ast.AST, scope: Scope) -> bool:
        """Tell whether ``node`` may do what it does, even if that is impure."""
        return False

    def children(
        self, node: ast.AST, scope: Scope, assigned: Collection[str], allowed: Collection[ast.AST]
    ) -> Iterable[ast.AST]:
        """Check ``node``, and return those of its parts that have yet to be checked."""
        match node:
            case ast.Name() | ast.Attribute() if isinstance(node.ctx, ast.Load):
                roots = {name.id for name in syntax.names([node])}
                is_fixed = isinstance(node, ast.Name) or roots.isdisjoint(assigned)
                if is_fixed and (found := scope.resolve(node)):
                    self._captured(node, found.params[0], scope, node in allowed)
                    return ()
                if isinstance(node, ast.Name):
                    if node.id not in assigned:
                        scope.lookup(node)
                    return ()
                owner = scope.resolve(node.value)
                is_safe = node in allowed or standard.is_pure_attribute(node.attr)
                if not is_safe or (owner and is_namespace(owner)):
                    raise scope.refuse(node)
            case ast.Call(func=callee, args=args) if found := scope.resolve(callee):
                if needed := standard.NEEDS_ARGUMENTS.get(standard.full_name(found.params[0])):
                    if len(args) < needed:
                        raise scope.refuse(node)
                    return args
            case ast.Compare():
                pairs = zip(node.ops, node.comparators)
                if not all(
                    is_singleton(b, scope) for op, b in pairs if type(op) in (ast.Is, ast.IsNot)
                ):
                    raise scope.refuse(node)
            case ast.Try() | ast.TryStar() if _swallows_everything(node):
                raise scope.refuse(node, "it would catch the interrupt that ends a slow call")
            case ast.While() | ast.For() | ast.FunctionDef():  # An inner one may call itself.
                self.loops += 1
            case ast.BinOp(right=size) | ast.AugAssign(value=size):
                is_power = isinstance(node.op, ast.Pow | ast.LShift)
                self.loops += is_power and not isinstance(size, ast.Constant)
            case ast.AnnAssign():
                return filter(None, [node.target, node.value])
            case ast.arg():
                return ()
            case ast.Attribute() | ast.Import() | ast.ImportFrom():
                raise scope.refuse(node)
            case ast.stmt() | ast.expr() if isinstance(node, _IMPURE):
                raise scope.refuse(node)
        return ast.iter_child_nodes(node)

    def _captured(self, node: ast.expr, value: Any, scope: Scope, may_mutate: bool) -> None:
        self.on_read(node, value)
        self.loops += standard.full_name(value) in standard.GROWING
        module, _, name = standard.full_name(value).rpartition(".")
        if may_mutate and module in ("heapq", "bisect") and name.startswith(("heap", "insort")):
            return
        if is_users(value) or (records.is_record(value) and not standard.is_pure(value)):
            try:
                (self.function if is_users(value) else self.record)(value)
            except ir.Outside:
                raise scope.refuse(node) from None
        elif not standard.is_data(value) and not standard.is_pure(value):
            is_own = isinstance(node, ast.Name) and node.id in scope.owned
            is_error = isinstance(value, type) and issubclass(value, BaseException)
            if not is_own and not (is_error and "__init__" not in vars(value)):
                raise scope.refuse(node, f"`{ast.unparse(node)}` is not plain data, or is not pure")


def _swallows_everything(statement: ast.Try | ast.TryStar) -> bool:
    """Tell whether a ``try`` has a bare ``except``, or a ``finally`` that jumps."""
    is_bare = any(handler.type is None for handler in statement.handlers)
    return is_bare or syntax.jumps(statement.finalbody, ast.Return, ast.Break, ast.Continue)


def _refuse_kept_views(nodes: Sequence[ast.AST], scope: Scope) -> None:
    """Refuse a ``values()`` that may be yielded. It has a hash, and so seems unable to change."""
    for node in syntax.own_nodes(nodes):
        match node:
            case ast.Call(func=ast.Attribute(attr="values")) if node not in scope.borrowed:
                raise scope.refuse(node)


def _may_keep_unstable(nodes: Sequence[ast.AST], scope: Scope) -> bool:
    """Tell whether ``nodes`` may make an iterator or a ``defaultdict``, and keep it."""
    parts = {part for node in nodes for part in ast.walk(node)}
    callees = {one.func for one in parts & scope.borrowed if isinstance(one, ast.Call)}
    for part in parts - callees:
        match part:
            case ast.GeneratorExp() if part not in scope.borrowed:
                return True
            case ast.FunctionDef() if syntax.has(part.body, ast.Yield, ast.YieldFrom):
                return True
            case ast.Attribute(attr=name) | ast.Name(id=name) if (
                name in standard.LAZY_METHODS or name in standard.OTHER_LAZY
            ):
                return True
            case ast.Name() | ast.Attribute() if found := scope.resolve(part):
                if found.params[0] is defaultdict or is_lazy(found.params[0]):
                    return True
    return False


def _keeps_an_argument(method: Scope) -> bool:
    """Tell whether a method may keep a list, a set or a dict that it is given."""
    parts = (part for statement in method.body for part in ast.walk(statement))
    operators = (one for one in parts if isinstance(one, ast.BinOp | ast.Attribute))
    read = method.borrowed | {part for one in operators for part in ast.iter_child_nodes(one)}
    given = list(method.variables)[1:]
    return any(one.id in given and one not in read for one in syntax.names(method.body))


def _scope_of(function: FunctionType, owner: Any, library: Library) -> Scope:
    """Return the scope of a function whose arguments are unknown, but for a method's ``owner``."""
    scope = Scope(function, library.definition(function), {})
    parameters = [one.arg for one in (*scope.tree.args.posonlyargs, *scope.tree.args.args)]
    shared = [one.arg for one in ast.walk(scope.tree.args) if isinstance(one, ast.arg)]
    scope.variables = dict.fromkeys(shared, ir.Node("value", object))
    if owner is not None:
        if not parameters or parameters[0] in syntax.assigned(scope.body):
            raise scope.refuse(scope.tree)
        scope.variables[parameters[0]] = ir.constant(owner)
    return scope


def is_new(node: ast.expr, scope: Scope, library: Library) -> bool:
    """Do ``syntax.is_fresh``, and also for a call of a pure function of the user's."""
    found = scope.resolve(node.func) if isinstance(node, ast.Call) else None
    if not found or not is_users(callee := found.params[0]):
        return syntax.is_fresh(node, scope.is_standard)
    is_method = type(callee) is MethodType
    function, owner = (callee.__func__, callee.__self__) if is_method else (callee, None)
    if type(function) is not FunctionType or isgeneratorfunction(function):
        return False
    return _returns_new(_scope_of(function, owner, library))


def _returns_new(called: Scope) -> bool:
    """Tell whether nothing else refers to any object that a function returns."""
    returns = (one for one in syntax.own_nodes(called.body) if isinstance(one, ast.Return))
    results = [one.value for one in returns if one.value]
    return all(
        _is_only_returned(one.id, results, called)
        if isinstance(one, ast.Name)
        else syntax.is_fresh(one, called.is_standard)
        for one in results
    )


def _is_only_returned(name: str, results: list[ast.expr], scope: Scope) -> bool:
    """Tell whether a variable has new objects, to which only the ``results`` keep a reference."""
    parts = [part for statement in scope.body for part in ast.walk(statement)]
    lasting = [one for one in parts if type(one) in (ast.Lambda, ast.FunctionDef, ast.GeneratorExp)]
    alone = {one.targets[0] for one in parts if isinstance(one, ast.Assign) and not one.targets[1:]}
    alone |= {one.target for one in parts if isinstance(one, ast.AnnAssign)}
    uses = {one for one in syntax.names(scope.body) if one.id == name}
    return (
        name not in scope.variables
        and uses <= {*alone, *results, *scope.borrowed} - set(syntax.names(lasting))
        and all(
            one and syntax.is_fresh(one, scope.is_standard)
            for one in syntax.sources(scope.body).get(name, [None])
        )
    )


def makes_data(kind: type) -> bool:
    """Tell whether compiled code may be given instances of this class, which it has not made."""
    if kind is not Decimal and not records.is_record(kind):
        return False  # A set or any other object has a column only in order to travel.
    proof = Proof(Library())
    try:
        with ir.refusing_on_error():
            if not standard.is_pure(kind):
                proof.record(kind)
    except ir.Refusal:
        return False
    return not proof.has_unstable


def is_singleton(node: ast.expr, scope: Scope) -> bool:
    """Tell whether ``node`` is an object whose identity a column keeps."""
    found = ir.constant(node.value) if isinstance(node, ast.Constant) else scope.resolve(node)
    return found is not None and standard.keeps_identity(found.kind)


def _may_change(
    change: syntax.Mutation,
    alike: Sequence[syntax.Mutation],
    scope: Scope,
    sources: dict[str, list[ast.expr | None]],
    owned: dict[str, int],
    shared: Collection[ast.expr],
) -> bool:
    """Tell whether the object that ``change`` reaches is sure to be the code's own.

    The ``shared`` values go to several targets, through any of which they may get other items.
    """
    if not isinstance(change.root, ast.Name):
        return syntax.is_fresh(change.root, scope.is_standard, change.depth)
    name, depth = change.root.id, change.depth
    is_outer = name not in sources or scope.resolve(change.root) is not None
    if owned.get(name, 0 if is_outer else depth) < depth:
        return False
    given = [(one, depth) for one in sources.get(name, ())]
    for other in alike:
        if other.depth < depth:
            stored = [None] if other.stored is None else other.stored
            given += [(one, depth - other.depth) for one in stored]
    return all(
        one
        and syntax.is_fresh(one, scope.is_standard, needed)
        and (needed < 2 or one not in shared)
        for one, needed in given
    )
