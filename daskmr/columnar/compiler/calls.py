"""Translating calls. One of the user's functions is put in place, and Python's is an operation."""

from __future__ import annotations

import ast
import inspect
import itertools
import operator
import re
from abc import abstractmethod
from collections.abc import Callable
from contextlib import suppress
from datetime import date
from functools import partial
from types import BuiltinFunctionType, FunctionType
from typing import Any

from daskmr.columnar.compiler import instances, ir, records, standard, syntax, variables
from daskmr.columnar.compiler.expressions import Expressions, dict_of
from daskmr.columnar.compiler.ir import Node, Outside, constant
from daskmr.columnar.compiler.operations import registry
from daskmr.columnar.compiler.operations.registry import Attribute, by_python, call, is_lazy
from daskmr.columnar.compiler.purity import is_users
from daskmr.columnar.compiler.scope import Scope, is_namespace
from daskmr.columnar.compiler.variables import fixed_items, iterator, listed
from daskmr.serialize.inspection import has_placeholder

#: A function with a loop, or with so many nodes, takes longer than finding its distinct arguments.
_LOOPS, _MANY_VISITS = (ast.For, ast.comprehension), 30
_NAMEABLE = inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY


class Calls(Expressions):
    """The part of the translator that deals with calls."""

    @abstractmethod
    def inlined(self, scope: Scope) -> Node:
        """Translate the body of a function that is called for its value."""

    def call(self, node: ast.Call, scope: Scope) -> Node:
        if any(keyword.arg is None for keyword in node.keywords):
            return self._with_double_star(node, scope)
        found = scope.resolve(node.func)
        function: Any = found.params[0] if found else None
        keywords = {str(keyword.arg): keyword.value for keyword in node.keywords}
        if _only_spells_path(function, node, scope) and not keywords:
            return by_python(function, object, *self.items(node.args, scope))
        match node.args:
            case [*first, ast.Starred(value=source)] if not keywords and (
                is_users(function) or records.is_record(function) or function is date
            ):
                args, rest = self.items(first, scope), self.value(source, scope)
                if (items := fixed_items(rest)) is None:
                    items = variables.unpacked(rest, _needed(function) - len(args))
                return self.applied(constant(function), args + items, {}, scope, node)
        apply = self.callable(node.func, scope)
        args = self.items(node.args, scope)
        return apply(args, {name: self.value(value, scope) for name, value in keywords.items()})

    def _with_double_star(self, node: ast.Call, scope: Scope) -> Node:
        """Translate the like of ``Visit(**fields)``, if the signature says which keys it takes."""
        *keywords, last = node.keywords
        callee = scope.resolve(node.func)
        if not callee or any(one.arg is None for one in keywords):
            raise Outside
        function = callee.params[0]
        is_function = type(function) is FunctionType and is_users(function)
        if not (is_function or records.is_record(function)):
            raise Outside
        args = self.items(node.args, scope)
        named = {str(one.arg): self.value(one.value, scope) for one in keywords}
        fields = ir.typed(self.value(last.value, scope))
        parameters = list(inspect.signature(function).parameters.values())[len(args) :]
        rest = [one for one in parameters if one.name not in named]
        are_needed = (one.default is one.empty and one.kind in _NAMEABLE for one in rest)
        if not all(are_needed) or hasattr(function, "__wrapped__"):
            raise Outside
        fields = ir.guard(fields, (dict,).__contains__, "no dict")
        # The look-up fails if there are other keys, as the call would.
        self.check(call(operator.getitem, constant({len(rest): 0}), call(len, fields)))
        named |= {one.name: call(operator.getitem, fields, constant(one.name)) for one in rest}
        self.check(*args, *named.values())
        return self.applied(callee, args, named, scope, node)

    def callable(
        self, callee: ast.expr, scope: Scope
    ) -> Callable[[list[Node], dict[str, Node]], Node]:
        """Evaluate ``callee``, and return what translates a call of it."""
        if isinstance(callee, ast.Attribute) and not scope.resolve(callee):
            owner = self.owner(callee, scope)
            own = records.member_of(owner, callee.attr)
            if owner.op == "instance" and syntax.is_understood(callee.attr):
                raise Outside
            if type(own) is FunctionType and is_users(own):
                return lambda args, named: self._users(own, [owner, *args], named, scope, callee)
            if owner.op == "instance":
                member = self.member(owner, callee, scope)
                return lambda args, named: self.applied(member, args, named, scope, callee)
            if not is_namespace(owner):
                method = Attribute(callee.attr)
                return lambda args, named: self.standard_call(
                    method, [ir.typed(owner), *args], named
                )
        function = self.value(callee, scope)
        return lambda args, named: self.applied(function, args, named, scope, callee)

    def applied(
        self, callee: Node, args: list[Node], named: dict[str, Node], scope: Scope, site: ast.expr
    ) -> Node:
        """Translate a call. The body of a function of the user's is put in its place."""
        if callee.op == "closure":
            return self.inlined(self.entered(callee, args, named, scope, site))
        if callee.op != "constant":
            raise Outside
        function = callee.params[0]
        if function is instances.settled:
            return instances.settled(args[0], **named)  # type: ignore[no-any-return]
        if instances.constructor_of(function):
            entered = partial(self.entered, scope=scope, site=site)
            return instances.made(function, args, named, self.proof, entered, self.inlined)
        if is_users(function):
            return self._users(function, args, named, scope, site)
        if has_placeholder(function):
            raise Outside
        if type(function) is partial:
            given = {name: constant(value) for name, value in function.keywords.items()}
            args = [*map(constant, function.args), *args]
            return self.applied(constant(function.func), args, given | named, scope, site)
        if type(function) is operator.itemgetter and len(args) == 1 and not named:
            indices = map(constant, function.__reduce__()[1])
            items = [call(operator.getitem, args[0], index) for index in indices]
            return ir.pack(items) if items[1:] else items[0]
        owner = function.__self__ if type(function) is BuiltinFunctionType else None
        if owner is not None and not is_namespace(constant(owner)):
            return self.standard_call(Attribute(function.__name__), [constant(owner), *args], named)
        return self.standard_call(function, args, named)

    def entered(
        self, callee: Node, args: list[Node], named: dict[str, Node], scope: Scope, site: ast.expr
    ) -> Scope:
        """Evaluate the arguments of a call, and return the scope of the function."""
        self.check(*args, *named.values())
        if callee.op == "closure":
            tree, outer = callee.params
            names = [one.arg for one in (*tree.args.posonlyargs, *tree.args.args)]
            if named or len(names) != len(args):
                raise Outside
            body = tree.body if isinstance(tree.body, list) else [tree.body]
            called: Scope = outer.within(tree, syntax.assigned(body))
            called.variables.update(zip(names, args))
        else:
            called = Scope.of_call(self.library, callee.params[0], args, named)
        called.caller = scope.place(site)
        return called

    def _users(
        self, function: Any, args: list[Node], named: dict[str, Node], scope: Scope, site: ast.expr
    ) -> Node:
        """Put a function in its place, or, if Python must run some of it, leave all to Python."""

        plain = getattr(function, "__func__", function)

        def in_python() -> Node:
            self.proof.function(function)
            if inspect.isgeneratorfunction(function):
                if site not in scope.drained:  # It may have no end.
                    raise Outside
                as_list = registry.listing(function, self.proof.has_changes)
                return iterator(by_python(as_list, list, *args, **named))
            return by_python(function, object, *args, **named)

        def inlined() -> Node:
            regions, size, visits = self.regions, len(self.output), self.visits
            called = self.entered(constant(function), args, named, scope, site)
            result = self.inlined(called)
            if self.regions > regions and not scope.is_internal:
                with suppress(ir.Refusal, Outside):
                    result, self.output[size:], self.regions = in_python(), [], regions
            elif self.visits - visits > _MANY_VISITS or syntax.has(called.body, *_LOOPS):
                whole = _as_helper([*args, *named.values()], self.output[size:], result)
                if whole:
                    result, self.output[size:] = whole, [ir.Check(whole)]
            return result

        is_recursive = scope.function is plain
        if is_recursive or standard.uncached(plain) is not plain:
            self.regions += is_recursive
            return in_python()
        return self.first_of(scope, inlined, in_python)  # type: ignore[no-any-return]

    def standard_call(self, function: Any, args: list[Node], named: dict[str, Node]) -> Node:
        """Translate a call of one of Python's own functions or methods."""
        owner: Any = getattr(function, "__self__", None)
        if standard.is_namedtuple(owner) and function == owner._make and len(args) == 1:
            function = owner
            args = variables.unpacked(args[0], len(function._fields))
        are_fixed = all(one.op == "constant" for one in (*args, *named.values()))
        if records.is_record(function) and not standard.is_pure(function):
            self.proof.record(function)
            return records.made(function, args, named)
        if standard.is_namedtuple(function) and not are_fixed:
            return records.made(function, args, named)
        if function is dict and len(args) < 2:
            fields = variables.record(list(map(constant, named)), list(named.values()))
            return variables.united(dict_of(args[0]), fields) if args else fields
        if function is itertools.groupby:  # Listing it would use up its groups.
            raise Outside
        name = function.name if isinstance(function, Attribute) else standard.full_name(function)
        if len(args) == 1 and (record := records.rebuilt(name, args[0], named)):
            self.check(args[0])
            return record
        if standard.only_iterates(name := name or getattr(function, "__name__", "")):
            count = standard.iterated_count(name, len(args))
            args = [*map(listed, args[:count]), *args[count:]]
        node = call(function, *args, **named)
        return iterator(node) if is_lazy(function) else node


def _needed(function: Any) -> int:
    """Count the arguments that a function cannot do without."""
    if function is date:  # It has no signature.
        return 3
    parameters = inspect.signature(function).parameters.values()
    return sum(one.default is one.empty for one in parameters)


def _only_spells_path(function: Any, node: ast.expr, scope: Scope) -> bool:
    """Tell whether a call makes a ``Path`` only for a part of its text, and so reads no file."""
    if not re.fullmatch(r"pathlib\.(\w+\.)?(Pure|PurePosix)?Path", standard.full_name(function)):
        return False
    uses = {one.value: one for one in ast.walk(scope.tree) if isinstance(one, ast.Attribute)}
    while node in uses and uses[node].attr == "parent":
        node = uses[node]
    return node in uses and uses[node].attr in ("name", "stem", "suffix", "suffixes", "parts")


def _as_helper(args: list[Node], body: ir.Suite, result: Node) -> Node | None:
    """Return a call as one expression, if it makes a scalar of what may be one string."""
    varying = [arg for arg in args if arg.op != "constant"]
    if len(varying) != 1 or varying[0].kind not in (str, object) or varying[0].reads:
        return None
    is_scalar = result.kind in ir.SCALARS or (result.kind is object and result.op == "select")
    if not is_scalar or result.op == "constant" or ir.has_effects(body):
        return None
    is_plain = ir.is_value(varying[0]) and ir.is_value(result)
    return Node("helper", result.kind, tuple(varying), (body, result)) if is_plain else None
