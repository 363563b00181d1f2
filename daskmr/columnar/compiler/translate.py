"""Turning the syntax of mappers into a ``Program``, or refusing the first line that has no match.

Variables disappear: each stands for the node that was last assigned to it. So that this holds
after an ``if`` that assigns or jumps, the statements that follow it are copied into both branches.
Functions that the mapper calls are translated in place, and so is each mapper that follows it.
"""

from __future__ import annotations

import ast
import operator
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import zip_longest
from typing import Any

from daskmr.columnar.compiler import ir
from daskmr.columnar.compiler.expressions import Expressions, at, indexed, is_python, unpacked
from daskmr.columnar.compiler.ir import Block, Branch, Emit, Node, Outside, Program, constant
from daskmr.columnar.compiler.operations import call
from daskmr.columnar.compiler.scope import Scope, assigned
from daskmr.columnar.compiler.source import Library
from daskmr.core import context

#: Gives the statements that deal with one item.
Consumer = Callable[[Node], Block]

_MAX_STATEMENTS = 1000
_MAX_DEPTH = 8
_MAX_UNROLLED = 16


@ir.refusing_on_error()
def translate(
    mappers: Sequence[Callable[..., Any]],
    library: Library,
    value_kind: type,
    emits: Sequence[object] = (),
) -> Program:
    """Return the program of ``mappers``, each fed by the one before, or raise ``Refusal``.

    ``emits`` has, for each mapper that gives pairs by calling a function, that function.
    """
    translator = _Translator(library)
    key, value = Node("key", object), Node("value", value_kind)
    body = translator.mappers(list(zip_longest(mappers, emits)), key, value)
    kind = ir.common_kind(pair.args[1].kind for pair in ir.emitted(body))
    return Program(value, body, object if translator.handlers_give else kind, translator.has_try)


@dataclass(frozen=True)
class _Exits:
    """What becomes of what a function yields or returns."""

    on_yield: Consumer | None
    on_return: Callable[[ast.expr, Scope], Block]
    #: What happens when the last statement is passed.
    at_end: Block
    #: The function that stands for ``yield``, if there is one.
    emit: object = None
    in_loop: bool = False


def _has(nodes: Sequence[ast.AST], *types: type) -> bool:
    return any(isinstance(part, types) for node in nodes for part in ast.walk(node))


def _only_leaves(handler: ast.ExceptHandler, exits: _Exits) -> bool:
    """Tell whether an ``except`` clause abandons its record or item, and gives no pair or value."""
    has_result = any(isinstance(part, ast.Return) and part.value for part in ast.walk(handler))
    may_emit = exits.emit and _has([handler], ast.Call)
    if has_result or may_emit or not exits.on_yield or _has([handler], ast.Yield, ast.YieldFrom):
        return False
    return isinstance(handler.body[-1], ast.Return | ast.Continue)


class _Translator(Expressions):
    def __init__(self, library: Library) -> None:
        super().__init__(library)
        self.statements = 0
        self.depth = 0
        self.has_try = False
        #: Whether an ``except`` clause, which is never translated, can affect what is yielded.
        self.handlers_give = False

    def mappers(self, mappers: Sequence[tuple[Any, object]], key: Node, value: Node) -> Block:
        """Translate the first mapper, with the others in place of each pair that it gives."""
        if not mappers:
            return [Emit(ir.pack([key, value], fold=False))]

        def consume(pair: Node) -> Block:
            if pair.kind is not tuple:
                raise Outside
            checks, fields = unpacked(pair, 2)
            return checks + self.mappers(mappers[1:], *fields)

        function, emit = mappers[0]
        scope = Scope.of_call(self.library, function, [key, value], {})
        return self.emitting(scope, consume, emit) if emit else self.produced(scope, consume)

    def emitting(self, scope: Scope, consume: Consumer, emit: object) -> Block:
        """Translate a call that gives its pairs to ``emit``, and returns nothing."""
        if scope.is_generator:
            raise scope.refuse(scope.tree, "it yields, and should call emit")

        def on_return(result: ast.expr, scope: Scope) -> Block:
            if isinstance(result, ast.Call):
                return self.effect(result, scope, exits)
            ir.literal(self.value(result, scope), type(None))
            return []

        exits = _Exits(consume, on_return, [], emit)
        return self.inlined(scope, exits)

    def effect(self, node: ast.Call, scope: Scope, exits: _Exits) -> Block:
        """Translate a call whose result is not used."""
        function, (args, named) = self.callee(node.func, scope), self.arguments(node, scope)
        if function is context.count:
            if named or not exits.on_yield or not 0 < len(args) < 3:
                raise Outside
            amount = ir.literal(args[1], int) if args[1:] else 1
            return [ir.Count(ir.literal(ir.typed(args[0]), str, tuple), amount)]
        if not (exits.on_yield and is_python(function)):
            if exits.emit:
                raise Outside
            return ir.checks([self.value(node, scope)])
        if function is exits.emit:
            if len(args) != 2 or named:
                raise Outside
            return exits.on_yield(ir.pack(args))
        called = Scope.of_call(self.library, function, args, named)
        if exits.emit:
            return self.emitting(called, exits.on_yield, exits.emit)
        if called.is_generator:
            raise Outside
        return self.inlined(called, _Exits(exits.on_yield, self.discarded, []))

    def discarded(self, result: ast.expr, scope: Scope) -> Block:
        """Translate the return of a value that is not used."""
        return ir.checks([self.value(result, scope)])

    def produced(self, scope: Scope, consume: Consumer, may_be_none: bool = True) -> Block:
        """Translate a call whose result is iterated."""

        def on_return(result: ast.expr, scope: Scope) -> Block:
            if scope.is_generator:
                return self.discarded(result, scope)
            return self.iterate(result, scope, consume, may_be_none)

        at_end: Block = [] if may_be_none or scope.is_generator else [ir.Raise()]
        return self.inlined(scope, _Exits(consume, on_return, at_end))

    def inlined(self, scope: Scope, exits: _Exits) -> Block:
        """Translate the evaluation of a call's arguments, and then the function's body."""
        self.depth += 1
        if self.depth > _MAX_DEPTH:
            raise scope.refuse(scope.tree, "calls are nested too deeply")
        for node in ast.walk(scope.tree):
            if isinstance(node, ast.Global | ast.Nonlocal):  # It counts even where it is never run.
                raise scope.refuse(node)
        body = self.block(scope.body, scope, exits)
        self.depth -= 1
        return ir.checks(scope.variables.values()) + body

    def block(self, body: Sequence[ast.stmt], scope: Scope, exits: _Exits) -> Block:
        """Translate ``body`` up to its end, or to a statement that takes over the rest."""
        done: Block = []
        for index, statement in enumerate(body):
            self.statements += 1
            if self.statements > _MAX_STATEMENTS:
                raise scope.refuse(statement, "the function has too many paths")
            with at(statement, scope):
                if (end := self.jump(statement, body[index + 1 :], scope, exits)) is not None:
                    return done + end
                scope = self.statement(statement, scope, exits, done)
        return done + exits.at_end

    def jump(
        self, statement: ast.stmt, rest: Sequence[ast.stmt], scope: Scope, exits: _Exits
    ) -> Block | None:
        """Translate ``statement`` together with the ``rest``, if it decides how they run."""
        match statement:
            case ast.Return(value=result) if not exits.in_loop:
                return exits.on_return(
                    result or ast.copy_location(ast.Constant(None), statement), scope
                )
            case ast.Continue():
                return []
            case ast.Raise():
                return [ir.Raise()]
            case ast.If(test=test, body=then, orelse=otherwise):
                after: Block = []
                if not assigned([statement]) and not _has([statement], ast.Return, ast.Continue):
                    # The rest is the same after either branch, so it need not be copied.
                    after, rest = self.block(rest, scope, exits), []
                    exits = replace(exits, at_end=[])
                arms = (
                    partial(self.block, [*arm, *rest], scope, exits) for arm in (then, otherwise)
                )
                return self.branch(self.test(test, scope), *arms) + after
            case ast.Try(body=body, handlers=handlers, orelse=otherwise, finalbody=[]):
                # Whatever would raise sends its batch to the real function, handlers and all.
                self.handlers_give |= not all(_only_leaves(one, exits) for one in handlers)
                self.has_try = True
                self.refuse_users_calls(handlers, scope)
                return self.block([*body, *otherwise, *rest], scope, exits)
        return None

    def refuse_users_calls(self, handlers: Sequence[ast.ExceptHandler], scope: Scope) -> None:
        """Refuse an ``except`` clause that calls the user's code, which could change anything."""
        for node in (part for handler in handlers for part in ast.walk(handler)):
            if isinstance(node, ast.Call):
                function = None
                with suppress(ir.Refusal):
                    function = self.callee(node.func, scope)
                module = str(getattr(function, "__module__", ""))
                if is_python(function) and not module.startswith("daskmr."):
                    raise scope.refuse(node)

    def branch(
        self, test: Node, then: Callable[[], Block], otherwise: Callable[[], Block]
    ) -> Block:
        """Return an ``if``. Where its test is a constant, the other branch is never translated."""
        if test.op == "constant":
            return then() if test.params[0] else otherwise()
        return [Branch(test, then(), otherwise())]

    def statement(self, statement: ast.stmt, scope: Scope, exits: _Exits, done: Block) -> Scope:
        """Add ``statement`` to ``done``, and return the scope after it."""
        match statement:
            case ast.Pass() | ast.Expr(value=ast.Constant()):
                pass
            case ast.Expr(value=ast.Yield(value=ast.expr() as item)) if exits.on_yield:
                done += exits.on_yield(self.value(item, scope))
            case ast.Expr(value=ast.YieldFrom(value=items)) if exits.on_yield:
                done += self.iterate(items, scope, exits.on_yield)
            case ast.Expr(value=ast.Call() as node):
                done += self.effect(node, scope, exits)
            case ast.Assert(test=test):
                done += self.branch(self.test(test, scope), list, lambda: [ir.Raise()])
            case (
                ast.Assign(targets=[target], value=source)
                | ast.AnnAssign(target=target, value=ast.expr() as source)
            ):
                result = self.assignable(target, source, scope, done)
                return self.assign(target, result, scope, done)
            case ast.AugAssign(target=ast.Name() as target, op=op, value=source):
                total = ast.copy_location(ast.BinOp(target, op, source), statement)
                return self.assign(target, self.value(total, scope), scope, done)
            case ast.For(target=target, iter=items, body=body, orelse=[]):
                after = scope.forgetting(assigned([target, *body]))
                inside = replace(exits, at_end=[], in_loop=True)

                def consume(item: Node) -> Block:
                    start: Block = []
                    bound = self.assign(target, item, after, start)
                    return start + self.block(body, bound, inside)

                # A generator expression would see what the loop's body assigns.
                is_lazy = _has([items], ast.GeneratorExp)
                done += self.iterate(items, after if is_lazy else scope, consume)
                return after
            case _:
                raise Outside
        return scope

    def assignable(self, target: ast.expr, source: ast.expr, scope: Scope, done: Block) -> Node:
        """Translate ``source``. If it is unpacked, it may convert each field of a split."""
        convert: Callable[[Node], Node]
        match target, source:
            case ast.Tuple(elts=names), ast.Call(
                func=callee, args=[function, items], keywords=[]
            ) if self.callee(callee, scope) is map:
                called = self.callee(function, scope)
                convert = lambda item: self.apply(called, [item], {})  # noqa: E731
            case ast.Tuple(elts=names), ast.ListComp(elt=each, generators=[clause]) | (
                ast.GeneratorExp(elt=each, generators=[clause])
            ) if not clause.ifs and isinstance(clause.target, ast.Name):
                items, name = clause.iter, clause.target.id
                convert = lambda item: self.value(each, scope.binding({name: item}))  # noqa: E731
            case _:
                return self.value(source, scope)
        checks, fields = unpacked(self.value(items, scope), len(names))
        done += checks
        return ir.pack([convert(field) for field in fields])

    def assign(self, target: ast.expr, node: Node, scope: Scope, done: Block) -> Scope:
        """Add the evaluation of ``node`` to ``done``, and return the scope in which it is bound."""
        done += ir.checks([node])
        return self.bind(target, node, scope, done)

    def bind(self, target: ast.expr, node: Node, scope: Scope, done: Block) -> Scope:
        if isinstance(target, ast.Name):
            return scope.binding({target.id: node})
        if not isinstance(target, ast.Tuple | ast.List):
            raise Outside
        stars = [place for place, part in enumerate(target.elts) if isinstance(part, ast.Starred)]
        checks, items = unpacked(node, len(target.elts), *stars)
        done += checks
        for part, item in zip(target.elts, items):
            name = part.value if isinstance(part, ast.Starred) else part
            scope = self.bind(name, item, scope, done)
        return scope

    def iterate(
        self, items: ast.expr, scope: Scope, consume: Consumer, may_be_none: bool = False
    ) -> Block:
        """Translate a loop over ``items``."""
        again = partial(self.iterate, scope=scope, consume=consume, may_be_none=may_be_none)
        index = Node("loop item", int)
        with at(items, scope):
            function = self.callee(items.func, scope) if isinstance(items, ast.Call) else None
            match items:
                case ast.Constant(value=None) if may_be_none:
                    return []
                case ast.List(elts=listed):
                    return [step for one in listed for step in consume(self.value(one, scope))]
                case ast.IfExp(test=test, body=then, orelse=otherwise):
                    chosen = self.test(test, scope)
                    return self.branch(chosen, lambda: again(then), lambda: again(otherwise))
                case ast.ListComp() | ast.GeneratorExp():
                    return self.comprehend(items.elt, items.generators, scope, consume)
                case ast.Call() if is_python(function):
                    called = Scope.of_call(self.library, function, *self.arguments(items, scope))
                    return self.produced(called, consume, may_be_none)
                case ast.Call(keywords=[]) if any(function is f for f in (range, zip, enumerate)):
                    length, item = indexed(function, self.arguments(items, scope)[0], index)
                    return [ir.Loop(length, index, consume(item))]
            node = self.value(items, scope)
            if node.op in ("constant", "tuple"):
                # A mapper that returns a tuple may mean it as one pair, which is for the engine.
                fixed = node.args or [*map(constant, ir.literal(node, tuple, list))]
                if len(fixed) > _MAX_UNROLLED or (may_be_none and len(fixed) == 2):
                    raise Outside
                return [step for one in fixed for step in consume(one)]
            if node.kind is not list:
                item = call(operator.getitem, node, index)
                return [ir.Loop(call(len, node), index, consume(item))]
            item = Node("loop item", str)
            return [ir.Loop(node, item, consume(item))]

    def comprehend(
        self, each: ast.expr, clauses: Sequence[ast.comprehension], scope: Scope, consume: Consumer
    ) -> Block:
        """Translate a comprehension as nested loops, with the first clause outermost."""
        if not clauses:
            return consume(self.value(each, scope))
        first = clauses[0]
        # A later clause's variable is the comprehension's own from the start, and is unset here.
        later = assigned([clause.target for clause in clauses[1:]])
        earlier = ast.Tuple([first.target, *first.ifs, *(clause.iter for clause in clauses[1:2])])
        names = {part.id for part in ast.walk(earlier) if isinstance(part, ast.Name)}
        if first.is_async or later & names:
            raise Outside

        def on_item(item: Node) -> Block:
            start: Block = []
            inner = self.assign(first.target, item, scope, start)
            test = self.test(ast.copy_location(ast.BoolOp(ast.And(), first.ifs), each), inner)
            rest = partial(self.comprehend, each, clauses[1:], inner, consume)
            return start + self.branch(test, rest, list)

        return self.iterate(first.iter, scope, on_item)

    def returned(self, scope: Scope) -> Node:
        def on_return(result: ast.expr, scope: Scope) -> Block:
            return [Emit(ir.typed(self.value(result, scope)))]

        return ir.block_value(self.inlined(scope, _Exits(None, on_return, [Emit(ir.NONE)])))
