"""What the names in a function stand for: its variables, and the objects that it has captured."""

from __future__ import annotations

import ast
import dis
import functools
import inspect
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from types import CodeType, FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any

from daskmr.columnar.compiler.ir import Node, Refusal, constant, refusing_on_error
from daskmr.columnar.compiler.source import Definition, Library, replaced_builtin

#: From Python 3.14, this marks an argument that a ``partial`` leaves open.
_PLACEHOLDER = getattr(functools, "Placeholder", object())


@dataclass(frozen=True)
class Scope:
    """One call of a function, at one point in its body."""

    function: FunctionType
    tree: Definition
    variables: Mapping[str, Node]

    @classmethod
    @refusing_on_error()
    def of_call(
        cls, library: Library, callee: Any, args: Sequence[Node], named: Mapping[str, Node]
    ) -> Scope:
        """Bind arguments to a function, a bound method or a ``partial``."""
        if name := replaced_builtin():
            raise Refusal(f"the built-in `{name}` has been replaced")
        if type(callee) is partial:
            if any(value is _PLACEHOLDER for value in callee.args):
                raise Refusal("a partial with a Placeholder is outside the subset")
            given = {name: constant(value) for name, value in callee.keywords.items()}
            args = [*map(constant, callee.args), *args]
            return cls.of_call(library, callee.func, args, {**given, **named})
        if type(callee) is MethodType:
            return cls.of_call(library, callee.__func__, [constant(callee.__self__), *args], named)
        if type(callee) is not FunctionType:
            method = inspect.getattr_static(type(callee), "__call__", None)
            if type(method) is not FunctionType:
                raise Refusal("it is not a function written in Python")
            return cls.of_call(library, MethodType(method, callee), args, named)
        tree = library.definition(callee)
        scope = cls(callee, tree, {})
        if tree.args.vararg or tree.args.kwarg:
            raise scope.refuse(tree, "* and ** parameters are outside the subset")
        # A bare copy, since ``signature`` would believe a ``__wrapped__`` or a ``__signature__``.
        bare = FunctionType(callee.__code__, {}, None, callee.__defaults__, callee.__closure__)
        bare.__kwdefaults__ = callee.__kwdefaults__
        signature = inspect.signature(bare)
        try:
            bound = signature.bind(*args, **named).arguments
        except TypeError as error:
            raise scope.refuse(tree, str(error)) from None
        defaults = {name: constant(one.default) for name, one in signature.parameters.items()}
        return scope.binding({**defaults, **bound})

    @property
    def body(self) -> list[ast.stmt]:
        """The function's statements."""
        if isinstance(self.tree, ast.Lambda):
            return [ast.copy_location(ast.Return(self.tree.body), self.tree.body)]
        return self.tree.body[ast.get_docstring(self.tree) is not None :]

    @property
    def is_generator(self) -> bool:
        """Whether the function yields."""
        return bool(self.function.__code__.co_flags & inspect.CO_GENERATOR)

    def binding(self, variables: Mapping[str, Node]) -> Scope:
        """Return this scope after some assignments."""
        return replace(self, variables={**self.variables, **variables})

    def forgetting(self, names: Iterable[str]) -> Scope:
        """Return this scope without the variables ``names``."""
        kept = self.variables.keys() - names
        return replace(self, variables={name: self.variables[name] for name in kept})

    def refuse(self, node: ast.stmt | ast.expr, reason: str = "") -> Refusal:
        """Return the refusal of ``node``."""
        if not reason:
            text = ast.unparse(node).partition("\n")[0]
            reason = f"`{text if len(text) <= 60 else text[:57] + '...'}` is outside the subset"
        return Refusal(f"{self.function.__code__.co_filename}:{node.lineno}: {reason}")

    def lookup(self, name: ast.Name) -> Node:
        """Return what ``name`` means here, by Python's rules."""
        if name.id in self.variables:
            return self.variables[name.id]
        code = self.function.__code__
        if _is_private(name.id):
            raise self.refuse(name)
        if _is_local(name.id, code):
            raise self.refuse(name, f"`{name.id}` is unset here, or is carried through a loop")
        if name.id in code.co_freevars:
            cell = (self.function.__closure__ or ())[code.co_freevars.index(name.id)]
            try:
                return constant(cell.cell_contents)
            except ValueError:
                pass
        else:
            function: Any = self.function  # Not every version of mypy knows its built-ins.
            for names in (function.__globals__, function.__builtins__):
                if name.id in names:
                    return constant(names[name.id])
        raise self.refuse(name, f"`{name.id}` is not defined")

    def attribute(self, owner: Any, node: ast.Attribute) -> Node:
        """Return a stored attribute of ``owner``. A property or a hook could do anything."""
        lookup = inspect.getattr_static(type(owner), "__getattribute__")
        if _is_private(node.attr) or type(lookup) is not type(object.__getattribute__):
            raise self.refuse(node)
        try:
            found = inspect.getattr_static(owner, node.attr)
            plain = type(found) in _PLAIN_DESCRIPTORS or not hasattr(type(found), "__get__")
            if isinstance(owner, tuple) and node.attr in getattr(type(owner), "_fields", ()):
                plain = type(found) is not property
            if plain or type(owner) is ModuleType:
                return constant(getattr(owner, node.attr))
        except AttributeError:
            pass
        raise self.refuse(node)


_PLAIN_DESCRIPTORS = (FunctionType, partial, staticmethod, MemberDescriptorType, type(str.split))


def _is_local(name: str, code: CodeType) -> bool:
    """Tell whether ``name`` is a variable of the function, and not only of a comprehension in it.

    From Python 3.12 the code lists both kinds together. A name that it also reads from outside
    can only be of the second kind.
    """
    if name in code.co_freevars or name not in code.co_varnames + code.co_cellvars:
        return False
    steps = dis.get_instructions(code)
    return not any(step.opname == "LOAD_GLOBAL" and step.argval == name for step in steps)


def _is_private(name: str) -> bool:
    """Tell whether a class would mangle ``name``."""
    return name.startswith("__") and not name.endswith("__")


def assigned(nodes: Iterable[ast.AST]) -> set[str]:
    """Return the names that ``nodes`` assign."""
    parts = (part for node in nodes for part in ast.walk(node))
    return {p.id for p in parts if isinstance(p, ast.Name) and not isinstance(p.ctx, ast.Load)}
