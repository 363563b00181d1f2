"""What the names in a function stand for: its variables, and the objects that it has captured."""

from __future__ import annotations

import ast
import dis
import functools
import inspect
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import field, replace
from functools import cached_property, partial
from types import CodeType, FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any

from daskmr.columnar.compiler import idioms, ir, paths, standard, syntax
from daskmr.columnar.compiler.ir import Node, Refusal, constant, refusing_on_error
from daskmr.columnar.compiler.matches import HELPERS, SELF_MATCHING, AsIfs
from daskmr.columnar.compiler.source import Definition, Library, replaced_builtin
from daskmr.core.classes import lazy_dataclass
from daskmr.serialize.inspection import has_placeholder

#: What a scope knows at one point: its ``variables``, and which of them are ``owned``.
State = tuple[dict[str, Node], dict[str, type]]


class InnerRefusal(Refusal):
    """A refusal within one of daskmr's own functions, for which the user's call is blamed."""


@lazy_dataclass(eq=False)
class Scope:
    """One call of a function. It changes as the translator moves through the body."""

    function: FunctionType
    tree: Definition
    variables: dict[str, Node]
    #: The variables that hold the only reference to a new object, which they may therefore change,
    #: with its type if that is known.
    owned: dict[str, type] = field(default_factory=dict)
    #: The variables that hold a ``defaultdict``, for which a plain dict stands.
    defaulting: set[str] = field(default_factory=set)
    #: The variables that the unread iterators of the statement in hand have yet to read.
    awaited: frozenset[str] = frozenset()
    #: The ``file:line`` of the call.
    caller: str = ""

    @classmethod
    @refusing_on_error()
    def of_call(
        cls, library: Library, callee: Any, args: Sequence[Node], named: Mapping[str, Node]
    ) -> Scope:
        """Bind arguments to a function, a bound method or a ``partial``."""
        if name := replaced_builtin():
            raise Refusal(f"the built-in `{name}` has been replaced")
        if type(callee) is partial:
            if has_placeholder(callee):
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
        helpers = {}
        if any(isinstance(node, ast.Match) for node in ast.walk(tree)):
            taken = {*callee.__globals__, *callee.__code__.co_freevars}
            taken.update(syntax.sources([tree]))
            AsIfs(set(SELF_MATCHING) - taken).visit(tree)
            helpers = {name: constant(value) for name, value in HELPERS.items()}
        if any(isinstance(node, ast.In | ast.NotIn) for node in ast.walk(tree)):
            idioms.merge_first_entries(tree)
            idioms.add_members_always(tree)
        if any(isinstance(node, ast.IfExp) for node in ast.walk(tree)):
            idioms.choose_owners_first(tree)
        paths.write_out_aliases(tree)
        scope = cls(callee, tree, {})
        if tree.args.kwarg:
            raise scope.refuse(tree, "a ** parameter is outside the subset")
        # A bare copy, since ``signature`` would believe a ``__wrapped__`` or a ``__signature__``.
        bare = FunctionType(callee.__code__, {}, None, callee.__defaults__, callee.__closure__)
        bare.__kwdefaults__ = callee.__kwdefaults__
        signature = inspect.signature(bare)
        try:
            bound = signature.bind(*args, **named).arguments
        except TypeError as error:
            raise scope.refuse(tree, str(error)) from None
        defaults = {name: constant(one.default) for name, one in signature.parameters.items()}
        if rest := tree.args.vararg:
            bound[rest.arg] = ir.pack(bound.get(rest.arg, ()))
        return scope.binding({**helpers, **defaults, **bound})

    def within(self, part: ast.AST, names: Iterable[str]) -> Scope:
        """Return the scope of a comprehension or an inner function, whose own are ``names``."""
        self.lend(part)
        variables = {name: _repeatable(node) for name, node in self.variables.items()}
        variables.update(dict.fromkeys(names, ir.UNSET))
        tree = part if isinstance(part, Definition) else self.tree
        return replace(self, tree=tree, variables=variables, owned={})

    def lend(self, part: ast.AST) -> None:
        """Give up each variable to which ``part`` could keep a reference."""
        for node in ast.walk(part) if self.owned else ():
            if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load):
                self.note_use(node)

    def note_use(self, name: ast.Name) -> None:
        """Give up a variable if this use of it could keep a reference to it, or to a list in it."""
        value = self.variables.get(name.id, ir.NONE)
        has_lists = value.op == "built" and value.params[1] == "grouped"
        if name.id in self.owned and (has_lists or name not in self.borrowed):
            del self.owned[name.id]

    def read_later(self, node: ast.expr, replaced: Collection[str] = ()) -> set[str]:
        """Return the variables that an iterator may read as it goes, if ``node`` makes one.

        Those that are about to be ``replaced`` count only if it has yet to look them up.
        """
        written, late = syntax.free_names(node), syntax.late_names(node)
        seen, pending = set[tuple[Scope, str]](), {(self, name) for name in written}
        while pending:
            scope, name = pending.pop()
            seen.add((scope, name))
            value = scope.variables.get(name, ir.NONE)
            more = set(value.params if value.op == "iterator" else ())
            if value.op == "closure":  # Its names are those of the call that made it.
                more, scope = syntax.late_names(value.params[0]), value.params[1]
            late |= more
            pending |= {(scope, one) for one in more} - seen
        return written.difference(replaced) | late

    def forget_readers(self, names: Collection[str]) -> None:
        """Refuse any later use of an iterator that reads these variables, which are to change.

        An iterator is computed where it is made, but Python reads its variables later.
        """
        for name, value in self.variables.items():
            if value.op == "iterator" and any(one in names for one in value.params):
                self.variables[name] = ir.UNKNOWN

    def forget_iterators(self) -> None:
        """Refuse any later use of an iterator, since what follows may run several times."""
        self.variables = {name: _repeatable(node) for name, node in self.variables.items()}

    @property
    def state(self) -> State:
        """A copy of what is known at this point."""
        return dict(self.variables), dict(self.owned)

    @state.setter
    def state(self, state: State) -> None:
        self.variables, self.owned = dict(state[0]), dict(state[1])

    @cached_property
    def changed(self) -> set[str]:
        """The names whose objects the function may change in place."""
        return syntax.mutated([self.tree], by_operators=True)

    @cached_property
    def borrowed(self) -> set[ast.AST]:
        """The expressions whose values are only looked at."""
        return syntax.borrowed(self.tree, self.is_standard)

    @cached_property
    def drained(self) -> set[ast.AST]:
        """The expressions whose iterators are read to their ends, as a callback's own is."""
        return syntax.drained(self.tree, self.is_standard, not self.caller)

    @property
    def has_closures(self) -> bool:
        """Whether a variable holds an inner function, which may read any of the others."""
        return any(one.op == "closure" for one in self.variables.values())

    @property
    def is_internal(self) -> bool:
        """Whether the function is one of daskmr's own."""
        return standard.full_name(self.function).startswith("daskmr.")

    @property
    def body(self) -> list[ast.stmt]:
        """The function's statements."""
        if isinstance(self.tree, ast.Lambda):
            return [ast.copy_location(ast.Return(self.tree.body), self.tree.body)]
        return self.tree.body[ast.get_docstring(self.tree) is not None :]

    @property
    def is_generator(self) -> bool:
        """Whether the function yields."""
        return syntax.has(self.body, ast.Yield, ast.YieldFrom)

    def binding(self, variables: Mapping[str, Node]) -> Scope:
        """Return this scope after some assignments."""
        return replace(self, variables={**self.variables, **variables})

    def forgetting(self, names: Iterable[str]) -> Scope:
        """Return this scope without the variables ``names``."""
        kept = self.variables.keys() - names
        return replace(self, variables={name: self.variables[name] for name in kept})

    def place(self, node: ast.stmt | ast.expr) -> str:
        """Return the user's ``file:line`` for ``node``."""
        if self.is_internal:
            return self.caller
        return f"{self.function.__code__.co_filename}:{node.lineno}"

    def refuse(self, node: ast.stmt | ast.expr, reason: str = "") -> Refusal:
        """Return the refusal of ``node``."""
        if not reason:
            text = ast.unparse(node).partition("\n")[0]
            reason = f"`{text if len(text) <= 60 else text[:57] + '...'}` is outside the subset"
        if self.is_internal:
            return InnerRefusal("the code that calls it is outside the subset")
        return Refusal(f"{self.place(node)}: {reason}")

    def resolve(self, node: ast.expr) -> Node | None:
        """Return the constant that a name, or an attribute of one, stands for, if it does."""
        with suppress(Refusal):
            if isinstance(node, ast.Name) and (found := self.lookup(node)).op == "constant":
                return found
            if isinstance(node, ast.Attribute) and (owner := self.resolve(node.value)):
                return self.attribute(owner.params[0], node) if is_namespace(owner) else None
        return None

    def is_standard(self, callee: ast.expr) -> bool:
        """Tell whether ``callee`` is a pure function of Python's, or a method of some data.

        The function must go by its own name, since ``syntax`` judges it by that.
        """
        if found := self.resolve(callee):
            function, name = found.params[0], syntax.name_of(callee)
            return standard.is_pure(function) and getattr(function, "__name__", None) == name
        owner = self.resolve(callee.value) if isinstance(callee, ast.Attribute) else ir.NONE
        return isinstance(callee, ast.Attribute) and not (owner and is_namespace(owner))

    def has_variable(self, name: str) -> bool:
        """Tell whether ``name`` is a variable of the function, even if it is unset here."""
        return name in self.variables or _is_local(name, self.function.__code__)

    def lookup(self, name: ast.Name) -> Node:
        """Return what ``name`` means here, by Python's rules."""
        if (found := self.variables.get(name.id)) is ir.UNKNOWN:
            reason = "may be an iterator that is used twice, or is no data"
            raise self.refuse(name, f"`{name.id}` {reason}")
        if found and found is not ir.UNSET:
            return found
        code = self.function.__code__
        if _is_private(name.id):
            raise self.refuse(name)
        if found or _is_local(name.id, code):
            raise self.refuse(name, f"`{name.id}` is unset here")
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
            if plain or type(owner) is ModuleType or standard.is_pure(owner):
                return constant(getattr(owner, node.attr))
        except AttributeError:
            pass
        raise self.refuse(node)


_PLAIN_DESCRIPTORS = (
    *(FunctionType, partial, staticmethod, classmethod, type(functools.cache(len))),
    *(MemberDescriptorType, type(str.split)),
)


def is_namespace(node: Node) -> bool:
    """Tell whether ``node`` is a module, a class or an object of the user's, and not some data."""
    if node.op != "constant" or node.kind in (*ir.SCALARS, list, tuple, dict, set, frozenset):
        return False
    return issubclass(node.kind, type) or not standard.is_data(node.params[0])


def _repeatable(node: Node) -> Node:
    return ir.UNKNOWN if node.op == "iterator" else node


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
