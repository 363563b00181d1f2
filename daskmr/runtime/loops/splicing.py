"""Splicing the body of a callback into a loop over its records.

A call makes a frame and a generator for each record. The spliced loop makes neither:

    for record_key, record_value in records:
        try:
            (unbind the local variables, and bind the parameters)
            while True:
                (the body, in which each `return` is a `break`)
                break
            (give the pairs that it returned)
        except FAILURES as error:
            fail(error, record_key, record_value)

What takes the place of ``yield key, value`` is the caller's choice, as an ``Emit``. A function that
could tell the difference is refused.
"""

from __future__ import annotations

import ast
import heapq
import inspect
import math
import pickle
import textwrap
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import zip_longest
from types import FunctionType, MethodType
from typing import Any

from daskmr.columnar.compiler.ir import Refusal
from daskmr.columnar.compiler.rewriting import PREFIX, SEARCH, UNKNOWN, Rewritten, statements
from daskmr.columnar.compiler.source import Library
from daskmr.columnar.compiler.syntax import FUNCTIONS, assigned, own_nodes
from daskmr.memory.batches import SHORT
from daskmr.memory.copying import SCALARS
from daskmr.plan.steps import Inner, without_key
from daskmr.runtime.loops.shapes import members
from daskmr.serialize.inspection import has_placeholder

#: Returns the statements for one pair, given its key and value as names, constants and displays.
Emit = Callable[[ast.expr, ast.expr], str]

_ = PREFIX
#: The first parameters of a loop. It also needs those of ``shapes.NAMES``.
PARAMETERS = (
    "records",
    "callback",
    "unpack",
    "ranks",
    "items_of",
    "as_pair",
    "failures",
    "fail",
    "counters",
    "ended",
)
#: These are finished with their ``key=`` by the time that they return.
_RANKING = min, max, sorted, heapq.nlargest, heapq.nsmallest
#: These are finished with a generator expression that gives their items.
_EAGER = *_RANKING, sum, any, all, list, tuple, set, frozenset, dict, Counter, math.fsum


def function_in(callback: Any) -> Any:
    """Return the function that a method or a ``partial`` calls, or else ``callback`` itself."""
    callback = callback.func if type(callback) is partial else callback
    return callback.__func__ if type(callback) is MethodType else callback


def _bindings(callback: Any, function: FunctionType, key: str, value: str) -> dict[str, str]:
    """Return an expression for each parameter. A default is read anew, as a call would read it."""
    where, given, named = f"{_}callback", [], {}
    if type(callback) is partial:
        given = [f"{where}.args[{index}]" for index in range(len(callback.args))]
        named = {name: f"{where}.keywords[{name!r}]" for name in callback.keywords}
        where, callback = f"{where}.func", callback.func
    if type(callback) is MethodType:
        given.insert(0, f"{where}.__self__")
    code, given = function.__code__, [*given, key, value]
    positional = code.co_varnames[: code.co_argcount]
    names = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    defaults = range(-len(function.__defaults__ or ()), 0)
    bound = {positional[index]: f"{where}.__defaults__[{index}]" for index in defaults}
    bound |= {name: f"{where}.__kwdefaults__[{name!r}]" for name in function.__kwdefaults__ or ()}
    bound |= named | dict(zip(positional, given))
    is_clash = named.keys() & positional[: max(len(given), code.co_posonlyargcount)]
    has_stars = code.co_flags & (inspect.CO_VARARGS | inspect.CO_VARKEYWORDS)
    if is_clash or has_stars or len(given) > len(positional) or bound.keys() != set(names):
        raise Refusal("its parameters are unusual")
    return bound


def _refuse_lasting_closures(rewritten: Rewritten) -> None:
    """All records share the loop's variables, so no closure over one may outlast its record."""
    function, body = rewritten.function, rewritten.body
    nodes = [node for statement in body for node in ast.walk(statement)]
    used_up: list[Any] = []
    for node in nodes:
        match node:
            case ast.For(iter=it) | ast.YieldFrom(value=it) | ast.Assign([ast.Tuple()], value=it):
                used_up.append(it)
            case ast.Return(value=ast.GeneratorExp() as returned) if node in own_nodes(body):
                used_up.append(returned)
            case ast.FunctionDef() if node.name.startswith(SEARCH):
                used_up.append(node)
            case ast.Call():
                used_up += _used_up_by(node, rewritten.value_of)
    captured = set(function.__code__.co_cellvars)
    for node in nodes:
        if isinstance(node, (*FUNCTIONS, ast.GeneratorExp)) and node not in used_up:
            names = {name.id for name in ast.walk(node) if isinstance(name, ast.Name)}
            if names & captured:
                raise Refusal("a closure may outlast its record")


def _used_up_by(call: ast.Call, value_of: Callable[[ast.expr], Any]) -> Iterator[ast.expr]:
    """Yield the functions and generator expressions that ``call`` is sure not to keep."""
    match call.func:
        case ast.Attribute(separator, "join") if type(value_of(separator)) is str:
            function: Any = list
        case called:
            function = value_of(called)
    if any(function is each for each in _RANKING):
        yield from (each.value for each in call.keywords if each.arg == "key")
    if function is next:
        yield from call.args[:1]
    place = int(function is heapq.nlargest or function is heapq.nsmallest)
    if any(function is each for each in _EAGER) and len(call.args) == place + 1:
        yield call.args[place]


def _locals(function: FunctionType, body: list[ast.stmt]) -> set[str]:
    """Return the local variables, without those of comprehensions, which new Pythons list too."""
    targets = (node.target for node in own_nodes(body) if isinstance(node, ast.comprehension))
    hidden = assigned(targets) - assigned(body)
    return {*function.__code__.co_varnames, *function.__code__.co_cellvars} - hidden


def _gives_pairs_last(body: list[ast.stmt], is_generator: bool) -> bool:
    """Tell whether a call is over, and so cannot fail, once it has given its first pair."""
    if not is_generator:
        returned = (node.value for node in own_nodes(body) if isinstance(node, ast.Return))
        return all(map(_is_list, returned))
    last = set()

    def visit(block: list[ast.stmt], is_last: bool) -> None:
        for node, following in zip_longest(block, block[1:]):
            returns = isinstance(following, ast.Return) and not following.value
            ends = is_last and (following is None or returns)
            if isinstance(node, ast.Expr) and (ends or returns):
                last.add(node.value)
            elif isinstance(node, ast.If):
                visit(node.body, ends)
                visit(node.orelse, ends)
            elif isinstance(node, ast.Try) and not node.finalbody:
                visit(node.body, ends and not node.orelse)
                for other in (node.orelse, *(handler.body for handler in node.handlers)):
                    visit(other, ends)

    visit(body, True)
    given = (node for node in own_nodes(body) if isinstance(node, ast.Yield | ast.YieldFrom))
    return all(isinstance(node, ast.Yield) and node in last for node in given)


def _is_list(node: ast.expr | None) -> bool:
    if isinstance(node, ast.IfExp):
        return _is_list(node.body) and _is_list(node.orelse)
    return node is None or isinstance(node, ast.List | ast.ListComp | ast.Constant)


class _Body(ast.NodeTransformer):
    """Rewrites the ``yield`` and ``return`` statements of a function."""

    def __init__(self, emit: Emit, is_generator: bool, catches_all: bool) -> None:
        self._emit, self._is_generator, self._catches_all = emit, is_generator, catches_all
        #: How many loops are around the statement in hand, and how many ``try`` or ``with``.
        self._loops = self._handlers = 0
        self.returns_from_loops = 0
        self.returns_pairs = False
        #: Whether a handler is around some pair, and might swallow what is raised in giving it.
        self.may_swallow = False

    def block(self, body: list[ast.stmt]) -> list[ast.stmt]:
        done = (self.visit(statement) for statement in body)
        return [each for some in done for each in (some if isinstance(some, list) else [some])]

    def visit(self, node: ast.AST) -> Any:
        if isinstance(node, FUNCTIONS):
            return node
        if isinstance(node, ast.Yield | ast.YieldFrom):
            raise Refusal("it uses the value of a yield")
        is_handler = isinstance(node, ast.Try | ast.TryStar | ast.With)
        self._handlers += is_handler
        changed = super().visit(node)
        self._handlers -= is_handler
        return changed

    def visit_For(self, node: ast.For | ast.While) -> list[ast.stmt]:
        self.visit(node.iter if isinstance(node, ast.For) else node.test)
        before, self._loops = self.returns_from_loops, self._loops + 1
        node.body = self.block(node.body)
        self._loops -= 1
        has_return = self.returns_from_loops > before
        node.orelse = self.block(node.orelse)
        return [node, *statements(f"if {_}is_over: break" * has_return, node)]

    visit_While = visit_For

    def visit_Return(self, node: ast.Return) -> list[ast.stmt]:
        self.returns_from_loops += bool(self._loops)
        leave = statements(f"{_}is_over = True; break" if self._loops else "break", node)
        return [*self._returned(node.value, node), *leave]

    def _returned(self, value: ast.expr | None, place: ast.stmt) -> list[ast.stmt]:
        match value:
            case _ if value and self._is_generator:
                return [ast.copy_location(ast.Expr(self.visit(value)), place)]
            case ast.IfExp(test, then, otherwise):
                arms = self._returned(then, place), self._returned(otherwise, place)
                return [ast.copy_location(ast.If(test, *arms), place)]
            case None if self._is_generator:
                return []
            case ast.List([ast.Tuple([_, _]) as pair]) if members(pair) and not self._handlers:
                return self._given(pair, place)
        self.returns_pairs = True
        return [_assigned("returned", value or ast.Constant(None), place)]

    def visit_Expr(self, node: ast.Expr) -> Any:
        if not isinstance(node.value, ast.Yield | ast.YieldFrom):
            return self.generic_visit(node)
        value = self.visit(node.value.value or ast.Constant(None))
        is_single = isinstance(node.value, ast.Yield)
        if is_single and isinstance(value, ast.Tuple) and len(value.elts) == 2 and members(value):
            return self._given(value, node)
        if self._handlers and self._catches_all:
            raise Refusal("it could catch the error for something that is not a pair")
        if is_single:
            return [_assigned("item", value, node), *self.checked_item("None", node)]
        loop: Any = statements(f"for {_}item in _: pass", node)[0]
        loop.iter, loop.body = value, self.checked_item("None", node)
        return loop

    def _given(self, pair: ast.Tuple, place: ast.stmt) -> list[ast.stmt]:
        """Return the statements for ``yield pair``. Its parts are computed first, in order."""
        first: list[ast.stmt] = []

        def named(node: Any) -> ast.expr:
            if display := members(node):
                display[2][:] = map(named, display[2])
            elif not _is_short_literal(node):
                first.append(_assigned(name := f"leaf{len(first)}", node, place))
                return ast.Name(_ + name)
            return node  # type: ignore[no-any-return]

        key, value = map(named, pair.elts)
        return [*first, *self._emitted(self._emit(key, value), place)]

    def _emitted(self, source: str, place: ast.AST) -> list[ast.stmt]:
        """Parse the code that gives a pair. What it raises, as on ``close``, ends the loop."""
        if self._handlers:
            self.may_swallow = True
            noting = f"except {_}BaseException as {_}raised: {_}escaped = {_}raised; raise"
            source = f"try:\n{textwrap.indent(source, ' ')}\n{noting}"
        return statements(source, place)

    def checked_item(self, returned: str, place: ast.AST) -> list[ast.stmt]:
        """Return the statements that give an ``item`` which may be no pair."""
        item, key, value = f"{_}item", f"{_}leaf0", f"{_}leaf1"
        is_pair = f"{_}type({item}) is {_}tuple and {_}len({item}) == 2"
        check = f"{key}, {value} = {item} if {is_pair} else {_}as_pair({item}, {returned})"
        return self._emitted(f"{check}\n{self._emit(ast.Name(key), ast.Name(value))}", place)


def _is_short_literal(node: ast.expr) -> bool:
    value = node.value if isinstance(node, ast.Constant) else node
    return len(value) < SHORT if type(value) is str else type(value) in SCALARS


def _assigned(name: str, value: ast.expr, place: ast.AST) -> ast.stmt:
    statement: Any = statements(f"{_}{name} = 0", place)[0]
    statement.value = value
    return statement  # type: ignore[no-any-return]


class Splicer:
    """Makes loops for one callback, or raises ``Refusal``.

    If it ``skips`` records that fail, ``fail`` also gets the counters as the record found them.
    """

    def __init__(self, inner: Inner, library: Library, skips: bool) -> None:
        callback, unpacks = inner.fn, inner.unpack not in (None, without_key)
        function = function_in(callback)
        if type(function) is not FunctionType or has_placeholder(callback):
            raise Refusal("it is not a function")
        owner = callback.__self__ if type(callback) is MethodType else UNKNOWN
        self._rewritten = rewritten = Rewritten(function, library, owner)
        #: Each loop changes its own copy, and unpickling is the quickest way to make one.
        self._body = pickle.dumps(rewritten.body)
        _refuse_lasting_closures(rewritten)
        key = "None" if inner.unpack else f"{_}key"
        given = (f"{_}leaf0", f"{_}leaf1") if unpacks else (key, f"{_}value")
        bound = _bindings(callback, function, *given)
        self._start = [f"{', '.join(given)} = {_}unpack({_}key, {_}value)"] * unpacks
        if skips:
            if not _gives_pairs_last(rewritten.body, inspect.isgeneratorfunction(function)):
                raise Refusal("it may fail after it has given a pair")
            self._start.append(f"{_}counted = {_}counters and {_}dict.copy({_}counters) or None")
        if others := sorted(_locals(function, rewritten.body) - bound.keys()):
            self._start += [f"{' = '.join(others)} = None", f"del {', '.join(others)}"]
        self._start += [f"{name} = {value}" for name, value in bound.items()]

    def loop(self, emit: Emit, parameters: Sequence[str]) -> Callable[..., Any]:
        """Return a generator function of ``PARAMETERS`` and then ``parameters``.

        It calls ``ended()`` if there was no record.
        """
        rewritten, place = self._rewritten, self._rewritten.place
        caught = (n.type for n in own_nodes(rewritten.body) if isinstance(n, ast.ExceptHandler))
        catches_all = any(not kind or "BaseException" in ast.unparse(kind) for kind in caught)
        body = _Body(emit, inspect.isgeneratorfunction(rewritten.function), catches_all)
        spliced = body.block(pickle.loads(self._body))
        has_finally = any(getattr(node, "finalbody", None) for node in own_nodes(spliced))
        has_with = any(isinstance(node, ast.With) for node in own_nodes(spliced))
        if (body.returns_from_loops or body.returns_pairs) and (has_finally or has_with):
            raise Refusal("a return may be cancelled on its way out")
        start = self._start + [f"{_}is_over = False"] * bool(body.returns_from_loops)
        start += [f"{_}returned = None"] * body.returns_pairs
        start += [f"{_}escaped = None"] * body.may_swallow
        names = ", ".join([*(_ + name for name in PARAMETERS), *parameters])
        function: Any = statements(_LOOP.format(names, "; ".join(start), _=_), place)[0]
        record = function.body[1].body[0].body
        record[-2].body[:0] = spliced
        if body.returns_pairs:
            record[-1].body[0].body = body.checked_item(f"{_}returned", place)
        else:
            del record[-1]
        record += statements(
            f"if {_}escaped is not None: raise {_}escaped" * body.may_swallow, place
        )
        return rewritten.compiled(function.args, function.body)


_LOOP = """
def loop({}):
    {_}key, {_}counted = {_}ended, None
    for {_}key, {_}value in {_}records:
        try:
            {}
            while True:
                break
            if {_}returned is not None:
                for {_}item in (
                    {_}returned if {_}type({_}returned) is {_}list else {_}items_of({_}returned)
                ):
                    pass
        except {_}failures as {_}error:
            {_}fail({_}error, {_}key, {_}value, {_}counted)
    if {_}key is {_}ended:
        {_}ended()
    yield from ()
"""
