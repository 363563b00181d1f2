"""Rewriting a loop that changes the entries of a dict or a list, so that it changes variables.

For variables the translator has kernels. A short list or dict that is written out becomes a
variable for each item.

A dict that starts empty may have any keys. But if a turn touches only the entry of one key, as
``d[k][0] += 1`` does, then no key depends on another. So the loop need only group by key what those
statements read. A function then runs them on each key's group, with a variable for the entry.
"""

from __future__ import annotations

import ast
from collections.abc import Sequence
from itertools import takewhile
from typing import Any, NamedTuple

from daskmr.columnar.compiler import idioms, syntax
from daskmr.columnar.compiler.ir import Node, Outside, constant
from daskmr.columnar.compiler.scope import Scope

_ENTRY = "_entry_"
_LEAVING = (ast.Return, ast.Break, ast.Continue, ast.Yield, ast.YieldFrom)
_INNER = (ast.Lambda, ast.FunctionDef, ast.NamedExpr, ast.While, ast.Try, ast.Delete)
_EMPTIES = ("set()", "Counter()", "float('inf')", "float('-inf')", "math.inf")


def with_items_apart(
    loop: ast.For, name: str, names: dict[Any, str], is_list: bool, scope: Scope
) -> ast.For | None:
    """Return ``loop`` with the variables ``names`` for the items of ``name``, if they suffice."""
    keys, place = list(names), syntax.derived("place", name)

    def is_item(node: ast.AST) -> bool:
        return isinstance(node, ast.Subscript) and getattr(node.value, "id", None) == name

    def change(node: ast.AST) -> ast.AST | None:
        match node:
            case ast.Subscript(slice=ast.Constant(value=key), ctx=ast.Load() | ast.Store()):
                if is_item(node) and type(key) in (int, str) and key in names:
                    variable = ast.Name(names[key], node.ctx)
                    scope.borrowed.update([variable] if node in scope.borrowed else [])
                    return variable
            case ast.Call(func=ast.Name(id="len"), args=[ast.Name() as one], keywords=[]):
                if (
                    one.id == name
                    and (found := scope.resolve(node.func))
                    and found.params[0] is len
                ):
                    return ast.Constant(len(keys))
            case ast.For() if not is_list and ast.unparse(node.iter) in (name, f"{name}.keys()"):
                # No key comes or goes, or else ``name`` would be left in the loop.
                if all(type(key) in (int, str) for key in keys):
                    over_keys: Any = idioms.parsed(f"for _ in {tuple(keys)!r}: pass", node)
                    over_keys.target, over_keys.body = node.target, node.body
                    over_keys.orelse = node.orelse
                    return idioms.replaced(over_keys, change)  # type: ignore[no-any-return]
            case (
                ast.AugAssign(target=item)
                | ast.Assign(targets=[item])
                | ast.Expr(value=ast.Call(func=ast.Attribute(value=item)))
            ) if is_item(item):
                assert isinstance(item, ast.Subscript)
                # An assignment may make a new key, and evaluates its value before the index.
                is_early = syntax.has([loop], ast.Try) or syntax.has([item], ast.Call)
                may_differ = isinstance(node, ast.Assign) and (is_early or not is_list)
                is_plain = not syntax.has([node], ast.NamedExpr, *syntax.COMPREHENSIONS, ast.Lambda)
                is_plain &= not isinstance(item.slice, ast.Constant | ast.Slice)
                if is_plain and not may_differ and all(type(key) in (int, str) for key in keys):
                    # Looking the key up among the places fails just where the statement would.
                    places = keys if is_list else dict(zip(keys, range(len(keys))))
                    found_place: Any = idioms.parsed(f"{place} = {places!r}[0]", node)
                    found_place.value.slice = idioms.replaced(item.slice, change)
                    statements = [found_place, among(node, ast.unparse(item), 0, len(keys))]
                    return ast.If(ast.copy_location(ast.Constant(True), node), statements, [])
        return None

    def among(statement: ast.stmt, item: str, low: int, high: int) -> ast.stmt:
        """Return ``statement`` for whichever of these places it changes."""
        if high - low > 1:
            middle = (low + high) // 2
            choice: Any = idioms.parsed(f"if {place} < {middle}: pass", statement)
            choice.body = [among(statement, item, low, middle)]
            choice.orelse = [among(statement, item, middle, high)]
            return choice  # type: ignore[no-any-return]

        def as_variable(node: Any) -> ast.AST | None:
            is_same = is_item(node) and ast.unparse(node) == item
            return ast.Name(names[keys[low]], node.ctx) if is_same else None

        return idioms.replaced(idioms.replaced(statement, as_variable), change)

    new = idioms.replaced(loop, change)
    return None if name in _ids([new]) else new


def has_own_items(name: str, loop: ast.For, scope: Scope) -> bool:
    """Tell whether only ``name`` leads to each of its items, which are new when ``loop`` starts."""

    def is_loop(one: ast.stmt) -> bool:  # It may have been rewritten since.
        return type(one) is ast.For and (one.lineno, one.col_offset) == (
            loop.lineno,
            loop.col_offset,
        )

    suites = (getattr(one, "body", None) for one in ast.walk(scope.tree))
    suite = next((one for one in suites if type(one) is list and any(map(is_loop, one))), [])
    match [one for one in takewhile(lambda one: not is_loop(one), suite) if name in _ids([one])]:
        case [
            *_,
            ast.Assign(targets=[ast.Name(id=target)], value=source)
            | ast.AnnAssign(target=ast.Name(id=target), value=ast.expr() as source),
        ]:
            return target == name and syntax.is_fresh(source, scope.is_standard, 2)
    return False


class ByKey(NamedTuple):
    """A loop that only groups rows into a dict of lists, and the function from rows to an entry."""

    loop: ast.For
    function: ast.FunctionDef


def by_key(loop: ast.For, name: str, groups: str, scope: Scope) -> ByKey:
    """Make a loop fill ``groups`` in place of the empty dict ``name``, or raise ``Outside``."""
    if loop.orelse or syntax.has([loop], ast.Return) or name in syntax.assigned([loop]):
        raise Outside
    run = _run_of(name, loop.body)
    own = syntax.assigned(run)
    inside = set(syntax.names(run))
    outside = {one.id for one in syntax.names([scope.tree, loop]) if one not in inside}
    if (
        syntax.has(run, *_LEAVING, *_INNER)
        or own & (outside | scope.variables.keys())
        or syntax.mutated(run) - own - {name}
        or not all(_is_set_first(one, run) for one in own)
    ):
        raise Outside
    entry = _Entry(name, run, _default(name, scope))
    if _ids([entry.key]) & syntax.sources(run).keys() or syntax.has([entry.key], ast.Call):
        raise Outside
    first, later = entry.first_turn(), entry.later_turn()
    varying = syntax.assigned([loop]) | syntax.mutated([loop], by_operators=True)
    row = "".join(f"{one}, " for one in sorted(_ids(first + later) & varying - own))
    target = row or "_row_"
    function: Any = idioms.parsed(
        f"def _of_rows_(_rows_):\n {target} = _rows_[0]\n"
        f" for {target} in _rows_{'' if entry.is_made_apart else '[1:]'}: pass\n return {_ENTRY}",
        run[0],
    )
    function.body[1].body += later
    function.body[1:1] = first
    grouping = idioms.parsed(
        f"{groups}.setdefault(({ast.unparse(entry.key)}), []).append(({row or 0}))", run[0]
    )
    new = {one: grouping if one is run[0] else ast.Pass() for one in run}
    return ByKey(idioms.replaced(loop, new.get), function)  # type: ignore[arg-type]


def as_loop(tree: ast.AST) -> ast.FunctionDef | None:
    """Turn an ``add(total, item)`` that changes and returns ``total`` into a loop over items."""
    match tree:
        case ast.FunctionDef(
            args=ast.arguments(posonlyargs=[], args=[ast.arg(arg=total), ast.arg(arg=item)]),
            body=[*body, ast.Return(value=ast.Name(id=returned)) as last],
        ) if returned == total in syntax.mutated(body) - syntax.assigned(body):
            own = syntax.assigned(body) - {item}
            if syntax.has(body, ast.Return, ast.Yield, ast.YieldFrom, ast.Global, ast.Nonlocal):
                return None
            if all(name in _ids(body) and _is_set_first(name, body) for name in own):
                text = f"def {tree.name}({total}, _items_):\n for {item} in _items_: pass"
                function: Any = idioms.parsed(text, tree)
                function.body[0].body = body
                function.body.append(last)
                return function  # type: ignore[no-any-return]
    return None


def _ids(nodes: Sequence[ast.AST]) -> set[str]:
    """Return the names that ``nodes`` read or bind, a lambda's parameters among them."""
    return {one.id for one in syntax.names(nodes)} | syntax.sources(nodes).keys()


def _run_of(name: str, suite: list[ast.stmt]) -> list[ast.stmt]:
    """Return the fewest statements in a row with all uses of ``name``, and of what they assign."""
    places = [n for n, one in enumerate(suite) if name in _ids([one])]
    if not places:
        raise Outside
    if len(places) == 1 and isinstance(only := suite[places[0]], ast.If | ast.For):
        head = only.test if isinstance(only, ast.If) else only.iter
        arms = [arm for arm in (only.body, only.orelse) if name in _ids(arm)]
        if name not in _ids([head]) and len(arms) == 1:
            return _run_of(name, arms[0])
    start, stop = places[0], places[-1] + 1
    while _ids(suite[stop:]) & syntax.assigned(suite[start:stop]):
        stop += 1
    return suite[start:stop]


def _is_set_first(name: str, run: list[ast.stmt]) -> bool:
    """Tell whether a variable's value from an earlier turn cannot matter."""
    first = next(one for one in run if name in _ids([one]))
    return isinstance(first, ast.Assign) and name in syntax.assigned([first]) - _ids([first.value])


def _default(name: str, scope: Scope) -> ast.expr | None:
    """Return what makes an entry of a ``defaultdict``, or ``None`` for a plain dict."""
    if scope.owned[name] is dict:
        return None
    match syntax.sources([scope.tree]).get(name):
        case [ast.Call(args=[factory], keywords=[])] if not any(
            map(scope.has_variable, _ids([factory]))
        ):
            if not isinstance(factory, ast.Lambda):
                return ast.copy_location(ast.Call(factory, [], []), factory)
            if not ast.unparse(factory.args):
                return factory.body
    raise Outside


def missing(name: ast.Name, scope: Scope) -> Node | None:
    """Return the number that a filled ``defaultdict`` gives for a missing key, or None.

    It need not be stored if the function only indexes the dict, and so cannot tell its keys.
    """
    if name.id not in scope.defaulting:
        return None
    parts = list(ast.walk(scope.tree))
    indexed = {one.value for one in parts if isinstance(one, ast.Subscript)}
    uses = [one for one in syntax.names([scope.tree]) if one.id == name.id and one not in indexed]
    loops = (one for one in parts if isinstance(one, ast.For))
    line = getattr(name, "lineno", 0)
    around = [one for one in loops if not line or one.lineno <= line <= (one.end_lineno or line)]
    if len(uses) != 1 or name.id in syntax.mutated(around) or syntax.has(scope.body, ast.Delete):
        return None
    match syntax.sources([scope.tree]).get(name.id):
        case [ast.Call(args=[factory], keywords=[])] if found := scope.resolve(factory):
            is_plain = any(found.params[0] is kind for kind in (int, float))
            return constant(found.params[0]()) if is_plain else None
    return None


class _Entry:
    """Writes the statements ``run`` with a variable in place of the entry of the dict ``name``."""

    def __init__(self, name: str, run: list[ast.stmt], default: ast.expr | None) -> None:
        self._name, self._run, self._default = name, run, default
        self._alias = ""
        uses = [one for part in run for one in ast.walk(part) if self._key_in(one)]
        keys = {ast.dump(key): key for one in uses if (key := self._key_in(one))}
        if len(keys) != 1 or len(uses) != [one.id for one in syntax.names(run)].count(name):
            raise Outside
        (self.key,) = keys.values()
        self._tests = [one for one in uses if not isinstance(one, ast.Subscript)]
        if default and (self._tests or not _surely_reads(run[0], name)):
            raise Outside
        match run[0]:
            case ast.If(
                test=ast.Compare(ops=[ast.NotIn()]) as test,
                body=[ast.Assign(targets=[ast.Subscript() as target], value=value)],
                orelse=[],
            ) if test in uses and target in uses and name not in _ids([value]):
                self._default, self._run = value, run[1:]
            case _ if _surely_reads(run[0], name):
                match [one for one in ast.walk(run[0]) if one in uses]:
                    case [ast.Call(func=ast.Attribute(attr="setdefault"), args=[_, value])]:
                        self._default = value
        match self._run:
            case [ast.Assign(targets=[ast.Name(id=alias)], value=value), *rest] if (
                self._default
                and value in uses
                and not isinstance(value, ast.Compare)
                and _ids(rest).isdisjoint([name])
                and alias in syntax.mutated(rest) - syntax.assigned(rest)
            ):
                self._alias, self._run = alias, rest

    @property
    def is_made_apart(self) -> bool:
        """Whether ``first_turn`` only makes the entry, so that the first row is still to do."""
        return self._default is not None

    def _key_in(self, node: ast.AST) -> ast.expr | None:
        """Return the key, if ``node`` is one of the ways to reach an entry."""
        match node:
            case (
                ast.Subscript(value=ast.Name(id=self._name), slice=key)
                | ast.Compare(
                    left=key, ops=[ast.In() | ast.NotIn()], comparators=[ast.Name(id=self._name)]
                )
            ) if not isinstance(key, ast.Slice):
                return key
            case ast.Call(
                func=ast.Attribute(value=ast.Name(id=self._name), attr="get" | "setdefault"),
                args=[key, *rest],
                keywords=[],
            ) if len(rest) < 2 and all(map(_cannot_fail, rest)):
                return key
        return None

    def first_turn(self) -> list[ast.stmt]:
        """Return the statements for a key's first row, before which it has no entry."""
        if self._default:
            made: Any = idioms.parsed(f"{_ENTRY} = 0", self._default)
            made.value = self._default
            return [made]
        # Every test must come before the entry is stored, or else its answer is not known.
        stores = [one.node for one in syntax.mutations(self._run) if one.depth == 1]
        ends = [(one.end_lineno, one.end_col_offset) for one in stores]
        for test in self._tests:
            is_late = any(end <= (test.lineno, test.col_offset) for end in ends)  # type: ignore[attr-defined]
            is_late |= syntax.has(self._run, ast.For)
            if is_late or syntax.name_of(getattr(test, "func", self.key)) == "setdefault":
                raise Outside
        # The last statement refuses a record in which this turn has made no entry.
        return [*self._written(is_there=False), idioms.parsed(f"{_ENTRY} is None", self.key)]

    def later_turn(self) -> list[ast.stmt]:
        """Return the statements for a row whose key has an entry."""
        return self._written(is_there=True)

    def _written(self, is_there: bool) -> list[ast.stmt]:
        def change(node: ast.AST) -> ast.AST | None:
            if isinstance(node, ast.BoolOp) and self._key_in(node.values[0]):
                first, *rest = (idioms.replaced(one, change) for one in node.values)
                if getattr(first, "value", None) is isinstance(node.op, ast.And):
                    return ast.BoolOp(node.op, rest) if rest[1:] else rest[0]
            if isinstance(node, ast.Name) and node.id == self._alias:
                return ast.Name(_ENTRY, node.ctx)
            if not self._key_in(node):
                return None
            if isinstance(node, ast.Compare):
                return ast.Constant(is_there == isinstance(node.ops[0], ast.In))
            if isinstance(node, ast.Call) and not is_there:
                return node.args[1] if node.args[1:] else ast.Constant(None)
            return ast.Name(_ENTRY, getattr(node, "ctx", ast.Load()))

        return [idioms.replaced(one, change) for one in self._run]


def _cannot_fail(node: ast.expr) -> bool:
    """Tell whether ``node`` is a default that need not be evaluated where it is not used."""
    match node:
        case ast.Tuple(elts=items) | ast.List(elts=items):
            return all(map(_cannot_fail, items))
        case ast.Dict():
            return all(isinstance(key, ast.Constant) for key in node.keys) and all(
                map(_cannot_fail, node.values)
            )
    text = ast.unparse(node).removeprefix("-")
    return isinstance(node, ast.Constant | ast.Name) or text in _EMPTIES or text.isdigit()


def _surely_reads(statement: ast.stmt, name: str) -> bool:
    """Tell whether every way through ``statement`` reaches the dict ``name``."""
    head = statement.test if isinstance(statement, ast.If) else statement
    is_chain = any(isinstance(one, ast.Compare) and one.ops[1:] for one in ast.walk(head))
    may_skip = syntax.has(
        [head], ast.BoolOp, ast.IfExp, ast.For, ast.Assert, *syntax.COMPREHENSIONS
    )
    return name in _ids([head]) and not is_chain and not may_skip
