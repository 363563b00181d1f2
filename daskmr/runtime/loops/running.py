"""Running a callback in a spliced loop, some records at a time.

An operator that iterates over a ``SplicedBatch`` gets the loop that yields pairs. A ``PairBuffer``
asks for the one that appends to its lists. Either way, each record is done once and in order, as
the pairs are asked for.
"""

from __future__ import annotations

import ast
from collections.abc import Callable, Generator, Iterable, Iterator
from functools import partial
from itertools import chain, islice
from typing import Any

from daskmr.columnar.compiler.ir import Refusal, refusing_on_error
from daskmr.columnar.compiler.rewriting import PREFIX, is_observed, quicker
from daskmr.core.classes import lazy_dataclass
from daskmr.core.records import Pair
from daskmr.plan.steps import Callback, Hooks, Inner, Step
from daskmr.runtime import calls
from daskmr.runtime.loops import buffering, shapes
from daskmr.runtime.loops.buffering import Loop, Packing, PairBuffer
from daskmr.runtime.loops.shapes import Layout
from daskmr.runtime.loops.splicing import Emit, Splicer, function_in
from daskmr.runtime.spec import Attempt

#: Batches start short, so that the layout is soon known, and grow to so many records.
_MOST_RECORDS = 4096
#: A loop that skips errors copies the counters for each record, so they must be few.
_COPIED_COUNTERS = 32


def quicker_once(function: Any, attempt: Attempt) -> Any:
    """Return ``quicker(function)``, which is made once in each task."""
    if is_observed():
        return function
    key = "quicker", id(function)
    if key not in attempt.made:
        attempt.made[key] = function, quicker(function, attempt.library)
    return attempt.made[key][1]


class _Loops:
    """The loops of one function, each made when it is first needed. Raises ``Refusal``."""

    def __init__(self, inner: Inner, is_ranked: bool, skips: bool, attempt: Attempt) -> None:
        self._is_ranked = is_ranked
        with refusing_on_error():
            self._splicer = Splicer(inner, attempt.library, skips)
            self.yielding = self._made(_yielding, [PREFIX + name for name in shapes.NAMES])
        self._buffering: dict[Layout, Callable[..., Loop] | None] = {}

    def buffering(self, layout: Layout) -> Callable[..., Loop] | None:
        if layout not in self._buffering:
            emit = partial(shapes.buffering, layout)
            try:
                with refusing_on_error():
                    self._buffering[layout] = self._made(emit, buffering.parameters(layout))
            except Refusal:
                self._buffering[layout] = None
        return self._buffering[layout]

    def _made(self, emit: Emit, parameters: list[str]) -> Callable[..., Any]:
        def ranked(key: ast.expr, value: ast.expr) -> str:
            rank = ast.Name(f"{PREFIX}rank")
            return f"{rank.id} = {PREFIX}ranks[0]\n{emit(rank, ast.Tuple([key, value]))}"

        return self._splicer.loop(ranked if self._is_ranked else emit, parameters)


class _Escaping(BaseException):
    """Carries our error past the callback's own ``except`` clauses, which a call would not meet."""


_FAILURES = (*calls.FAILURES, _Escaping)


def _as_pair(item: Any, returned: Any) -> Pair:
    try:
        return calls.as_pair(item, returned)
    except calls.NotAPair as error:
        raise _Escaping(error) from None


def _yielding(key: ast.expr, value: ast.expr) -> str:
    return f"yield {ast.unparse(key)}, {ast.unparse(value)}"


@lazy_dataclass
class Caller:
    """Calls one step's callback in one task, in a spliced loop if it can."""

    step: Step
    hooks: Hooks
    attempt: Attempt
    #: Gives the batches for some arguments, by plain calls of a function.
    call: Callable[[Iterable[Pair], Callback], Iterable[Iterable[Pair]]]
    locate: calls.Locate = calls.nowhere
    #: For a ranked reducer, a list that holds the rank of the group in hand.
    ranks: list[Any] | None = None
    #: Whether a record that fails is set aside.
    skips: bool = False

    def __post_init__(self) -> None:
        self._length = 16
        self._inner: Inner | None = None
        self._packing: Packing | None = None

    def may_splice(self) -> bool:
        """Tell whether ``batches`` may be quicker than plain calls."""
        if self.hooks.inner:
            return not self.skips
        return self._loops(Inner(self.hooks.fn)) is not None

    def _loops(self, inner: Inner) -> _Loops | None:
        made, is_ranked = self.attempt.made, self.ranks is not None
        key = self.step.role, self.step.number, id(function_in(inner.fn))
        if is_observed():
            return None
        if key not in made:
            try:
                made[key] = inner, _Loops(inner, is_ranked, self.skips, self.attempt)
                self.attempt.memory.metrics.tallies["callbacks spliced into a loop"] += 1
            except Refusal:
                made[key] = inner, None
        return made[key][1]  # type: ignore[no-any-return]

    def batches(self, arguments: Iterable[Pair]) -> Iterator[Iterable[Pair]]:
        """Yield the batches of pairs for ``arguments``. Those of one file must come together."""
        rest = iter(arguments)
        inner: Inner | None = Inner(self.hooks.fn)
        if self.hooks.inner:
            if (first := next(rest, None)) is None:
                return
            if inner := self.hooks.inner(first[0]):
                rest = chain([first], rest)
            else:
                yield from self._called([first])
                inner = self.hooks.inner(first[0])
        if not inner or not (loops := self._loops(inner)):
            yield from self._called(rest)
            return
        if inner.pack and inner is not self._inner:
            form = self.step.fn.like  # type: ignore[attr-defined]
            self._packing = Packing(self.step, inner.pack, form and form.after, bool(self.ranks))
            self._inner = inner
        packing = self._packing if inner.pack else None
        while True:
            if self.skips and len(self.attempt.memory.metrics.counters) > _COPIED_COUNTERS:
                yield from self._called(rest)
                return
            batch = SplicedBatch(self, loops, inner, islice(rest, self._length), packing)
            yield batch
            assert batch.has_started, "a batch must be used up before the next is asked for"
            if batch.has_ended:
                return
            self._length = min(4 * self._length, _MOST_RECORDS)

    def _called(self, arguments: Iterable[Pair]) -> Iterable[Iterable[Pair]]:
        fn = self.hooks.fn
        return self.call(arguments, fn if self.hooks.inner else quicker_once(fn, self.attempt))


class SplicedBatch:
    """The pairs of some records, which are computed as they are taken."""

    def __init__(
        self,
        caller: Caller,
        loops: _Loops,
        inner: Inner,
        records: Iterator[Pair],
        packing: Packing | None,
    ) -> None:
        #: What must still be done to the pairs of the loops, if anything.
        self.packing = packing
        #: Whether its pairs have been asked for, and whether there turned out to be no records.
        self.has_started = self.has_ended = False
        self.caller, self._loops, self._inner, self._records = caller, loops, inner, records
        self._loop: Generator[Any, Any, None] | None = None

    def __iter__(self) -> Iterator[Pair]:
        return self.packed(self.unpacked()) if self.packing else self.unpacked()

    def unpacked(self) -> Iterator[Pair]:
        """Iterate over the pairs as the function gives them."""
        pairs: Iterator[Pair] = self._started(self._loops.yielding, shapes.NAMES.values())
        return pairs

    def packed(self, pairs: Iterable[Pair]) -> Iterator[Pair]:
        """Yield what goes on for ``pairs``. A failure is blamed on the record in hand."""
        assert self.packing
        try:
            yield from self.packing.rows(pairs)
        except calls.FAILURES as error:
            names = getattr(getattr(self._loop, "gi_frame", None), "f_locals", None)
            if names is None:  # The loop itself has failed.
                raise
            self._fail(error, names[f"{PREFIX}key"], names[f"{PREFIX}value"])

    def buffered_in(self, buffer: PairBuffer) -> Loop | None:
        """Return a loop that gives the pairs to ``buffer``, if there is one for its layout."""
        loop = buffer.layout and self._loops.buffering(buffer.layout)
        return self._started(loop, buffer.arguments()) if loop else None

    def _started(self, loop: Callable[..., Any], arguments: Iterable[Any]) -> Any:
        inner, items_of = self._inner, calls.items_of
        if inner.pack:  # An MRJob's method may return anything that is false, in place of None.
            items_of = lambda returned: calls.items_of(returned or None)  # noqa: E731
        own = inner.fn, inner.unpack, self.caller.ranks, items_of, _as_pair, _FAILURES
        counters = self.caller.attempt.memory.metrics.counters
        self._loop = loop(self._records, *own, self._fail, counters, self._end, *arguments)
        self.has_started = True
        return self._loop

    def _fail(self, error: BaseException, key: Any, value: Any, counted: Any = None) -> None:
        caller = self.caller
        error = error.args[0] if isinstance(error, _Escaping) else error
        if not caller.skips:
            calls.fail(caller.step, error, (key, value), caller.locate())
        counters = caller.attempt.memory.metrics.counters
        counters.clear()
        counters.update(counted)
        calls.skip(caller.step, error, (key, value), caller.locate())

    def _end(self) -> None:
        self.has_ended = True
