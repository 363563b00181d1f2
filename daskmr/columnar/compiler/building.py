"""Building the statements of a routine. This is the first layer of the translator.

A later layer may try one translation and then another, so whatever it adds here can be taken back.
"""

from __future__ import annotations

import ast
import operator
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

from daskmr.columnar.compiler import ir, variables
from daskmr.columnar.compiler.ir import TRUE, Node, Outside, Refusal, Suite, constant
from daskmr.columnar.compiler.operations import call
from daskmr.columnar.compiler.purity import Proof
from daskmr.columnar.compiler.scope import InnerRefusal, Scope, State
from daskmr.columnar.compiler.source import Library
from daskmr.columnar.compiler.variables import fixed_items

#: Translates what is done with one item.
Consumer = Callable[[Node], object]

_MAX_VISITS = 6000

#: The variables that say whether the rest of a suite is passed over, whether the function has
#: returned, what it has returned, and whether the innermost loop has been left.
STOP, RETURNED, RESULT, BROKEN = "$stop", "$returned", "$result", "$broken"
#: A variable that exists only after a ``raise``.
RAISED = "$raised"


@contextmanager
def at(node: ast.stmt | ast.expr, scope: Scope) -> Iterator[None]:
    """Blame ``node`` for an operation that is outside the subset."""
    try:
        yield
    except (Outside, InnerRefusal):
        raise scope.refuse(node) from None


class Builder:
    """Holds the statements that have been translated so far, in ``output``."""

    def __init__(self, library: Library) -> None:
        self.library = library
        self.proof = Proof(library)
        self.output: Suite = []
        #: How much has been translated, and how many statements were left to Python.
        self.visits = self.regions = 0
        #: How many loops must go turn by turn.
        self.cycles = 0
        #: The targets that are given a list, where Python gives them an iterator.
        self.iterated: set[ast.Name] = set()
        #: What has been evaluated, and so may be in a variable, a field or an argument.
        self._checked: set[Node] = set()

    @property
    def slow_code(self) -> tuple[int, int]:
        """The ``regions`` and ``cycles`` so far, by which to tell if a translation adds any."""
        return self.regions, self.cycles

    def check(self, *nodes: Node) -> None:
        """Evaluate ``nodes`` here, as Python does."""
        self.output += (checks := ir.checks(nodes))
        self._checked.update(one.node for one in checks)

    def collected(self, translate: Callable[[], object]) -> Suite:
        """Return the statements that ``translate`` adds, and keep them out of the output."""
        outer, self.output = self.output, []
        try:
            translate()
            return self.output
        finally:
            self.output = outer

    def first_of(self, scope: Scope, *ways: Callable[[], Any]) -> Any:
        """Translate in the first way that works. If none does, raise the first one's refusal."""
        state, size, refusals = scope.state, len(self.output), []
        slow_code = self.slow_code
        try:
            for way in ways:
                try:
                    return way()
                except (Refusal, Outside) as refusal:
                    refusals.append(refusal)
                    scope.state, self.output[size:] = state, []
                    self.regions, self.cycles = slow_code
                    if self.visits > _MAX_VISITS:
                        break
            raise refusals[0]
        finally:
            # A refusal refers to this frame, and that cycle would keep all that the callers hold.
            refusals.clear()

    def visit(self, node: ast.stmt | ast.expr, scope: Scope) -> None:
        """Count some work, of which loops that are unrolled could make any amount."""
        self.visits += 1
        if self.visits > _MAX_VISITS:
            raise scope.refuse(node, "the function is too long")

    def fork(
        self, test: Node, scope: Scope, then: Callable[[], Any], otherwise: Callable[[], Any]
    ) -> Any:
        """Translate two arms, merge their variables, and return the merged value that they give.

        Where the test is a constant, the other arm is never translated.
        """
        if test.op == "constant":
            return then() if test.params[0] else otherwise()
        test, start = Node("test", bool, (test,)), scope.state
        suites, results, states = [], list[Any](), []
        for arm in then, otherwise:
            scope.state = start
            suites.append(self.collected(lambda arm=arm: results.append(arm())))  # type: ignore[misc]
            states.append(scope.state)
        result = None if results[0] is None else known(variables.merged(test, *results))
        if any(suites) or result is results[0]:
            self.output.append(ir.Branch(test, *suites))
        scope.state = _merged(test, start, *states)
        return result

    def each(self, items: Node, consume: Consumer, may_splice: bool = True) -> None:
        """Translate a loop over ``items`` in which no turn depends on another."""
        inner = items.args[0] if items.op == "iterator" else items
        # A list that is kept may be read again, and two loops must not share its turns.
        may_splice = may_splice and inner not in self._checked
        if (fixed := fixed_items(items)) is not None:
            self.check(*fixed)
            for item in fixed:
                consume(item)
        elif inner.op == "list" and (may_splice or variables.has_counts(inner)):
            # No list is made: each item is dealt with where it would be emitted.
            def spliced(statement: ir.Statement) -> Suite:
                if not isinstance(statement, ir.Emit):
                    return [statement]
                return [*ir.checks(statement), *self.collected(partial(consume, statement.node))]

            self.output += ir.rewritten(inner.params[0], spliced)
        else:
            turns, item = counted(items)
            turns.are_independent = not is_range(items)
            self.output.append(ir.Loop(turns, self.collected(partial(consume, item))))

    def gathered(self, translate: Callable[[Consumer], object]) -> Node:
        """Return the list of the items that ``translate`` gives to its argument."""
        emit = lambda item: self.output.append(ir.Emit(item))  # noqa: E731
        suite = self.collected(partial(translate, emit))
        node, items = ir.listed(suite), [one.node for one in suite if isinstance(one, ir.Emit)]
        if len(items) < len(emitted := ir.emitted(suite)) or variables.has_counts(node):
            for item in emitted:
                ir.typed(item)
            return node
        self.output += (one for one in suite if not isinstance(one, ir.Emit))
        return ir.pack(items, kind=list)


def turns_over(sources: Sequence[Node]) -> ir.Turns:
    """Return the turns of a loop over the ``zip`` of ``sources``."""
    sequences = tuple(map(variables.sequence, sources))
    kinds = (str if one.kind is str else object for one in sequences)
    return ir.Turns(sequences, tuple(Node("loop item", kind) for kind in kinds))


def is_range(node: Node) -> bool:
    """Tell whether ``node`` is a ``range`` with bounds that vary, and a constant step."""
    if node.op != "call" or node.params[0] is not range or node.params[2]:
        return False
    return 0 < len(node.args) < 3 or (len(node.args) == 3 and node.args[2].op == "constant")


def counted(items: Node) -> tuple[ir.Turns, Node]:
    """Return the turns of a loop over ``items``, and the item of each."""
    if not is_range(items):
        turns = turns_over([items])
        return turns, turns.items[0]
    bounds = [
        ir.guard(one, lambda kind: kind is int, "a bound that is no int") for one in items.args
    ]
    start, stop = [constant(0), *bounds][-2:] if len(bounds) < 3 else bounds[:2]
    step = ir.literal(bounds[2], int) if bounds[2:] else 1
    count, index = call(operator.sub, stop, start) if bounds[1:] else stop, Node("loop item", int)
    item = index
    if step != 1:
        # This rounds the quotient up.
        count = call(operator.neg, call(operator.floordiv, count, constant(-step)))
        item = call(operator.mul, index, constant(step))
    return ir.Turns((count,), (index,)), call(operator.add, start, item) if bounds[1:] else item


def _merged(test: Node, start: State, then: State, otherwise: State) -> State:
    """Return what is known after an ``if``, from what was known before it and after each arm."""
    (yes, owned), (no, also_owned) = then, otherwise
    have_left = [arm.get(RETURNED) is TRUE or RAISED in arm for arm in (yes, no)]
    # No row that has left the function reads a variable again.
    stays = have_left.index(False) if sum(have_left) == 1 else None
    merged = {}
    for name in (yes | no).keys() - {RAISED}:
        values = [arm.get(name, ir.UNSET) for arm in (yes, no)]
        if stays is not None and not name.startswith("$"):
            if values[stays] is start[0].get(name):
                values[1 - stays] = values[stays]
            elif not variables.may_be_unset(values[stays]):
                values[1 - stays] = ir.UNUSED
        merged[name] = variables.merged(test, *values)
    if stays is not None:
        return merged, (owned, also_owned)[stays]
    return merged, {name: kind for name, kind in owned.items() if also_owned.get(name) is kind}


def known(node: Node) -> Node:
    """Return ``node``, unless the translator has lost track of its value."""
    if node is ir.UNKNOWN:
        raise Outside
    return node
