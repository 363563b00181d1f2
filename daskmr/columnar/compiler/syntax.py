"""What the syntax of some code shows about its variables."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from daskmr.columnar.compiler.standard import (
    MUTATING_FUNCTIONS,
    MUTATORS,
    iterated_count,
    only_iterates,
)

COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
FUNCTIONS = (ast.Lambda, ast.FunctionDef, ast.AsyncFunctionDef)
#: The functions and methods whose result is a new object, or one that cannot change.
_MAKERS = frozenset(
    {"list", "dict", "set", "sorted", "Counter", "OrderedDict", "defaultdict", "deque", "copy"}
    | {"nlargest", "nsmallest", "most_common", "findall", "loads", "fromkeys"}
    | {"groupdict", "parse_qs", "parse_qsl"}
    | {name for name in dir(str) if not name.startswith("_")}
)
_SCALAR_MAKERS = frozenset({"abs", "bool", "float", "int", "len", "ord", "round", "str"})
#: The calls whose result goes on reading their arguments.
_VIEWS = frozenset({"enumerate", "filter", "items", "keys", "map", "reversed", "values", "zip"})

#: The calls that read an iterator to its end.
_DRAINS = frozenset(
    {"list", "tuple", "set", "frozenset", "dict", "Counter", "sorted", "sum", "min", "max", "join"}
    | {"extend", "update", "mean", "fmean", "median", "fsum", "nlargest", "nsmallest"}
)

IsStandard = Callable[[ast.expr], bool]


def is_understood(method: str) -> bool:
    """Tell whether this module takes a method of this name to be the standard one."""
    return is_maker(method) or method in _VIEWS | _DRAINS | MUTATORS or only_iterates(method)


def is_maker(method: str) -> bool:
    """Tell whether this module takes a method of this name to return a new object."""
    return method in _MAKERS | _SCALAR_MAKERS


def own_nodes(nodes: Iterable[ast.AST]) -> Iterator[ast.AST]:
    """Give all the parts of ``nodes``, except for the bodies of inner functions."""
    pending = list(nodes)
    while pending:
        yield (node := pending.pop())
        pending += _head(node) if isinstance(node, FUNCTIONS) else ast.iter_child_nodes(node)


def _head(function: ast.Lambda | ast.FunctionDef | ast.AsyncFunctionDef) -> list[ast.expr]:
    """Return a function's decorators and defaults, which are evaluated where it is defined."""
    defaults = *function.args.defaults, *filter(None, function.args.kw_defaults)
    return [*getattr(function, "decorator_list", ()), *defaults]


def has(nodes: Iterable[ast.AST], *types: type) -> bool:
    """Tell whether ``nodes`` have a part of one of these types."""
    return any(isinstance(node, types) for node in own_nodes(nodes))


def jumps(nodes: Iterable[ast.AST], *types: type) -> bool:
    """Tell whether a ``return``, ``break`` or ``continue`` of these types leaves ``nodes``."""
    for node in nodes:
        if isinstance(node, ast.For | ast.While):
            found = jumps(node.orelse, *types) or (ast.Return in types and has([node], ast.Return))
        else:
            parts = () if isinstance(node, ast.FunctionDef) else ast.iter_child_nodes(node)
            found = isinstance(node, types) or jumps(parts, *types)
        if found:
            return True
    return False


def loops_around(statement: ast.stmt, tree: ast.AST) -> list[ast.stmt]:
    """Return the loops of ``tree`` that hold ``statement``, which may be a rewritten copy."""
    start = statement.lineno, statement.col_offset
    loops = (one for one in ast.walk(tree) if isinstance(one, ast.For | ast.While))
    earlier = (one for one in loops if (one.lineno, one.col_offset) < start)
    return [one for one in earlier if statement.lineno <= (one.end_lineno or 0)]


def names(nodes: Iterable[ast.AST]) -> list[ast.Name]:
    """Return every name in ``nodes``."""
    return [part for node in nodes for part in ast.walk(node) if isinstance(part, ast.Name)]


def free_names(node: ast.AST) -> set[str]:
    """Return the names in ``node``, without its comprehensions' and its functions' own."""
    if isinstance(node, ast.Name):
        return {node.id}
    if isinstance(node, COMPREHENSIONS):
        return _free_inside(node) | free_names(node.generators[0].iter)
    if isinstance(node, FUNCTIONS):
        return _free_inside(node).union(*map(free_names, _head(node)))
    return set[str]().union(*map(free_names, ast.iter_child_nodes(node)))


def late_names(node: ast.AST) -> set[str]:
    """Return the free names that are read only as a function is called or a generator is run."""
    lazy = (one for one in own_nodes([node]) if isinstance(one, (*FUNCTIONS, ast.GeneratorExp)))
    return set[str]().union(*map(_free_inside, lazy)) & free_names(node)


def _free_inside(node: Any) -> set[str]:
    """Return the free names of a function's body, or of a comprehension but its first iterable."""
    if isinstance(node, FUNCTIONS):
        parts = [node.body] if isinstance(node, ast.Lambda) else node.body
        own = assigned(parts) | {
            one.arg for one in ast.iter_child_nodes(node.args) if isinstance(one, ast.arg)
        }
        return set[str]().union(*map(free_names, parts)) - own
    first = node.generators[0]
    others = (one for one in ast.iter_child_nodes(node) if one is not first)
    found = set[str]().union(*map(free_names, [first.target, *first.ifs, *others]))
    return found - assigned(clause.target for clause in node.generators)


def derived(word: object, name: str) -> str:
    """Return the name of a variable that serves ``name``. No other generated name is like it."""
    return f"_{word}_of_{name}_"


def assigned(nodes: Iterable[ast.AST]) -> set[str]:
    """Return the variables that ``nodes`` assign, apart from those of their comprehensions."""
    parts = list(own_nodes(nodes))
    inner = set(names(part.target for part in parts if isinstance(part, ast.comprehension)))
    return {name for part in parts if part not in inner and (name := bound_by(part))}


def bound_by(node: ast.AST) -> str | None:
    """Return the variable that ``node`` binds, if it does."""
    match node:
        case ast.Name(id=name, ctx=ast.Store() | ast.Del()) | ast.arg(arg=name):
            return name
        case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef():
            return node.name
        case ast.ExceptHandler() | ast.MatchAs() | ast.MatchStar():
            return node.name
        case ast.MatchMapping():
            return node.rest
        case ast.alias():
            return node.asname or node.name.partition(".")[0]
    return None


def name_of(callee: ast.expr) -> str:
    """Return the last word of a name or an attribute."""
    return getattr(callee, "id", None) or getattr(callee, "attr", "")


class Mutation(NamedTuple):
    """A change in place to ``root``, at ``depth`` 1, or to one of its items, at 2, and so on."""

    node: ast.stmt | ast.expr
    root: ast.expr
    depth: int
    #: What it puts in the object, or ``None`` if that cannot be told.
    stored: list[ast.expr] | None


def mutations(nodes: Iterable[ast.AST]) -> Iterator[Mutation]:
    """Give each change in place that ``nodes`` could make."""
    for part in (part for node in nodes for part in ast.walk(node)):
        match part:
            case ast.Call(func=ast.Attribute(value=owner, attr=method)) if method in MUTATORS:
                is_simple = method in ("append", "add", "setdefault", "pop", "remove", "sort")
                yield _mutation(
                    part, owner, part.args[method == "setdefault" :] if is_simple else None
                )
            case ast.Call(args=[owner, *rest]) if name_of(part.func) in MUTATING_FUNCTIONS:
                yield _mutation(part, owner, rest)
            case ast.Assign(targets=targets, value=value):
                for target in targets:
                    is_item = isinstance(target, ast.Subscript) and not has([target], ast.Slice)
                    stored = [value] if is_item else None
                    yield from (_mutation(part, one.value, stored) for one in _items_set(target))
            case ast.AugAssign(target=target):
                if isinstance(target, ast.Subscript):
                    yield _mutation(part, target.value, [])
                if not _needs_a_number(part):
                    yield _mutation(part, target, None)
            case ast.Delete(targets=targets):
                yield from (
                    _mutation(part, one.value, []) for t in targets for one in _items_set(t)
                )
            case ast.For() | ast.AnnAssign() | ast.comprehension():
                yield from (_mutation(one, one.value, None) for one in _items_set(part.target))


def _items_set(target: ast.expr) -> Iterator[ast.Subscript]:
    for part in ast.walk(target):
        if isinstance(part, ast.Subscript) and not isinstance(part.ctx, ast.Load):
            yield part


def _needs_a_number(statement: ast.AugAssign) -> bool:
    """Tell whether no list, set or dict could be the target."""
    if isinstance(statement.op, ast.Add | ast.Sub):
        return type(getattr(statement.value, "value", None)) in (int, float)
    return not isinstance(statement.op, ast.Mult | ast.BitOr | ast.BitAnd | ast.BitXor)


def _mutation(
    node: ast.stmt | ast.expr, owner: ast.expr, stored: list[ast.expr] | None
) -> Mutation:
    depth = 1
    while True:
        match owner:
            case (
                ast.Subscript(value=owner)
                | ast.Call(func=ast.Attribute(value=owner, attr="setdefault"))
            ):
                depth += 1
            case _:
                return Mutation(node, owner, depth, stored)


def mutated(nodes: Iterable[ast.AST], by_operators: bool = False) -> set[str]:
    """Return the names whose objects ``nodes`` change. ``x += y`` counts only ``by_operators``."""
    return {
        one.root.id
        for one in mutations(nodes)
        if isinstance(one.root, ast.Name)
        and (by_operators or one.root is not getattr(one.node, "target", None))
    }


def is_fresh(node: ast.expr, is_standard: IsStandard, depth: int = 1) -> bool:
    """Tell whether nothing else can refer to a changeable part of ``node``, down to ``depth``."""

    def are_fresh(*items: ast.expr, depth: int = depth - 1) -> bool:
        return not depth or all(is_fresh(item, is_standard, depth) for item in items)

    match node:
        case ast.Constant() | ast.JoinedStr() | ast.Compare() | ast.UnaryOp():
            return True
        case ast.Dict() if None in node.keys:  # The items of a ``**`` part are not copied.
            return depth == 1
        case (
            ast.List(elts=items)
            | ast.Set(elts=items)
            | ast.Tuple(elts=items)
            | ast.Dict(values=items)
        ):
            return are_fresh(*items)
        case ast.ListComp(elt=item) | ast.SetComp(elt=item) | ast.DictComp(value=item):
            return are_fresh(item)
        case ast.IfExp():
            return are_fresh(node.body, node.orelse, depth=depth)
        case ast.BinOp(op=ast.Mult(), left=ast.List(elts=[ast.Constant()])):
            return True
        case ast.BinOp() | ast.Subscript(slice=ast.Slice()):
            return depth == 1
        case ast.Call(func=callee, args=[ast.Call(func=inner)]) if (
            name_of(callee),
            name_of(inner),
        ) == ("next", "reader") and is_standard(callee):
            return is_standard(inner)
        case ast.Call(func=callee, args=args) if is_standard(callee):
            if name_of(callee) == "defaultdict" and len(args) == 1 and not node.keywords:
                made = (
                    args[0].body if isinstance(args[0], ast.Lambda) else ast.Call(args[0], [], [])
                )
                return are_fresh(made)
            has_start = args[1:] or node.keywords or ast.Starred in map(type, args)
            is_scalar = name_of(callee) in _SCALAR_MAKERS
            is_scalar |= name_of(callee) == "sum" and not has_start  # It may return its start.
            is_enough = depth == 1 or not (args or node.keywords or name_of(callee) == "copy")
            return is_scalar or (name_of(callee) in _MAKERS and is_enough)
    return False


def sources(nodes: Iterable[ast.AST]) -> dict[str, list[ast.expr | None]]:
    """Return what ``nodes`` assign to each variable, or ``None`` where it is not written out."""
    parts = [part for node in nodes for part in ast.walk(node)]
    given: dict[ast.AST, ast.expr] = {}
    for part in parts:
        if isinstance(part, ast.AnnAssign | ast.NamedExpr) and part.value:
            given[part.target] = part.value
        elif isinstance(part, ast.Assign):
            given.update(dict.fromkeys(part.targets, part.value))
        elif isinstance(part, ast.Tuple) and isinstance(value := given.get(part), ast.Tuple):
            given.update(() if has([part, value], ast.Starred) else zip(part.elts, value.elts))
    updated = {part.target for part in parts if isinstance(part, ast.AugAssign)}
    found: dict[str, list[ast.expr | None]] = {}
    for part in parts:
        if part not in updated and (name := bound_by(part)):
            found.setdefault(name, []).append(given.get(part))
    return found


def only_use(node: ast.expr, tree: ast.AST) -> ast.expr:
    """Return the one reader of a variable that is given only ``node``, or else ``node``."""
    for name, given in sources([tree]).items():
        if given == [node]:
            uses = [one for one in names([tree]) if one.id == name and type(one.ctx) is ast.Load]
            passed_on = (one.value for one in ast.walk(tree) if isinstance(one, ast.NamedExpr))
            return uses[0] if len(uses) == 1 and node not in passed_on else node
    return node


def tested(tree: ast.AST) -> set[ast.AST]:
    """Return the expressions of which only the truth matters."""
    found: set[ast.AST] = set()
    for node in ast.walk(tree):  # This meets each node before its parts.
        match node:
            case ast.If(test=one) | ast.IfExp(test=one) | ast.UnaryOp(ast.Not(), one):
                found.add(one)
            case ast.BoolOp() if node in found:
                found.update(node.values)
    return found


def borrowed(tree: ast.AST, is_standard: IsStandard) -> set[ast.AST]:
    """Return the expressions in ``tree`` to whose values no reference is kept."""
    found: set[ast.AST] = set()
    for node in ast.walk(tree):  # This meets each node before its parts.
        match node:
            case (
                ast.If(test=one) | ast.While(test=one) | ast.IfExp(test=one) | ast.Assert(test=one)
            ):
                found.add(one)
            case ast.Subscript(value=one) | ast.Starred(value=one) | ast.UnaryOp(operand=one):
                found.add(one)
            case ast.For(iter=one) | ast.YieldFrom(value=one) | ast.AugAssign(target=one):
                found.add(one)
            case ast.Compare():
                found.update([node.left, *node.comparators])
            case ast.Dict():
                found.update(value for key, value in zip(node.keys, node.values) if not key)
            case ast.BoolOp() if node in found:
                found.update(node.values)
            case ast.ListComp() | ast.SetComp() | ast.DictComp() | ast.GeneratorExp():
                if node in found or not isinstance(node, ast.GeneratorExp):
                    found.update(part for one in node.generators for part in (one.iter, *one.ifs))
            case ast.Call(func=callee, args=args):
                name = name_of(callee)
                if name in _VIEWS and node not in found:
                    continue
                if isinstance(callee, ast.Attribute):
                    found.add(callee.value)
                reads = name in (*_VIEWS, "len", "bool", "mean", "median", "nlargest", "nsmallest")
                if name in MUTATING_FUNCTIONS:
                    found.update(args[:1])
                elif (reads or only_iterates(name)) and name != "iter":
                    found.update(
                        args[: iterated_count(name, len(args))] if is_standard(callee) else ()
                    )
                    keys = (one.value for one in node.keywords if name not in _VIEWS)
                    found.update(key.value for key in keys if isinstance(key, ast.Attribute))
    return found


def drained(tree: ast.AST, is_standard: IsStandard, is_read_to_end: bool) -> set[ast.AST]:
    """Return the expressions in ``tree`` whose iterators are sure to be read to their ends.

    A call's function stands for the call too. ``is_read_to_end`` says that of what ``tree`` gives.
    """
    found: set[ast.AST] = set()
    for node in ast.walk(tree):  # This meets each node before its parts.
        match node:
            case ast.For(iter=one, body=body) if not jumps(body, ast.Break, ast.Return):
                if is_read_to_end or not has(body, ast.Yield, ast.YieldFrom):
                    found.add(one)
            case ast.YieldFrom(value=one) | ast.Return(value=ast.expr() as one) if is_read_to_end:
                found.add(one)
            case ast.ListComp() | ast.SetComp() | ast.DictComp() | ast.GeneratorExp():
                if node in found or not isinstance(node, ast.GeneratorExp):
                    found.update(clause.iter for clause in node.generators)
            case ast.Call(func=callee, args=args):
                name = name_of(callee)
                found.update([callee] if node in found else [])
                passes_on = node in found and name in ("enumerate", "filter", "map")
                if (name in _DRAINS or (passes_on and len(args) < 3)) and is_standard(callee):
                    found.update(args)
    return found
