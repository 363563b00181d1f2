"""What a function compiles to: pure expressions, and statements that run on sets of rows.

An expression stands by itself: it gives the same wherever and however often it is evaluated. So
statements are needed only to yield, to count, and to evaluate what Python would, in case it raises.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import field
from types import NoneType
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

from daskmr.columnar.compiler.standard import is_data
from daskmr.core.classes import lazy_dataclass

if TYPE_CHECKING:
    from daskmr.columnar.compiler.source import Library

NUMBERS = (int, float, bool)
SCALARS = (*NUMBERS, str, NoneType)


class Outside(Exception):
    """The subset has no such operation. The translator makes a ``Refusal`` that names the line."""


class Refusal(Exception):
    """A function cannot be compiled. The message says why, and where if that is known."""


@contextmanager
def refusing_on_error() -> Iterator[None]:
    """Turn any failure into a ``Refusal``, since a job that is not compiled still runs.

    A new release of Python may bring syntax or bytecode that the compiler has never seen.
    """
    try:
        yield
    except Refusal:
        raise
    except RecursionError:
        raise Refusal("it is nested too deeply") from None
    except Exception as error:
        raise Refusal(f"the compiler met an unexpected {error!r}") from error


@lazy_dataclass(eq=False)
class Node:
    """An expression. ``kind`` is the type of its result, or ``object`` if only the data can tell.

    ``op`` is one of these:

    - ``"constant"``: ``params[0]``, in every row.
    - ``"key"``, ``"value"``, ``"loop item"`` or ``"loop index"``: an input.
    - ``"tuple"``: the tuple or list of ``args``. ``"dict"``: their dict, with the keys ``params``.
    - ``"named tuple"`` or ``"dataclass"``: an instance of ``kind``, with the fields ``params``.
    - ``"call"``: an operation on ``args``. ``params`` has Python's function, its entries, and the
      names of the last arguments.
    - ``"either"``: the first of ``args``, or the second if columns cannot do that one.
    - ``"after"``: the last of ``args``, once the others have been evaluated.
    - ``"test"``: the bool ``args[0]``, by which one ``if`` divides the rows.
    - ``"select"``: ``args[1]`` where the test ``args[0]`` is true, and ``args[2]`` elsewhere.
    - ``"guard"``: ``args[0]``. A row is refused unless its type passes ``params[0]``.
    - ``"sequence"``: the items that iterating ``args[0]`` gives. ``args[1]`` is its ``list``.
    - ``"fitted"``: a sequence of ``params[0]`` to ``params[1]`` items. ``"item"``: one of those.
    - ``"list"``: the list of what the statements in ``params[0]`` emit.
    - ``"helper"``: ``params[1]``, after the statements in ``params[0]``. Both depend only on
      ``args[0]``, so they can be done once for each distinct value of that.
    - ``"before"`` or ``"final"``: the ``Carried`` variable ``params[0]``, at the start of each turn
      of its loop, or after the loop.

    The translator has a few more, which never reach a statement: see ``IS_NO_VALUE``.
    """

    op: str
    kind: type
    args: tuple[Node, ...] = ()
    params: tuple[Any, ...] = ()
    #: The user's ``file:line``.
    place: str = ""
    #: The carried variables on which it depends directly.
    reads: frozenset[Carried] = frozenset()
    #: Whether it has a kernel for which Python has no equal, and which may be unable to run.
    is_partial: bool = False

    def __post_init__(self) -> None:
        for arg in self.args:
            if arg.reads:
                self.reads |= arg.reads
            if arg.is_partial and self.op != "either":
                self.is_partial = True


#: An iterator over the list ``args[0]``, a lambda or inner function, a set or a dict that is
#: being built, one of ``instances``, and a variable whose value the translator has lost track of.
#: An instance has its fields, named by ``params``, after ``args[0]``. That is True, or else None in
#: the rows that have None in its place.
IS_NO_VALUE = ("iterator", "closure", "built", "instance", "unknown")


def constant(value: Any) -> Node:
    """Return a node for an object that is the same in every row."""
    return Node("constant", type(value), params=(value,))


class Unset:
    """The value of a variable that has not been assigned."""


NONE, TRUE, FALSE, UNSET = map(constant, (None, True, False, Unset()))
#: The arm of a ``"select"`` whose rows will never be read.
UNUSED = constant(None)
UNKNOWN = Node("unknown", object)
#: The reason of a guard that leaves the like of ``items += more`` to Python.
IN_PLACE = "an operator that changes its operand"


def is_plain(value: Any) -> bool:
    """Tell whether ``value`` is a string, a number, ``None``, or a tuple of such."""
    if type(value) is tuple:
        return bool(value) and all(map(is_plain, value))
    if type(value) is float:
        # A NaN equals nothing, so programs find theirs with ``is``. A column would make new ones.
        return not math.isnan(value)
    return type(value) in SCALARS and not (type(value) is int and abs(value) >= 2**63)


def is_value(node: Node) -> bool:
    """Tell whether ``node`` can be a column."""
    if node.op != "constant" or node is UNSET:
        return node.op not in IS_NO_VALUE
    return is_plain(node.params[0]) or (node.kind is not float and is_data(node.params[0]))


def typed(node: Node, *kinds: type) -> Node:
    """Return ``node`` if it can be a column, of one of ``kinds`` if any are given."""
    if not is_value(node) or (kinds and node.kind not in (*kinds, object)):
        raise Outside
    return node


def literal(node: Node, *kinds: type) -> Any:
    """Return the value of ``node``, which must be a constant of one of ``kinds``."""
    if node.op != "constant" or node.kind not in kinds:
        raise Outside
    return node.params[0]


def pack(items: Sequence[Node], *, kind: type = tuple, fold: bool = True) -> Node:
    """Return the tuple, or the list, of ``items``."""
    if fold and all(item.op == "constant" for item in items):
        return constant(kind(item.params[0] for item in items))
    return Node("tuple", kind, tuple(map(typed, items)))


def common_kind(kinds: Iterable[type]) -> type:
    """Return the one type that ``kinds`` has, or ``object``."""
    distinct = set(kinds)
    return distinct.pop() if len(distinct) == 1 else object


def select(test: Node, then: Node, otherwise: Node) -> Node:
    """Return ``then if test else otherwise``, for a node of the op ``"test"``."""
    if then is TRUE and otherwise is FALSE:
        return test.args[0]
    kinds = (typed(arm).kind for arm in (then, otherwise) if arm not in (UNUSED, UNSET))
    return Node("select", common_kind(kinds), (test, then, otherwise))


def choice(test: Node, then: Node, otherwise: Node) -> Node:
    """Return ``then if test else otherwise``, for any node that gives bools."""
    if test.op == "constant":
        return then if test.params[0] else otherwise
    return select(Node("test", bool, (test,)), then, otherwise)


def after(first: Node, result: Node) -> Node:
    """Return ``result``, having evaluated ``first`` for any error that it raises."""
    needed = dict.fromkeys(check.node for check in checks([first]))
    return Node("after", result.kind, (*needed, typed(result))) if needed else result


def guard(node: Node, passes: Callable[[type], bool], why: str) -> Node:
    """Return ``node``, in which each row whose type does not pass is refused."""
    if node.op in ("constant", "tuple") and passes(node.kind):
        return node
    return Node("guard", node.kind, (typed(node),), (passes, why))


def listed(suite: Suite) -> Node:
    """Return the list of what ``suite`` emits."""
    return Node("list", list, params=(suite,), reads=reads_of(suite))


class Check(NamedTuple):
    """Evaluate ``node`` even if nothing uses it, for Python would, and might raise."""

    node: Node


class Emit(NamedTuple):
    """Yield ``node``."""

    node: Node


class Branch(NamedTuple):
    """Divide the rows by ``test``."""

    test: Node
    then: Suite
    otherwise: Suite


@lazy_dataclass(eq=False)
class Turns:
    """The turns of a loop, each of which has one of ``items`` from each of ``sources``.

    A source is a sequence, or an int that stands for its ``range``. The shortest ends the loop.
    """

    sources: tuple[Node, ...]
    items: tuple[Node, ...]
    index: Node = field(default_factory=lambda: Node("loop index", int))
    #: Emits in each turn that ends the loop early.
    stops: Suite = field(default_factory=list)
    #: Whether it is known that no turn depends on another, or on its own number.
    are_independent: bool = False


class Loop(NamedTuple):
    """Run ``body`` on a row for each turn."""

    turns: Turns
    body: Suite


class Count(NamedTuple):
    """Add ``amount`` to the user's counter ``name``."""

    name: Node
    amount: Node


class Defer(NamedTuple):
    """Have Python run the statement of ``site``, after the batch, on a tuple of ``operands``."""

    site: Any
    operands: Node


class Raise(NamedTuple):
    """Refuse the records that arrive. Python raises here, or does what only it can."""

    place: str


class Reduction(NamedTuple):
    """One way in which a loop changes a variable. ``name`` tells the ways that have kernels."""

    name: str
    #: Gives the new value from the old one and a term.
    function: Callable[[Any, Any], Any]
    #: Whether a comparison comes after a test for ``None``, which any term then beats.
    takes_none: bool = False
    #: A quicker ``function`` for numbers, which nothing can change in place.
    on_numbers: Callable[[Any, Any], Any] | None = None


class Update(NamedTuple):
    """Note that a loop changes ``variable`` here. Only the translator reads this."""

    variable: Hashable
    reduction: Reduction
    term: Node
    #: Evaluate the new value, which a scan of the reductions makes needless.
    checks: Sequence[Check] = ()


@lazy_dataclass(eq=False)
class Carried:
    """A variable that a loop changes, which is ``initial`` before the first turn."""

    turns: Turns
    initial: Node
    #: Emits each change in a turn: its term, with its place in ``reductions`` if there are several.
    changes: Suite = field(default_factory=list)
    reductions: Sequence[Reduction] = ()
    #: If the changes depend on the variable itself, each variable on that cycle, with its value at
    #: the end of a turn.
    cycle: dict[Carried, Node] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.before = Node("before", object, params=(self,), reads=frozenset([self]))


Statement: TypeAlias = Check | Emit | Branch | Loop | Count | Defer | Raise | Update
#: Some statements in a row, as Python's grammar calls them.
Suite: TypeAlias = list[Statement]


@lazy_dataclass(frozen=True)
class Routine:
    """Functions in a row, as one ``body`` over the input's key and ``value``."""

    value: Node
    body: Suite
    #: The type of every value that the real functions can yield, or ``object``.
    value_kind: type
    #: The trees of the user's functions, some of which Python may have to run.
    library: Library
    #: Whether Python runs a statement of it, or a loop goes turn by turn.
    has_slow_code: bool = False
    #: Whether what Python makes for it may hold an iterator or a ``defaultdict``.
    has_unstable: bool = False
    #: Whether a value with several lists or dicts must be left to Python, since two may be one.
    may_share: bool = False
    #: Whether the pairs are only moved next, so that whole records need not be converted yet.
    is_moved_next: bool = False


def walk(suite: Suite) -> Iterator[Statement]:
    """Give the statements of ``suite``, and those within them."""
    for statement in suite:
        yield statement
        if isinstance(statement, Branch):
            yield from walk(statement.then + statement.otherwise)
        elif isinstance(statement, Loop):
            yield from walk(statement.body)


def has_effects(suite: Suite) -> bool:
    """Tell whether ``suite`` adds to a counter, or has a statement that is deferred."""
    return any(isinstance(one, Count | Defer) for one in walk(suite))


def emitted(suite: Suite) -> list[Node]:
    """Return the node of each ``Emit`` in ``suite``."""
    return [statement.node for statement in walk(suite) if isinstance(statement, Emit)]


def rewritten(suite: Suite, change: Callable[[Statement], Suite]) -> Suite:
    """Replace each simple statement, and drop any ``if`` or loop that is then empty."""
    result: Suite = []
    for one in suite:
        if isinstance(one, Branch):
            arms = rewritten(one.then, change), rewritten(one.otherwise, change)
            result += [Branch(one.test, *arms)] if any(arms) else change(Check(one.test.args[0]))
        elif isinstance(one, Loop):
            body = rewritten(one.body, change)
            unused = (kept for source in one.turns.sources for kept in change(Check(source)))
            result += [Loop(one.turns, body)] if body else unused
        else:
            result += change(one)
    return result


def reads_of(suite: Suite) -> frozenset[Carried]:
    """Return the carried variables on which ``suite`` depends directly."""
    reads: frozenset[Carried] = frozenset()
    for statement in walk(suite):
        parts: Iterable[object] = statement
        if isinstance(statement, Loop):
            reads |= reads_of(statement.turns.stops)
            parts = statement.turns.sources
        reads = reads.union(*(part.reads for part in parts if isinstance(part, Node)))
    return reads


def checks(nodes: Iterable[Node]) -> list[Check]:
    """Return the statements that evaluate those of ``nodes`` which could raise."""
    safe = ("constant", "key", "value", "loop item", "loop index", "item", "before", *IS_NO_VALUE)
    suite: list[Check] = []
    for node in nodes:
        if node.op in ("tuple", "named tuple", "dataclass", "dict", "iterator", "item"):
            suite += checks(node.args)
        elif node.op not in safe:
            suite.append(Check(node))
    return suite
