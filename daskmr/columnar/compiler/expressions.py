"""Translating expressions. Each operator becomes a call of one of ``operations``."""

from __future__ import annotations

import ast
import operator
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import partial, reduce
from itertools import groupby
from typing import Any

from daskmr.columnar.compiler import entries, ir, records, regions, standard, syntax, variables
from daskmr.columnar.compiler.building import Builder, Consumer, at, known
from daskmr.columnar.compiler.ir import FALSE, TRUE, Node, Outside, constant
from daskmr.columnar.compiler.operations import call, concatenated
from daskmr.columnar.compiler.operations.registry import Attribute, operation
from daskmr.columnar.compiler.purity import is_singleton
from daskmr.columnar.compiler.scope import Scope, is_namespace
from daskmr.columnar.compiler.variables import fixed_items, iterator, listed

OPERATORS: dict[type, Any] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Pow: operator.pow,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.BitAnd: operator.and_,
    ast.BitOr: operator.or_,
    ast.BitXor: operator.xor,
    ast.LShift: operator.lshift,
    ast.RShift: operator.rshift,
    ast.Invert: operator.invert,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
    ast.Eq: operator.eq,
    ast.Is: operator.is_,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}
_OPPOSITES: dict[type, type] = {ast.NotEq: ast.Eq, ast.IsNot: ast.Is, ast.NotIn: ast.In}
_CONVERSIONS = {ord("s"): str, ord("r"): repr, ord("a"): ascii}


class Expressions(Builder, ABC):
    """The part of the translator that deals with values.

    An expression may need statements, as the body of a function that it calls does. Those are added
    to ``output``, ahead of the statement that uses the expression.
    """

    @abstractmethod
    def call(self, node: ast.Call, scope: Scope) -> Node:
        """Translate a call for its value."""

    @abstractmethod
    def applied(
        self, callee: Node, args: list[Node], named: dict[str, Node], scope: Scope, site: ast.expr
    ) -> Node:
        """Translate a call whose arguments have been translated."""

    @abstractmethod
    def assign(self, target: ast.expr, node: Node, scope: Scope) -> None:
        """Evaluate ``node``, and bind it to ``target``."""

    def test(self, node: ast.expr, scope: Scope) -> Node:
        """Translate an expression of which only the truth matters."""
        with at(node, scope):
            if isinstance(node, ast.BoolOp):
                tests = [partial(self.test, value, scope) for value in node.values]
                return self._chain(tests, isinstance(node.op, ast.And), scope)
            found = truth(self.value(node, scope))
            found.place = found.place or scope.place(node)
            return found

    def _chain(self, operands: Sequence[Callable[[], Node]], is_and: bool, scope: Scope) -> Node:
        """Join ``operands`` with ``and`` or ``or``, which stop as soon as they know."""
        first = operands[0]()
        if len(operands) == 1:
            return first
        rest = partial(self._chain, operands[1:], is_and, scope)
        early = (FALSE if is_and else TRUE) if first.kind is bool else first
        arms = (rest, lambda: early) if is_and else (lambda: early, rest)
        return self.fork(truth(first), scope, *arms)  # type: ignore[no-any-return]

    def value(self, node: ast.expr, scope: Scope) -> Node:
        """Translate an expression, or refuse its innermost part that is outside the subset."""
        if isinstance(node, ast.Constant):
            return constant(node.value)
        self.visit(node, scope)
        awaited, loops = scope.awaited, self.proof.loops
        with at(node, scope):
            if isinstance(node, ast.Name):
                found = self._variable(node, scope)
            else:
                found = self.first_of(
                    scope,
                    lambda: self._expression(node, scope),
                    lambda: regions.expression(node, scope, self.proof),
                )
                if found.op != "constant":
                    found.place = found.place or scope.place(node)
            if found.op == "iterator":
                awaited = scope.awaited.union(scope.read_later(node), found.params)
                if self.proof.loops > loops and node not in scope.drained:
                    raise Outside  # All of its items are computed, and one might take for ever.
        scope.awaited = awaited
        return found

    def _variable(self, name: ast.Name, scope: Scope) -> Node:
        found = scope.lookup(name)
        scope.note_use(name)
        if name.id in scope.defaulting and not regions.is_borrowed_dict(name, scope):
            raise Outside
        if name.id not in scope.variables:
            self.proof.on_read(name, found.params[0])
            return found
        if found.op == "iterator":
            scope.variables[name.id] = ir.UNKNOWN
        return variables.finished(found)

    def _expression(self, node: ast.expr, scope: Scope) -> Node:
        value = partial(self.value, scope=scope)
        match node:
            case ast.Attribute():
                owner = self.owner(node, scope)
                if owner.op in ("named tuple", "dataclass") and node.attr in owner.params:
                    return ir.after(owner, owner.args[owner.params.index(node.attr)])
                if type(own := records.member_of(owner, node.attr)) is property:
                    return self.applied(constant(own.fget), [owner], {}, scope, node)
                if owner.op == "instance":
                    return self.member(owner, node, scope)
                if not is_namespace(owner):
                    return call(Attribute(node.attr, is_called=False), owner)
                found = scope.attribute(owner.params[0], node)
                self.proof.on_read(node, found.params[0])
                return found
            case ast.Tuple() | ast.List():
                return self._display(node.elts, tuple if type(node) is ast.Tuple else list, scope)
            case ast.Set() if all(isinstance(item, ast.Constant) for item in node.elts):
                # Python makes such a set in a way of its own, on which its order depends.
                return constant(eval(compile(ast.Expression(node), "", "eval")))
            case ast.Set():
                return call(set, ir.pack(self.items(node.elts, scope), kind=list))
            case ast.Dict():
                return self._dict(node, scope)
            case ast.Subscript(slice=ast.Slice(lower=start, upper=stop, step=step)):
                items = value(node.value)
                bounds = [value(bound) if bound else ir.NONE for bound in (start, stop, step)]
                if all(bound.op == "constant" for bound in bounds):
                    return call(operator.getitem, items, call(slice, *bounds))
                return operation(["operator.getslice"], _sliced, [items, *bounds], {})
            case ast.Subscript(value=ast.Name() as owner) if default := entries.missing(
                owner, scope
            ):
                return call(Attribute("get"), value(owner), value(node.slice), default)
            case ast.Subscript():
                return _item(value(node.value), value(node.slice))
            case ast.UnaryOp(op=ast.Not()):
                return call(operator.not_, self.test(node.operand, scope))
            case ast.UnaryOp():
                return call(OPERATORS[type(node.op)], value(node.operand))
            case ast.BinOp():
                return call(OPERATORS.get(type(node.op)), value(node.left), value(node.right))
            case ast.Compare():
                return self._comparisons(node, scope)
            case ast.BoolOp():
                operands = [partial(value, operand) for operand in node.values]
                return self._chain(operands, isinstance(node.op, ast.And), scope)
            case ast.IfExp():
                arms = partial(value, node.body), partial(value, node.orelse)
                return self.fork(self.test(node.test, scope), scope, *arms)  # type: ignore[no-any-return]
            case ast.NamedExpr() if node.target.id not in scope.awaited:
                self.assign(node.target, found := ir.typed(value(node.value)), scope)
                return found
            case ast.JoinedStr():
                return concatenated([value(part) for part in node.values])
            case ast.FormattedValue(conversion=conversion, format_spec=spec):
                found = value(node.value)
                found = call(_CONVERSIONS[conversion], found) if conversion > 0 else found
                return call(format, found, value(spec)) if spec else found
            case ast.Lambda():
                return self.closure(node, scope)
            case ast.ListComp() | ast.SetComp() | ast.DictComp() | ast.GeneratorExp():
                return self._comprehension(node, scope)
            case ast.Call():
                return self.call(node, scope)
        raise Outside

    def owner(self, node: ast.Attribute, scope: Scope) -> Node:
        """Translate what comes before a dot. Rows that have None for an instance are refused."""
        found = self.value(node.value, scope)
        if found.op == "instance":
            self.check(ir.guard(found.args[0], (bool,).__contains__, "an attribute of None"))
        return found

    def member(self, instance: Node, node: ast.Attribute, scope: Scope) -> Node:
        """Return a field of an instance, or else what all the instances of its class share."""
        if node.attr in instance.params:
            return known(instance.args[1 + instance.params.index(node.attr)])
        shared = records.member_of(instance, node.attr)
        is_method = type(shared) in (staticmethod, classmethod)
        if shared is None or (hasattr(shared, "__get__") and not is_method):
            raise Outside
        found = scope.attribute(instance.kind, node)
        self.proof.on_read(node, found.params[0])
        return found

    def _display(self, nodes: Sequence[ast.expr], kind: type, scope: Scope) -> Node:
        """Translate a tuple or a list, whose starred parts may have any lengths."""
        parts: list[Node] = []
        items: list[Node] = []
        for node in nodes:
            if not isinstance(node, ast.Starred):
                items.append(self.value(node, scope))
            elif (some := fixed_items(found := self.value(node.value, scope))) is not None:
                items += some
            else:
                parts += [ir.pack(items, kind=kind)] if items else []
                parts, items = [*parts, call(kind, variables.listed(found))], []
        parts += [ir.pack(items, kind=kind)] if items or not parts else []
        return reduce(partial(call, operator.add), parts)

    def _dict(self, node: ast.Dict, scope: Scope) -> Node:
        """Translate a display, which may have ``**`` parts."""
        parts: list[Node] = []
        for is_spread, run in groupby(zip(node.keys, node.values), lambda pair: not pair[0]):
            items = [self.value(one, scope) for pair in run for one in pair if one]
            if is_spread:
                parts += (call(dict, ir.guard(one, _is_dict, "no dict")) for one in items)
            else:
                parts.append(variables.record(items[::2], items[1::2]))
        return reduce(variables.united, parts) if parts else constant({})

    def closure(self, tree: ast.Lambda | ast.FunctionDef, scope: Scope) -> Node:
        """Return an inner function. Its body is translated at each call, as ``scope`` is then."""
        arguments = tree.args
        if arguments.defaults or arguments.kwonlyargs or arguments.vararg or arguments.kwarg:
            raise Outside
        return Node("closure", object, params=(tree, scope))

    def items(self, nodes: Sequence[ast.expr], scope: Scope) -> list[Node]:
        """Translate the items of a display or the arguments of a call, which may be starred."""
        items = []
        for node in nodes:
            if not isinstance(node, ast.Starred):
                items.append(self.value(node, scope))
            elif (some := fixed_items(self.value(node.value, scope))) is not None:
                items += some
            else:
                raise Outside
        return items

    def _comparisons(self, node: ast.Compare, scope: Scope) -> Node:
        operands = [self.value(node.left, scope)]

        def compared(op: ast.cmpop, right: ast.expr) -> Node:
            operands.append(self.value(right, scope))
            if isinstance(op, ast.Is | ast.IsNot):
                if all(one.op == "constant" for one in operands[-2:]):
                    is_same = operands[-2].params[0] is operands[-1].params[0]
                    if is_singleton(right, scope) or is_namespace(operands[-1]):
                        return constant(is_same == isinstance(op, ast.Is))
                if not is_singleton(right, scope):
                    raise Outside
            return _comparison(type(op), *operands[-2:])

        tests = [partial(compared, *pair) for pair in zip(node.ops, node.comparators)]
        return self._chain(tests, True, scope)

    def _comprehension(
        self, node: ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp, scope: Scope
    ) -> Node:
        """Translate a comprehension as nested loops, with the first clause outermost."""
        first = self.value(node.generators[0].iter, scope)
        targets = syntax.names(clause.target for clause in node.generators)
        inner = scope.within(node, (name.id for name in targets))

        def clauses(place: int, emit: Consumer) -> None:
            if place == len(node.generators):
                parts = [node.key, node.value] if isinstance(node, ast.DictComp) else [node.elt]
                values = [self.value(part, inner) for part in parts]
                emit(ir.pack(values) if values[1:] else values[0])
                return
            clause = node.generators[place]

            def turn(item: Node) -> None:
                self.assign(clause.target, item, inner)
                rest = partial(clauses, place + 1, emit)
                if clause.ifs:
                    test = ast.copy_location(ast.BoolOp(ast.And(), clause.ifs), node)
                    self.fork(self.test(test, inner), inner, rest, lambda: None)
                else:
                    rest()

            items = self.value(clause.iter, inner) if place else first
            self.each(items, turn, not isinstance(clause.iter, ast.Name))

        # A variable that two clauses assign keeps the later one's value in the turns between them.
        bound = Counter(name.id for name in targets)
        read = (one.id for one in syntax.names([node]) if isinstance(one.ctx, ast.Load))
        if any(bound[name] > 1 for name in read) or any(one.is_async for one in node.generators):
            raise Outside
        # A walrus in a comprehension assigns to the function's variable, from turn to turn.
        leaked = syntax.assigned([node])
        for each in inner, scope:
            each.variables.update(dict.fromkeys(leaked, ir.UNKNOWN))
        items = iterator(self.gathered(partial(clauses, 0)))
        scope.forget_readers(leaked)
        if isinstance(node, ast.GeneratorExp):
            if variables.has_counts(items.args[0]):
                self.check(first)  # Python evaluates this even if the generator is never read.
            return items
        if isinstance(node, ast.DictComp):
            return dict_of(items)
        return listed(items) if isinstance(node, ast.ListComp) else call(set, listed(items))


def truth(node: Node) -> Node:
    """Return ``bool(node)``."""
    if node.op == "instance":
        return call(bool, node.args[0])
    return TRUE if node.op in ("iterator", "closure") else call(bool, node)


def dict_of(pairs: Node) -> Node:
    """Return ``dict(pairs)``, with a column for each key if the keys are constants."""
    items = [fixed_items(pair) or [] for pair in fixed_items(pairs) or ()]
    if pairs.kind in (list, tuple, Iterator) and items and all(len(pair) == 2 for pair in items):
        return variables.record(*map(list, zip(*items)))
    return call(dict, listed(pairs))


def _is_dict(kind: type) -> bool:
    return issubclass(kind, dict)


def _sliced(items: Any, start: Any, stop: Any, step: Any) -> Any:
    return items[start:stop:step]


def _item(owner: Node, index: Node) -> Node:
    """Return ``owner[index]``. An item of what is written out keeps its type."""
    if owner.op == "constant" and standard.full_name(owner.kind).startswith("calendar._localized"):
        # These are the likes of ``calendar.day_name``, which act as lists of strings.
        owner = constant(list(owner.params[0]))
    if index.op == "constant" and index.kind in (int, str) and owner.op in ("tuple", "dict"):
        items: Any = dict(zip(owner.params, owner.args)) if owner.op == "dict" else owner.args
        try:
            return ir.after(owner, items[index.params[0]])
        except (LookupError, TypeError):
            pass
    return call(operator.getitem, owner, index)


def _comparison(op: type, left: Node, right: Node) -> Node:
    if op in _OPPOSITES:
        return call(operator.not_, _comparison(_OPPOSITES[op], left, right))
    if op is ast.Is and left.op == "instance" and right.kind is type(None):
        left = left.args[0]
    if op is ast.In:
        return call(operator.contains, listed(right), left)
    return call(OPERATORS[op], left, right)
