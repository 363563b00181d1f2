"""Statements that change a task's own instance, such as ``self.counts[word] += 1``.

Such a statement is *deferred*. Compiled code evaluates its *operands*, the parts that do not
involve what it changes. After the batch, Python runs the statement itself on each row of operands,
in the order of the records. That is exact if nothing that is compiled reads what it changes.

If all that is done to an attribute is to add ints to it, or to its items, each key's amounts are
summed in columns. The statement then runs once for each key, where that key first came.
``runtime.compiled.backlog`` carries such sums from batch to batch where it can.
"""

from __future__ import annotations

import ast
import copy
import dis
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable
from functools import cached_property, partial
from typing import Any

from daskmr.columnar.compiler import ir, standard, syntax
from daskmr.columnar.compiler.expressions import Expressions
from daskmr.columnar.compiler.handlers import Handlers, overlap, within
from daskmr.columnar.compiler.ir import Node, Outside
from daskmr.columnar.compiler.purity import is_users
from daskmr.columnar.compiler.scope import Scope
from daskmr.core.classes import lazy_dataclass
from daskmr.serialize.state.variables import Variables

#: The statements that only add their last operand to ``S``, or to the item under their others.
_ADDITIONS = frozenset(
    ast.dump(ast.parse(text).body[0]).replace("Store", "Load")
    for text in (
        *("S += _0", "S = S + _0", "S[_0] += _1", "S[_0][_1] += _2", "S[_0] = S.get(_0, _1) + _2"),
        "if _0 in S: S[_0] += _1\nelse: S[_0] = _1",
        "if _0 not in S: S[_0] = _1\nelse: S[_0] += _1",
    )
)
_BRANCHES = (ast.If, ast.IfExp, ast.BoolOp, ast.Compare)
_STORES = frozenset({"STORE_ATTR", "STORE_SUBSCR", "STORE_GLOBAL"})
_DISPLAYS = (ast.List, ast.Set, ast.Dict)
#: What a deferred statement cannot have, since it would affect the rest of the function.
_BARRED = (ast.Yield, ast.YieldFrom, ast.Return, ast.Break, ast.Continue, ast.Raise, ast.Assert)


@lazy_dataclass(eq=False)
class Site:
    """A deferred statement, in which the operands have become ``_0``, ``_1`` and so on."""

    statement: ast.stmt
    scope: Scope
    #: What its other names stand for.
    captured: dict[str, Any]
    #: The attributes that it involves.
    attributes: list[ast.Attribute]
    #: For each operand, whether the statement only takes its items, and keeps no reference to it.
    are_borrowed: list[bool]
    #: Whether it is one of ``_ADDITIONS``. In the end, whether its amounts may be summed too.
    adds: bool = False
    #: Whether it cannot fail and is the only use of its dict, so that it can wait for many batches.
    is_held: bool = False
    #: Whether all that is added to its attribute is sure to be ints, in the real function too.
    is_integral: bool = False

    @property
    def attribute(self) -> str:
        """The name of the first attribute. An addition has no other."""
        return self.attributes[0].attr

    def amounts(self, operands: list[Any]) -> list[Any]:
        """Return those of an addition's operands that it adds, or that a new key starts from."""
        is_augmented = isinstance(self.statement, ast.AugAssign)
        return operands[-1:] if is_augmented else operands[1:] or operands

    @property
    def total(self) -> Any:
        """What the instance now has as that attribute."""
        return getattr(self.captured[syntax.name_of(self.attributes[0].value)], self.attribute)

    @total.setter
    def total(self, value: Any) -> None:
        setattr(self.captured[syntax.name_of(self.attributes[0].value)], self.attribute, value)

    @cached_property
    def function(self) -> Callable[[tuple[Any, ...]], None]:
        """Runs the statement on a tuple of operands. A traceback shows the user's line."""
        names = "".join(f"_{number}, " for number in range(len(self.are_borrowed)))
        module = ast.parse(f"def {self.scope.function.__name__}(operands): ({names}) = operands")
        definition: Any = module.body[0]
        definition.body.append(self.statement)
        filename = self.scope.function.__code__.co_filename
        code = compile(ast.fix_missing_locations(module), filename, "exec", dont_inherit=True)
        found: dict[str, Any] = {}
        exec(code, self.captured, found)
        return found[definition.name]  # type: ignore[no-any-return]


class Deferring:
    """Finds and translates the deferred statements of one routine."""

    def __init__(self, translator: Expressions) -> None:
        self._translator = translator
        self._sites: list[Site] = []
        #: Those in a ``try``. They must be unable to fail, since it is too late for its clauses.
        self._tried: list[Site] = []
        self._changed: dict[Scope, set[str]] = {}

    @property
    def has_any(self) -> bool:
        """Whether a statement has been deferred so far."""
        return bool(self._sites)

    def _state_in(self, nodes: Iterable[ast.AST], scope: Scope) -> list[ast.Attribute]:
        """Return each mention of an attribute of the instance that the function changes."""
        if scope not in self._changed:
            roots = [one.root for one in syntax.mutations([scope.tree])]
            stored = (one for one in ast.walk(scope.tree) if isinstance(one, ast.Attribute))
            roots += (one for one in stored if not isinstance(one.ctx, ast.Load))
            self._changed[scope] = {syntax.name_of(one) for one in roots if _is_own(one, scope)}
        changed = self._changed[scope]
        parts = (part for node in nodes for part in ast.walk(node)) if changed else ()
        named = (one for one in parts if isinstance(one, ast.Attribute) and one.attr in changed)
        return [one for one in named if _is_own(one, scope)]

    def takes(self, statement: ast.stmt, scope: Scope, is_tried: bool) -> bool:
        """Defer ``statement``, if it involves what the function changes and that is possible.

        If not, it may still compile: a flag for a header, say, is constant after the first record.
        """
        head = statement.test if isinstance(statement, ast.If | ast.While) else statement
        if isinstance(statement, ast.For | ast.Try) or not self._state_in([head], scope):
            return False
        defer = partial(self._defer, statement, scope, is_tried)
        return self._translator.first_of(scope, defer, lambda: False) is None

    def _defer(self, statement: ast.stmt, scope: Scope, is_tried: bool) -> None:
        if syntax.has([statement], *_BARRED) or any(map(syntax.bound_by, ast.walk(statement))):
            raise Outside
        site = Site(statement, scope, {}, self._state_in([statement], scope), [])
        operands, written = list[Node](), list[ast.expr]()
        numbers: dict[object, int] = {}
        rewritten: dict[int, Any] = {}

        def take_out(node: ast.AST, is_borrowed: bool = False) -> None:
            if isinstance(node, ast.Attribute) and node in site.attributes:
                site.captured[syntax.name_of(node.value)] = _constant(node.value, scope)
            elif isinstance(node, ast.expr) and self._is_operand(node, scope):
                # In ``S[key][1] += 1`` the index and the amount are alike only by chance.
                name = node if isinstance(statement, ast.AugAssign) else ast.dump(node)
                if (number := numbers.setdefault(name, len(numbers))) == len(operands):
                    operands.append(self._operand(node, statement, scope))
                    written.append(node)
                    site.are_borrowed.append(True)
                site.are_borrowed[number] &= is_borrowed
                rewritten[id(node)] = ast.copy_location(ast.Name(f"_{number}", ast.Load()), node)
            elif isinstance(node, ast.Call):
                if not self._state_in([node.func], scope) and (callee := scope.resolve(node.func)):
                    site.captured[name := f"_call_{len(rewritten)}"] = _harmless(callee.params[0])
                    rewritten[id(node.func)] = ast.Name(name, ast.Load())
                elif isinstance(node.func, ast.Attribute) and not node.func.attr.startswith("_"):
                    take_out(node.func.value)
                else:
                    raise Outside
                for argument in *node.args, *node.keywords:
                    take_out(argument, syntax.name_of(node.func) in ("update", "extend"))
            else:
                for part in ast.iter_child_nodes(node):
                    take_out(part)

        take_out(statement)
        site.statement = copy.deepcopy(statement, dict(rewritten))
        as_s = {id(one): ast.Name("S", ast.Load()) for one in site.attributes}
        shape = ast.dump(copy.deepcopy(statement, rewritten | as_s)).replace("Store", "Load")
        site.adds = shape in _ADDITIONS and len({one.attr for one in site.attributes}) == 1
        site.is_integral = all(_is_int(amount, scope) for amount in site.amounts(written))
        if is_tried:
            is_keyed = len(operands) > 1
            operands[is_keyed:] = map(_number, operands[is_keyed:])
            self._tried.append(site)
        self._sites.append(site)
        self._translator.output.append(ir.Defer(site, ir.pack([*operands, ir.NONE], fold=False)))

    def _is_operand(self, node: ast.expr, scope: Scope) -> bool:
        """Tell whether columns can evaluate ``node``. Python must make any new list or dict."""
        is_new = isinstance(node, ast.Call) and not node.args and bool(scope.resolve(node.func))
        is_new = is_new or isinstance(node, _DISPLAYS)
        is_new = is_new or (isinstance(node, ast.Tuple) and syntax.has([node], *_DISPLAYS))
        is_syntax = isinstance(node, ast.Slice | ast.Starred | ast.FormattedValue)
        return not (is_new or is_syntax or self._state_in([node], scope))

    def _operand(self, node: ast.expr, statement: ast.stmt, scope: Scope) -> Node:
        """Translate an operand. It is evaluated even where Python would not, so it must be pure."""
        output, loops = self._translator.output, self._translator.proof.loops
        before = dict(scope.variables)
        size, value = len(output), self._translator.value(node, scope)
        if ir.has_effects(output[size:]) or self._translator.proof.loops > loops:
            raise Outside
        # It may take items from a variable, as `sum(values)` does, if nothing else here reads that.
        if taken := {name for name, old in before.items() if scope.variables.get(name) is not old}:
            is_left = any(scope.variables.get(name) is not ir.UNKNOWN for name in taken)
            if _mentions(statement, taken) != 1 or (
                is_left and syntax.has([statement], *_BRANCHES)
            ):
                raise Outside
        return ir.typed(value)

    def finish(self, handlers: Handlers) -> None:
        """Raise a ``Refusal`` unless the deferred statements are exact, now that all is known."""
        state = {one.attr: (one, site.scope) for site in self._sites for one in site.attributes}
        objects: dict[str, dict[int, Any]] = {}
        # A total must be up to date wherever Python could see it in the middle of a batch.
        seen = handlers.used_names | {
            one.attr for site in self._sites if not site.adds for one in site.attributes
        }
        used = within(handlers.used_objects)
        for name, (root, scope) in state.items():
            failures = (one for one in ast.walk(scope.tree) if type(one) in (ast.Raise, ast.Assert))
            seen |= {one.attr for one in self._state_in(failures, scope)}
            own = None if handlers.is_read(root, scope) else within([_constant(root, scope)])
            if own is None or any(overlap(own, other) for other in objects.values()):
                raise scope.refuse(root, f"it both changes and reads `{ast.unparse(root)}`")
            objects[name], reached = own, _reached_by_factories(own.values(), root, scope)
            seen |= reached.names
            used |= within([*reached.functions, *(one.value for one in reached.all)])
        seen |= {name for name, own in objects.items() if overlap(own, used)}
        with_floats = {site.attribute for site in self._sites if not site.is_integral}
        for site in self._sites:
            site.adds &= site.attribute not in seen
            site.is_integral = site.attribute not in with_floats
            uses = [one.attr for one in self._state_in([site.scope.tree], site.scope)]
            is_alone = sum(other.attribute == site.attribute for other in self._sites) == 1
            if site.adds and is_alone and uses.count(site.attribute) == len(site.attributes):
                site.is_held = isinstance(site.total, dict) and _takes_any_number(site, site.total)
        for site in self._tried:
            if not site.adds or not _takes_any_number(site, site.total):
                root = site.attributes[0]
                raise site.scope.refuse(root, f"it changes `{ast.unparse(root)}` within a try")


def _is_own(node: ast.expr, scope: Scope) -> bool:
    """Tell whether ``node`` names some data that belongs to an instance that the task has made."""
    if not isinstance(node, ast.Attribute) or not isinstance(node.value, ast.Name):
        return False
    owner, found = scope.resolve(node.value), scope.resolve(node)
    if not owner or not found or not getattr(owner.kind, "_is_made_for_each_task", False):
        return False
    setter: object = owner.kind.__setattr__
    is_stored = node.attr in vars(owner.params[0]) and setter is object.__setattr__
    return is_stored and standard.is_pure(found.kind)


def _mentions(node: ast.AST, names: Collection[str]) -> int:
    """Count the uses of ``names`` on the path through ``node`` with most. A loop has two turns."""
    if isinstance(node, ast.If):
        branches = (
            sum(_mentions(one, names) for one in suite) for suite in (node.body, node.orelse)
        )
        return _mentions(node.test, names) + max(branches)
    inner = sum(_mentions(part, names) for part in ast.iter_child_nodes(node))
    is_named = isinstance(node, ast.Name) and node.id in names
    return inner * (2 if isinstance(node, ast.While) else 1) + is_named


def _reached_by_factories(objects: Iterable[Any], root: ast.expr, scope: Scope) -> Variables:
    """Return what the factory of any ``defaultdict`` may read. It must change nothing."""
    factories = {id(f := one.default_factory): f for one in objects if type(one) is defaultdict}
    reached = Variables(filter(is_users, factories.values()), only_named=True, shallow=True)
    steps = (step.opname for code in reached.codes for step in dis.get_instructions(code))
    if not standard.MUTATORS.isdisjoint(reached.names) or not _STORES.isdisjoint(steps):
        raise scope.refuse(root, f"the factory of `{ast.unparse(root)}` may change something")
    return reached


def _constant(node: ast.expr, scope: Scope) -> Any:
    return (scope.resolve(node) or ir.NONE).params[0]


def _harmless(function: Any) -> Any:
    """Return ``function``, if it changes nothing but its arguments."""
    module, _, name = standard.full_name(function).rpartition(".")
    is_mutator = module in ("heapq", "bisect") and name.startswith(("heap", "insort"))
    if not is_mutator and not standard.is_pure(function):
        raise Outside
    return function


def _is_int(node: ast.expr | None, scope: Scope) -> bool:
    """Tell whether the syntax shows that ``node`` gives an int, even after an ``except`` clause."""
    if isinstance(node, ast.Name):
        updates = (one.target for one in ast.walk(scope.tree) if isinstance(one, ast.AugAssign))
        sources = syntax.sources([scope.tree]).get(node.id, [None])
        return node.id not in map(syntax.name_of, updates) and all(
            not isinstance(one, ast.Name) and _is_int(one, scope) for one in sources
        )
    if isinstance(node, ast.Call) and isinstance(node.func, ast.Name):
        return node.func.id in ("int", "len") and scope.is_standard(node.func)
    return isinstance(node, ast.Constant) and type(node.value) is int


def _number(node: Node) -> Node:
    return ir.guard(node, ir.NUMBERS.__contains__, "an amount that is no number")


def _takes_any_number(site: Site, total: Any) -> bool:
    """Tell whether an addition is sure to succeed on ``total``."""
    if isinstance(site.statement, ast.AugAssign) and len(site.are_borrowed) > 2:
        return False
    if len(site.are_borrowed) == 1 or not isinstance(total, dict):
        return len(site.are_borrowed) == 1 and type(total) in ir.NUMBERS
    has_default = type(total) is Counter or getattr(total, "default_factory", 0) in ir.NUMBERS
    may_lack_key = isinstance(site.statement, ast.AugAssign) and not has_default
    return not may_lack_key and all(type(value) in ir.NUMBERS for value in total.values())
