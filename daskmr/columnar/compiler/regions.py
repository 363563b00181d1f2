"""Leaving an expression or a statement to Python, as a function of the variables that it reads.

This is the translator's last resort, for any code that is pure. It is exact because it is the
user's own code, and the rest of the function stays in columns.
"""

from __future__ import annotations

import ast
import copy
import itertools
import pickle
from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from functools import partial
from inspect import isgeneratorfunction
from typing import Any

from daskmr.columnar.compiler import ir, syntax, variables
from daskmr.columnar.compiler.ir import Node, Outside
from daskmr.columnar.compiler.operations.registry import by_python, is_lazy, listing
from daskmr.columnar.compiler.purity import Proof
from daskmr.columnar.compiler.scope import Scope

_ANY_DEPTH = 100
#: The names that the function of a region has besides the user's.
_HELPERS = {"_copy_": copy.copy, "_iter_": iter, "_unbound_": NameError}
#: The calls that are done with a function that they are given, once their results have been read.
_CALLERS = frozenset(
    {"sorted", "sort", "min", "max", "nlargest", "nsmallest", "map", "filter", "reduce", "sub"}
    | {"groupby", "accumulate", "takewhile", "dropwhile", "bisect_left", "bisect_right", "bisect"}
)


class Region:
    """Some pure code, with its inputs, and the function that runs it for one row."""

    def __init__(self, code: ast.stmt | ast.expr, scope: Scope, proof: Proof) -> None:
        if syntax.jumps([code], ast.Break, ast.Continue) or _leaves_a_stale_function(code, scope):
            raise Outside
        self.inputs: dict[str, Node] = {}
        self._captured: dict[str, Any] = {**_HELPERS, "_unset_": ir.UNSET.params[0]}
        self._opening: list[str] = []
        self._body: list[ast.stmt] = []
        self._wrap: Callable[[Any], Any] = lambda function: function
        self.changed = syntax.assigned([code]) | syntax.mutated([code])
        in_place, owned = syntax.mutated([code], by_operators=True), dict[str, int]()
        uses = syntax.names([code])
        scope.forget_readers(self.changed)
        # The plain dict that stands for a `defaultdict` raises `KeyError`, which must get out.
        for use in (use for use in uses if use.id in scope.defaulting):
            if not is_borrowed_dict(use, scope) or syntax.has([code], ast.Try):
                raise Outside
        # A variable whose value is lost starts unset. The error of reading it must get out too.
        is_any_lost = any(scope.variables.get(use.id) is ir.UNKNOWN for use in uses)
        if is_any_lost and _may_catch(NameError, code, scope):
            raise Outside
        # A variable that is unset must not be taken for the built-in of its name.
        for name in syntax.free_names(code) - self.changed:
            if scope.variables.get(name, ir.UNSET) is ir.UNSET and scope.has_variable(name):
                raise Outside
        # A pattern, say, binds a variable with no such use, and may leave it as it was.
        bound = {name: ast.Name(name, ast.Store()) for name in sorted(self.changed)}
        for name, use in (bound | {use.id: use for use in uses}).items():
            self._take(use, scope, name in in_place, owned)
        proof.code([code], scope, owned)
        for name in self.inputs:
            if scope.variables[name].op == "iterator":
                scope.variables[name] = ir.UNKNOWN
        scope.lend(code)

    def _take(self, use: ast.Name, scope: Scope, is_changed: bool, owned: dict[str, int]) -> None:
        """Find what a name stands for, and how far the code may change its object."""
        name = use.id
        if (node := scope.variables.get(name)) is None:
            if name not in self.changed and (found := scope.resolve(use)):
                self._captured[name] = found.params[0]
            return
        if node is ir.UNSET or (node is ir.UNKNOWN and name in self.changed):
            return
        if node.op == "built" and node.args[0].op == "constant" and not node.args[0].params[0]:
            node = ir.constant(node.params[0])
        if name not in self.changed:  # Reading an empty `defaultdict` would change the constant.
            node = variables.finished(node)
        if node.op == "constant":
            start = syntax.derived("start", name) if name in self.changed else name
            self._captured[start] = value = node.params[0]
            if name in self.changed:
                first = _copy_of(start, type(value)) if name in scope.owned else start
                self._opening.append(f"{name} = {first}")
            if name in scope.owned or ir.is_plain(value):
                items = value.values() if isinstance(value, dict) else value
                is_flat = ir.is_plain(value) or all(map(ir.is_plain, items))
                owned[name] = _ANY_DEPTH if is_flat else 1
            return
        owned[name] = int(is_changed)
        if node.op == "iterator":
            self._opening.append(f"{name} = _iter_({name})")
        elif variables.may_be_unset(node):
            self._opening.append(f"if {name} is _unset_: del {name}")
        node = variables.unguarded(variables.finished(variables.listed(node)))
        if is_changed and scope.owned.get(name, set) is not set:  # A set's copy has its own order.
            self._opening.append(f"{name} = _copy_({name})")
        elif is_changed and name in syntax.mutated([scope.tree]):
            owned[name] = 0
        elif is_changed:
            node = ir.guard(node, variables.is_immutable, ir.IN_PLACE)
        self.inputs[name] = ir.typed(node)

    def capture(self, helpers: dict[str, Any]) -> None:
        """Give the function some more names."""
        self._captured |= helpers

    def values(self, outputs: Sequence[str], results: Sequence[Node]) -> dict[str, Node]:
        """Return the new value of each variable that the code may change."""
        known = zip(outputs, map(variables.maybe_unset, results))
        return dict.fromkeys(self.changed, ir.UNKNOWN) | dict(known)

    def call(self, body: Sequence[ast.stmt], kind: type, wrap: Any = None) -> Node:
        """Return the call of the function with this ``body``, or of what ``wrap`` makes of that."""
        self._body, self._wrap = list(body), wrap or self._wrap
        return by_python(self, kind, *self.inputs.values())

    def function(self, quicker: Callable[..., Any] | None = None) -> Callable[..., Any]:
        """Compile the function, and have ``quicker`` rewrite its calls, if that is given."""
        lines = [f"def _region_({', '.join(self.inputs)}):", *self._opening, "pass"]
        module = ast.parse("\n    ".join(lines))
        definition: Any = module.body[0]
        definition.body += self._body
        exec(compile(module, "<compiled code>", "exec", dont_inherit=True), self._captured)
        function = self._captured["_region_"]
        if quicker:
            tree = pickle.loads(pickle.dumps(definition))  # The translator still has its nodes.
            function = quicker(function, tree=tree)
        return self._wrap(function)  # type: ignore[no-any-return]


def _plain(value: Any) -> Any:
    """Return the dict that stands for a ``defaultdict``. Any other value stays as it is."""
    return {**value} if isinstance(value, defaultdict) else value


def _copy_of(name: str, kind: type) -> str:
    """Return the quickest expression that copies a variable."""
    return f"{name}.copy()" if kind in (list, dict, set) else f"_copy_({name})"


def _may_catch(error: type, code: ast.AST, scope: Scope) -> bool:
    """Tell whether ``code`` may have an ``except`` clause for ``error``, or for a subclass."""
    for handler in (one for one in ast.walk(code) if isinstance(one, ast.ExceptHandler)):
        for written in getattr(handler.type, "elts", [handler.type]):
            found = scope.resolve(written) if written else None
            if not found or found.kind is not type:
                return True
            if issubclass(error, found.params[0]) or issubclass(found.params[0], error):
                return True
    return False


def _leaves_a_stale_function(code: ast.AST, scope: Scope) -> bool:
    """Tell whether an inner function may outlast ``code``, and miss a change to what it reads."""
    parts = set(ast.walk(code))
    inner = {one for one in parts if isinstance(one, ast.Lambda | ast.FunctionDef)}
    for one in parts if inner else ():
        if isinstance(one, ast.Call) and syntax.name_of(one.func) in _CALLERS:
            inner -= {*one.args[:2], *(word.value for word in one.keywords if word.arg == "key")}
    if not (read := set[str]().union(*map(syntax.late_names, inner))):
        return False
    others = [one for one in syntax.own_nodes(scope.body) if one not in parts]
    loops = [one for one in others if isinstance(one, ast.For | ast.While)]
    around = [one for one in others if not hasattr(one, "body") and code in ast.walk(one)]
    line = getattr(code, "lineno", 0)
    later = {syntax.bound_by(one) for one in others if getattr(one, "lineno", line) >= line}
    # A variable of a comprehension, or of a function around this one, may change at any time.
    foreign = scope.variables.keys() - syntax.assigned([*scope.body, scope.tree.args])
    return not read.isdisjoint(later | foreign | scope.changed | syntax.assigned(loops + around))


def is_borrowed_dict(name: ast.Name, scope: Scope) -> bool:
    """Tell whether a plain dict can stand for a ``defaultdict`` in this use of a variable."""
    copies = (one for one in ast.walk(scope.tree) if getattr(one, "attr", "") == "copy")
    is_copied = any(getattr(one, "value", None) is name for one in copies)
    return not isinstance(name.ctx, ast.Load) or (name in scope.borrowed and not is_copied)


def expression(code: ast.expr, scope: Scope, proof: Proof) -> Node:
    """Return a call that evaluates ``code``."""
    if syntax.has([code], ast.Yield, ast.YieldFrom):
        raise Outside
    region = Region(code, scope, proof)
    if region.changed or isinstance(code, ast.Lambda):
        raise Outside
    callee = scope.resolve(code.func) if isinstance(code, ast.Call) else None
    if callee and callee.params[0] is itertools.groupby:  # Listing it would use up its groups.
        raise Outside
    function = callee.params[0] if callee else None
    body = [ast.copy_location(ast.Return(code), code)]
    if isinstance(code, ast.GeneratorExp) or is_lazy(function) or isgeneratorfunction(function):
        if code not in scope.drained:  # It may have no end.
            raise Outside
        as_list = partial(listing, may_change=proof.has_changes)
        return variables.iterator(region.call(body, list, as_list))
    node = region.call(body, object)
    if (
        not region.inputs
        and isinstance(code, ast.Call)
        and callee
        and callee.params[0] is defaultdict
    ):
        empty = region.function()()
        if _shares_entries(empty, empty):
            raise Outside
        return ir.constant(empty)
    return node


def _shares_entries(one: Any, other: Any, depth: int = 4) -> bool:
    """Tell whether two like objects have, or would make, an item that can change and is in both."""
    if make := getattr(one, "default_factory", None):
        pairs = [(make(), make())]
    elif isinstance(one, dict):
        pairs = list(zip(one.values(), other.values()))
    else:
        pairs = list(zip(one, other)) if isinstance(one, list | tuple | deque) else []
    # A tree of defaultdicts has no end, and its levels are all alike.
    return any(
        (a is b and not variables.is_immutable(type(a)))
        or (depth and _shares_entries(a, b, depth - 1))
        for a, b in pairs
    )


def statement(code: ast.stmt, scope: Scope, proof: Proof) -> tuple[Node, dict[str, Node]]:
    """Return a call that runs ``code``, and the new value of each variable that it may change."""
    if syntax.has([code], ast.Yield, ast.YieldFrom, ast.Return):
        raise Outside
    region, outputs, closing = opened(code, scope, proof)
    node = region.call([code, *ast.parse(f"{closing}None,").body], tuple)
    return node, region.values(outputs, variables.unpacked(node, len(outputs) + 1))


def opened(
    code: ast.stmt, scope: Scope, proof: Proof, needed: set[str] | None = None
) -> tuple[Region, list[str], str]:
    """Return a statement's region, the variables that it must give back, and code for that.

    The code ends with a ``return`` of those variables, to which more must be added.
    """
    before = scope.variables
    region, sources = Region(code, scope, proof), syntax.sources([code])
    inside = set(syntax.names([code]))
    read = {name.id for name in syntax.names([scope.tree]) if name not in inside}
    # In a loop, the code may read what it left in the turn before.
    read |= {name for name in before if before[name] is not ir.UNSET}
    outputs = sorted(region.changed & (read if needed is None else needed))
    for name in region.changed & sources.keys():
        made = [syntax.name_of(one.func) for one in sources[name] if isinstance(one, ast.Call)]
        scope.defaulting.update([name] if "defaultdict" in made else [])
        are_fresh = (one and syntax.is_fresh(one, scope.is_standard) for one in sources[name])
        is_scalar = name in scope.owned or name not in before or before[name] is ir.UNSET
        is_shared = len(getattr(code, "targets", ())) > 1 or not isinstance(code, ast.Assign)
        is_shared |= syntax.has([code], ast.NamedExpr)
        if all(are_fresh) and is_scalar and not is_shared:
            scope.owned[name] = object
        else:
            scope.owned.pop(name, None)
    region.capture({"_plain_": _plain})
    lines = [f"try: {name}\nexcept _unbound_: {name} = _unset_" for name in outputs]
    results = [f"_plain_({name})" if name in scope.defaulting else name for name in outputs]
    return region, outputs, "\n".join([*lines, f"return {', '.join([*results, ''])}"])
