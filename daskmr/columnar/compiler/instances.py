"""Instances of a class of the user's whose ``__init__`` or ``__post_init__`` sets all their fields.

Such an instance may be equal only to itself, which a column would forget. So it never becomes one:
the translator keeps a node for each field, and refuses any use but reading a field, calling a
method, passing it to a function of the user's, and telling it from ``None``.
"""

from __future__ import annotations

import ast
import dataclasses
from collections.abc import Callable, Mapping, Sequence
from types import FunctionType, MemberDescriptorType
from typing import Any

from daskmr.columnar.compiler import idioms, ir, records, standard, syntax, variables
from daskmr.columnar.compiler.ir import Node, Outside, constant
from daskmr.columnar.compiler.purity import Proof, is_users
from daskmr.columnar.compiler.scope import Scope

#: The special methods that no use of such an instance calls, apart from making it.
_UNCALLED = ("__init__", "__post_init__", "__eq__", "__hash__")


def constructor_of(kind: Any) -> FunctionType | None:
    """Return the function of the user's that sets the fields, if ``kind`` is a class with one."""
    if type(kind) is not type or standard.is_pure(kind):
        return None
    function = records.inherited(kind, "__init__")
    if records.is_generated(function) and dataclasses.is_dataclass(kind):
        calls_back = "__post_init__" in function.__code__.co_names
        function = records.inherited(kind, "__post_init__") if calls_back else None
    return function if type(function) is FunctionType and is_users(function) else None


def made(
    kind: Any,
    args: Sequence[Node],
    named: Mapping[str, Node],
    proof: Proof,
    entered: Callable[[Node, list[Node], dict[str, Node]], Scope],
    inlined: Callable[[Scope], Node],
) -> Node:
    """Return the node of ``kind(*args, **named)``. The last two translate a call of a function."""
    constructor = constructor_of(kind)
    if issubclass(kind, tuple) or records.inherited(kind, "__setattr__") is not object.__setattr__:
        raise Outside
    # An `except` clause, which only Python runs, may call any of the methods.
    for method in records.own_methods(kind, _UNCALLED):
        if method is not constructor and method.__name__ != "__init__":
            proof.function(method)
    given: dict[str, Node] = {}
    if constructor is not kind.__init__:
        given, args, named = records.fields_given(kind, args, named), [], {}
    unfinished = Node("instance", kind, (ir.TRUE,))
    scope = entered(constant(constructor), [unfinished, *args], dict(named))
    names = _with_fields_as_variables(scope, unfinished, list(given))
    unfinished.args, unfinished.params = (ir.TRUE, *[ir.UNKNOWN] * len(names)), names
    for name in names:
        scope.variables[_variable(name)] = given.get(name, _default(kind, name))
    fields = variables.unpacked(inlined(scope), len(names))
    return Node("instance", kind, (ir.TRUE, *fields), names)


def settled(instance: Node, /, **fields: Node) -> Node:
    """Return an unfinished instance with some fields that will not be set again."""
    known = dict(zip(instance.params, instance.args[1:])) | {
        name: ir.typed(node) for name, node in fields.items()
    }
    return Node("instance", instance.kind, (ir.TRUE, *known.values()), instance.params)


def _variable(field: str) -> str:
    return f"_field_{field}_"


def _default(kind: Any, name: str) -> Node:
    """Return what a field is before it has been set. It must be no more than a place to store."""
    found = records.inherited(kind, name, ir.UNSET)
    if name.startswith("__") or (found is ir.UNSET and not kind.__dictoffset__):
        raise Outside
    if found is ir.UNSET or type(found) is MemberDescriptorType:
        return ir.UNSET
    if not ir.is_plain(found):
        raise Outside
    return constant(found)


def _with_fields_as_variables(scope: Scope, instance: Node, given: list[str]) -> tuple[str, ...]:
    """Rewrite a constructor to keep the fields in variables, and return them. Give their names."""
    tree = scope.tree
    own = next((name for name, node in scope.variables.items() if node is instance), None)
    parts = [part for statement in scope.body for part in ast.walk(statement)]
    uses = {
        part.value: part
        for part in parts
        if isinstance(part, ast.Attribute) and getattr(part.value, "id", "") == own
    }
    stores = [use for use in uses.values() if not isinstance(use.ctx, ast.Load)]
    inner = (part.target for part in parts if isinstance(part, ast.comprehension))
    names = tuple(dict.fromkeys([*given, *(store.attr for store in stores)]))
    if (
        not (own and names and isinstance(tree, ast.FunctionDef))
        or own in syntax.sources(scope.body)
        or any(name.id == own and name not in uses for name in syntax.names(scope.body))
        or any(isinstance(part, ast.Return | ast.FunctionDef) for part in parts)
        or syntax.has(inner, ast.Attribute)
        or scope.is_generator
    ):
        raise Outside

    class Renaming(ast.NodeTransformer):
        def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
            if node.value in uses and node.attr in names:
                return ast.copy_location(ast.Name(_variable(node.attr), node.ctx), node)
            return self.generic_visit(node)

    body, own_names = [*map(Renaming().visit, scope.body)], list(map(_variable, names))
    tree.body, scope.variables["_settled_"] = [], constant(settled)
    for place, statement in enumerate(body):
        if any(name.id == own for name in syntax.names([statement])):
            # A method that is called here may read only the fields that are final.
            later = syntax.assigned(body[place:]) | syntax.mutated(body[place:])
            fields = [f"{name}={one}" for name, one in zip(names, own_names) if one not in later]
            source = f"{own} = _settled_({', '.join([own, *fields])})"
            tree.body.append(idioms.parsed(source, statement))
        tree.body.append(statement)
    tree.body.append(idioms.parsed(f"return {', '.join(own_names)},", tree))
    return names
