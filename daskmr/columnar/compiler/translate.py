"""Turning the syntax of callbacks into a ``Routine``, or refusing the first line that has no match.

Variables disappear: each stands for the node that was last assigned to it, and after an ``if`` for
a choice between the two. A jump sets a variable too, on which the rest of the suite then depends.
Functions that a callback calls are translated in place, and so is each mapper that follows it.

This module has the last layer of the translator. The package's own docstring lists the others.
"""

from __future__ import annotations

import ast
import importlib
import operator
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import zip_longest
from typing import Any, NamedTuple

from daskmr.columnar.compiler import ir, regions, standard, syntax, variables, yielding
from daskmr.columnar.compiler.assignments import SET
from daskmr.columnar.compiler.building import BROKEN, RAISED, RESULT, RETURNED, STOP, Consumer, at
from daskmr.columnar.compiler.catching import Catching
from daskmr.columnar.compiler.deferring import Deferring
from daskmr.columnar.compiler.expressions import truth
from daskmr.columnar.compiler.handlers import Handlers, only_reports
from daskmr.columnar.compiler.ir import FALSE, TRUE, Node, Outside, Routine, constant
from daskmr.columnar.compiler.nested import calls_loads, is_parsed
from daskmr.columnar.compiler.operations import call
from daskmr.columnar.compiler.purity import is_users
from daskmr.columnar.compiler.scope import Scope
from daskmr.columnar.compiler.source import Library
from daskmr.core import context

_MAX_DEPTH = 8
_JUMPS = (ast.Return, ast.Continue, ast.Break, ast.Raise)


@ir.refusing_on_error()
def translate(
    callbacks: Sequence[Callable[..., Any]],
    library: Library,
    value_kind: type,
    emits: Sequence[object] = (),
) -> Routine:
    """Return the routine of ``callbacks``, each fed by the one before, or raise ``Refusal``.

    ``value_kind`` is the type of the first one's second argument. For ``Iterator``, the evaluator
    is given lists. ``emits`` has, for each that gives pairs by calling a function, that function.
    """
    translator = _Translator(library, value_kind in (list, Iterator))
    value = Node("value", list if value_kind is Iterator else value_kind)
    given = variables.iterator(value) if value_kind is Iterator else value
    translator.callbacks(list(zip_longest(callbacks, emits)), Node("key", object), given)
    translator.handlers.read_objects += callbacks
    translator.handlers.refuse_changes()
    translator.deferring.finish(translator.handlers)
    kind = ir.common_kind(pair.args[1].kind for pair in ir.emitted(translator.output))
    kind = object if translator.handlers_give else kind
    is_slow, has_unstable = any(translator.slow_code), translator.proof.has_unstable
    return Routine(value, translator.output, kind, library, is_slow, has_unstable)


class _Exits(NamedTuple):
    """What becomes of what a function yields or returns."""

    on_yield: Consumer | None
    on_return: Callable[[ast.expr, Scope], Node | None]
    #: The function that stands for ``yield``, if there is one.
    emit: object = None


class _Translator(Catching):
    def __init__(self, library: Library, has_groups: bool) -> None:
        super().__init__(library)
        #: Whether the input is groups. Those need no parsing, so ``yielding`` gains nothing.
        self.has_groups = has_groups
        self.handlers = Handlers(library)
        self.proof.on_read = self.handlers.note_read
        self.deferring = Deferring(self)
        self.exits: dict[Scope, _Exits] = {}
        #: How many calls surround this point.
        self.depth = 0

    def callbacks(self, callbacks: Sequence[tuple[Any, object]], key: Node, value: Node) -> None:
        """Translate the first callback, with the others in place of each pair that it gives."""
        if not callbacks:
            self.output.append(ir.Emit(ir.pack([key, value], fold=False)))
            return

        def consume(pair: Node) -> None:
            pair = ir.guard(
                ir.typed(pair, tuple), lambda kind: kind is tuple, "a pair that is no tuple"
            )
            fields = variables.unpacked(pair, 2)
            self.check(*fields)
            self.callbacks(callbacks[1:], *fields)

        function, emit = callbacks[0]
        scope = Scope.of_call(self.library, function, [key, value], {})
        if value.kind in (list, dict, object) and ir.is_value(value) and value is not key:
            # Each step gets a copy of a pair, which it may change.
            changed = syntax.mutated([scope.tree]) if value.kind is object else scope.changed
            scope.owned = {
                name: value.kind for name in changed if scope.variables.get(name) is value
            }
            if value.op == "value" or is_parsed(value):  # Otherwise it may have one dict twice.
                self.note_record(value, scope)
        self.produced(scope, consume, emit)

    def produced(self, scope: Scope, consume: Consumer, emit: object) -> None:
        """Translate a call that yields its pairs, returns them, or gives them to ``emit``."""
        if emit and scope.is_generator:
            raise scope.refuse(scope.tree, "it yields, and should call emit")

        def on_return(result: ast.expr, scope: Scope) -> None:
            if emit and isinstance(result, ast.Call):
                callee = scope.resolve(result.func)
                if not callee or not (callee.params[0] is emit or is_users(callee.params[0])):
                    raise Outside  # To return pairs is a mistake, which the real function reports.
                self.effect(result, scope)
            elif emit:
                ir.literal(self.value(result, scope), type(None))
            elif scope.is_generator:
                self.check(self.value(result, scope))
            else:
                self._returned_pairs(result, scope, consume)

        self.body(scope, _Exits(consume, on_return, emit))

    def _returned_pairs(self, result: ast.expr, scope: Scope, consume: Consumer) -> None:
        if isinstance(result, ast.IfExp):
            arms = (
                partial(self._returned_pairs, one, scope, consume)
                for one in (result.body, result.orelse)
            )
            return self.fork(self.test(result.test, scope), scope, *arms)  # type: ignore[no-any-return]
        callee = scope.resolve(result.func) if isinstance(result, ast.Call) else None
        if (
            isinstance(result, ast.Call)
            and callee
            and is_users(callee.params[0])
            and not syntax.has(result.args, ast.Starred)
        ):
            return self.produced(self._entered(result, callee, scope), consume, None)
        pairs = self.value(result, scope)
        if pairs.op == "iterator" or pairs.kind is list:
            return self.each(pairs, consume, not isinstance(result, ast.Name))
        items = variables.fixed_items(pairs)
        if pairs.kind is tuple and items is not None and len(items) != 2:
            return self.each(pairs, consume)

        def some() -> None:
            # A tuple may be meant as one pair, and a dict as its items, which is for the engine.
            kinds: tuple[type, ...] = (list, type({}.items()))
            self.each(
                ir.guard(ir.typed(pairs, *kinds), kinds.__contains__, "pairs that are no list"),
                consume,
            )

        return self.fork(call(operator.is_, pairs, ir.NONE), scope, lambda: None, some)  # type: ignore[no-any-return]

    def _entered(self, node: ast.Call, callee: Node, scope: Scope) -> Scope:
        if any(keyword.arg is None for keyword in node.keywords):
            raise Outside
        args = self.items(node.args, scope)
        named = {str(keyword.arg): self.value(keyword.value, scope) for keyword in node.keywords}
        called = self.entered(callee, args, named, scope, node)
        for written, arg in zip(node.args, args) if not syntax.has(node.args, ast.Starred) else ():
            if calls_loads(written, scope) and ir.is_value(arg):
                self.note_record(arg, called)
        return called

    def inlined(self, scope: Scope) -> Node:
        if not scope.is_generator:
            result = self.body(scope, _Exits(None, self.value))
            if result is ir.UNKNOWN:
                raise Outside
            return result
        discarded = lambda result, scope: self.check(self.value(result, scope))  # noqa: E731
        return variables.iterator(
            self.gathered(lambda emit: self.body(scope, _Exits(emit, discarded)))
        )

    def body(self, scope: Scope, exits: _Exits) -> Node:
        """Translate the body of a function, and return what it returns."""
        if self.depth >= _MAX_DEPTH:
            raise scope.refuse(scope.tree, "calls are nested too deeply")
        for node in ast.walk(scope.tree):
            if isinstance(node, ast.Global | ast.Nonlocal):  # It counts even where it is never run.
                raise scope.refuse(node)
        self.exits[scope] = exits
        scope.variables.update({STOP: FALSE, RETURNED: FALSE, BROKEN: FALSE, RESULT: ir.UNUSED})
        self.depth += 1
        try:
            self.suite([*scope.body, ast.copy_location(ast.Return(None), scope.tree)], scope)
        finally:
            self.depth -= 1
        return ir.NONE if scope.variables[RESULT] is ir.UNUSED else scope.variables[RESULT]

    def suite(self, body: Sequence[ast.stmt], scope: Scope) -> None:
        for index, statement in enumerate(body):
            rest = body[index + 1 :]
            self.visit(statement, scope)
            scope.awaited = frozenset()
            with at(statement, scope):
                if self.deferring.takes(statement, scope, self.try_depth > 0):
                    continue
                if isinstance(statement, ast.If) and _has_arm_that_jumps(statement):
                    return self._if(statement, rest, scope)
                self.first_of(
                    scope,
                    partial(self.statement, statement, scope),
                    partial(self.nested, statement, scope),
                    partial(self._region, statement, scope),
                )
            if scope.variables[STOP] is not FALSE:
                if rest:
                    self.unless_stopped(scope, partial(self.suite, rest, scope))
                break
        return None

    def _region(self, statement: ast.stmt, scope: Scope) -> None:
        if not isinstance(statement, ast.For | ast.While) or not syntax.has(
            [statement], ast.Yield, ast.YieldFrom
        ):
            return self._ran(*regions.statement(statement, scope, self.proof), statement, scope)
        if self.has_groups or not (consume := self.exits[scope].on_yield):
            raise Outside
        loop = yielding.loop(statement, scope, self.proof)
        self._ran(loop.call, loop.values, statement, scope)
        self.each(loop.items, lambda item: consume(loop.rebuilt(item)))
        leave = partial(self._jump, ast.copy_location(ast.Return(None), statement), scope)
        return self.fork(truth(loop.has_returned), scope, leave, lambda: None)  # type: ignore[no-any-return]

    def _ran(self, node: Node, values: dict[str, Node], statement: ast.stmt, scope: Scope) -> None:
        node.place = scope.place(statement)
        self.check(node)
        self.regions += 1
        for name, value in values.items():
            self.bind(name, value, scope)

    def _if(self, statement: ast.If, rest: Sequence[ast.stmt], scope: Scope) -> None:
        """Translate an ``if``. If one arm always jumps, the ``rest`` joins the other."""

        def arm(body: list[ast.stmt]) -> None:
            (self.suite if test.op == "constant" else self.conditional)(body, scope)
            if rest:
                self.unless_stopped(scope, partial(self.suite, rest, scope))

        test = self.test(statement.test, scope)
        self.fork(test, scope, partial(arm, statement.body), partial(arm, statement.orelse))

    def statement(self, statement: ast.stmt, scope: Scope) -> None:
        exits = self.exits[scope]
        match statement:
            case ast.Pass() | ast.Expr(value=ast.Constant()) | ast.AnnAssign(value=None):
                pass
            case ast.Expr(value=ast.Yield(value=ast.expr() as item)) if exits.on_yield:
                exits.on_yield(self.value(item, scope))
            case ast.Expr(value=ast.YieldFrom(value=items)) if exits.on_yield:
                self.each(self.value(items, scope), exits.on_yield, not isinstance(items, ast.Name))
            case ast.Expr(value=ast.Call() as node):
                self.effect(node, scope)
            case ast.Expr(value=node):
                self.check(self.value(node, scope))
            case ast.Assign(targets=targets, value=source):
                self.assignment(targets, source, scope)
            case ast.AnnAssign(target=target, value=ast.expr() as source):
                self.assignment([target], source, scope)
            case ast.AugAssign():
                self.augment(statement, scope)
            case ast.Delete(targets=[ast.Subscript(value=ast.Name(id=name), slice=key)]):
                is_list = scope.owned.get(name) is list
                (self.drop_item if is_list else self.drop_field)(name, key, scope)
            case ast.If():
                self.running_best(statement, scope, partial(self._if, statement, (), scope))
            case ast.For():
                self.loop(statement, scope)
            case ast.While() if syntax.has([statement], ast.Yield, ast.YieldFrom):
                self.counting(statement, scope)
            case ast.Assert(test=test):
                self.fork(
                    self.test(test, scope),
                    scope,
                    lambda: None,
                    partial(self._refuse, statement, scope),
                )
            case ast.Raise():
                self._refuse(statement, scope)
                scope.variables.update({STOP: TRUE, RAISED: TRUE})
            case ast.Return() | ast.Break() | ast.Continue():
                self._jump(statement, scope)
            case ast.Try(handlers=handlers, finalbody=[]):
                self.handlers.check(handlers, scope, exits.emit)
                self.handlers_give |= not all(_only_leaves(one, exits) for one in handlers)
                self.attempt(statement, scope)
            case ast.FunctionDef(decorator_list=[]):
                self.bind(statement.name, self.closure(statement, scope), scope)
            case ast.Import() | ast.ImportFrom(level=0):
                for name, value in _imported(statement):
                    self.bind(name, constant(value), scope)
            case _:
                raise Outside

    def _refuse(self, statement: ast.stmt | ast.expr, scope: Scope) -> None:
        self.output.append(ir.Raise(scope.place(statement)))

    def _jump(self, statement: ast.stmt, scope: Scope) -> None:
        if isinstance(statement, ast.Return):
            written = statement.value or ast.copy_location(ast.Constant(None), statement)
            if result := self.exits[scope].on_return(written, scope):
                if result.op == "list":  # Returning it does not keep it, so a loop may splice it.
                    self.output.append(ir.Check(result))
                elif result.op != "iterator":
                    self.check(result)
                self.bind(RESULT, result, scope)
            self.bind(RETURNED, TRUE, scope)
        elif isinstance(statement, ast.Break):
            self.output.append(ir.Update((scope, f"{BROKEN}{self.depths[scope]}"), SET, TRUE))
            scope.variables[BROKEN] = TRUE
        scope.variables[STOP] = TRUE

    def effect(self, node: ast.Call, scope: Scope) -> None:
        """Translate a call whose result is not used."""
        exits, callee = self.exits[scope], scope.resolve(node.func)
        function = callee.params[0] if callee else None
        if function is context.count or (function and function is exits.emit):
            args = self.items(node.args, scope)
            named = {str(one.arg): self.value(one.value, scope) for one in node.keywords if one.arg}
            if len(named) < len(node.keywords):
                raise Outside
            if function is context.count:
                self._count(*args, *([named.pop("n")] if "n" in named else []), **named)
            elif exits.on_yield and len(args) == 2 - bool(named):
                if named:
                    args.append(variables.record(list(map(constant, named)), list(named.values())))
                exits.on_yield(ir.pack(args))
            else:
                raise Outside
        elif self.conditions and only_reports(node, scope):
            # The real function does each record that comes here, and so makes the report.
            self.handlers.check([node], scope, None)
            self._refuse(node, scope)
        elif exits.emit and exits.on_yield and callee and is_users(function):
            self.produced(self._entered(node, callee, scope), exits.on_yield, exits.emit)
        elif (
            isinstance(node.func, ast.Attribute)
            and node.func.attr in standard.MUTATORS - {"pop"}
            and not callee
        ):
            self.mutation(node, scope)
        else:
            self.check(self.value(node, scope))

    def _count(self, *args: Node, **named: Node) -> None:
        if named or not 0 < len(args) < 3:
            raise Outside
        name, amount = [*args, constant(1)][:2]
        name = ir.guard(
            ir.typed(name, str, tuple), (str, tuple).__contains__, "a counter's odd name"
        )
        amount = ir.guard(ir.typed(amount, int), lambda kind: kind is int, "a count that is no int")
        self.output.append(ir.Count(name, amount))


def _has_arm_that_jumps(statement: ast.If) -> bool:
    return any(arm and isinstance(arm[-1], _JUMPS) for arm in (statement.body, statement.orelse))


def _only_leaves(handler: ast.ExceptHandler, exits: _Exits) -> bool:
    """Tell whether an ``except`` clause abandons its record or item, and gives no pair or value."""
    has_result = any(isinstance(part, ast.Return) and part.value for part in ast.walk(handler))
    may_emit = exits.emit and syntax.has([handler], ast.Call)
    gives = syntax.has([handler], ast.Yield, ast.YieldFrom) or syntax.assigned(handler.body)
    if has_result or may_emit or gives or not exits.on_yield:
        return False
    return isinstance(handler.body[-1], ast.Return | ast.Continue)


def _imported(statement: ast.Import | ast.ImportFrom) -> Iterator[tuple[str, Any]]:
    """Give the variables that an import of standard modules assigns."""
    for alias in statement.names:
        name = str(statement.module) if isinstance(statement, ast.ImportFrom) else alias.name
        if not standard.is_pure_module(name):
            raise Outside
        value = importlib.import_module(name)
        if isinstance(statement, ast.ImportFrom):
            if not hasattr(value, alias.name):
                raise Outside
            value = getattr(value, alias.name)
        elif not alias.asname:
            value = importlib.import_module(name.partition(".")[0])
        yield str(syntax.bound_by(alias)), value
