"""Calling the user's functions, and saying where they failed."""

from __future__ import annotations

import dis
import functools
import inspect
import sys
import types
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from itertools import chain, islice, pairwise
from typing import Any, NoReturn

from daskmr.core.context import current
from daskmr.core.equality import BadKey
from daskmr.core.records import Pair
from daskmr.errors import DaskmrError, JobError, described, shorten
from daskmr.memory.batches import BATCH_LENGTH, batch_weight, batched_pairs, copied_pairs, weigh
from daskmr.memory.blocks import Block, load
from daskmr.memory.budget import TaskMemory
from daskmr.memory.copying import Copier
from daskmr.memory.spilled import SpilledValues
from daskmr.plan.steps import Aggregate, Callback, Hooks, MapPartitions, PerTask, Step

#: What a callback can raise, short of an interrupt.
FAILURES = (Exception, SystemExit)

#: Says where the record in hand came from.
Locate = Callable[[], str | None]

# Another Python may have other instructions that yield. Add a version when its tests pass.
_BYTECODE_IS_KNOWN = sys.implementation.name == "cpython" and sys.version_info < (3, 15)


class NotAPair(TypeError):
    """A callback gave something other than pairs."""


class Merging(Aggregate):
    """A fold whose arguments are accumulators and not values, as its errors must say."""


def nowhere() -> None:
    """Locate a record that has passed a shuffle, and so is known by its key alone."""


def failure(
    step: Step, error: BaseException, arguments: Pair | None = None, place: str | None = None
) -> BaseException:
    """Return what to raise when ``error`` came out of ``step``."""
    if isinstance(error, DaskmrError):
        if isinstance(error, JobError) and error.step is None and error.place is None:
            error.step, error.role, error.function = step.number, step.role, step.name
        return error
    if type(error) is RuntimeError and isinstance(error.__cause__, StopIteration):
        error = error.__cause__
    if arguments and isinstance(arguments[1], SpilledValues):
        arguments = arguments[0], arguments[1].description()
    ours = isinstance(error, NotAPair | BadKey)
    problem = str(error) if ours else described(error)
    if isinstance(error, StopIteration):
        problem += " (next() on an empty iterator?)"
    located = JobError(
        problem,
        step=step.number,
        role=step.role,
        function=step.name,
        place=place,
        arguments=arguments,
    )
    located.merging = isinstance(step, Merging)
    located.read_ahead = isinstance(step, MapPartitions)
    located.__cause__ = None if ours else _without_our_frames(error)
    return located


def fail(step: Step, error: BaseException, arguments: Pair | None, place: str | None) -> NoReturn:
    """Raise the ``failure``, with the user's exception as its cause."""
    located = failure(step, error, arguments, place)
    raise located from located.__cause__


def skip(step: Step, error: BaseException, arguments: Pair, place: str | None) -> None:
    """Set a record aside, or ``fail`` if ``skip_errors`` does not allow that."""
    located = failure(step, error, arguments, place)
    if not isinstance(located, JobError) or isinstance(error, NotAPair | SystemExit):
        raise located from located.__cause__
    current().reject(located)


def _without_our_frames(error: BaseException) -> BaseException:
    frames = error.__traceback__
    while frames and frames.tb_frame.f_globals.get("__name__", "").startswith("daskmr."):
        frames = frames.tb_next
    frame = frames
    while frame and (called := frame.tb_next):
        # A quicker equivalent stands between the user's code and the standard function.
        if called.tb_frame.f_globals.get("__name__") == "daskmr.columnar.compiler.equivalents":
            frame.tb_next = called.tb_next
        else:
            frame = called
    return error.with_traceback(frames)


@contextmanager
def blaming(step: Step, locate: Locate = nowhere) -> Iterator[None]:
    """Turn a failure in the block into a ``JobError`` of ``step``."""
    try:
        yield
    except DaskmrError as error:
        failure(step, error)
        raise
    except FAILURES as error:
        fail(step, error, None, locate())


def _leaves_a_pair(instruction: dis.Instruction) -> bool:
    if instruction.opname == "LOAD_CONST":
        return type(instruction.argval) is tuple and len(instruction.argval) == 2
    return instruction.opname == "BUILD_TUPLE" and instruction.arg == 2


@functools.lru_cache(maxsize=256)
def _only_yields_pairs(code: types.CodeType) -> bool:
    if not _BYTECODE_IS_KNOWN or not code.co_flags & inspect.CO_GENERATOR:
        return False
    # A yield that is the target of a jump has other ways in than the instruction before it.
    # That of a `yield from` comes after an instruction that leaves no pair.
    return all(
        _leaves_a_pair(before) and not instruction.is_jump_target
        for before, instruction in pairwise(dis.Bytecode(code))
        if instruction.opname == "YIELD_VALUE"
    )


def only_yields_pairs(fn: object) -> bool:
    """Tell whether ``fn`` is a generator function whose every ``yield`` is written ``a, b``.

    What such a function yields needs no check. When in doubt the answer is no.
    """
    if type(fn) is functools.partial:
        fn = fn.func
    if isinstance(fn, types.MethodType):
        fn = fn.__func__
    return isinstance(fn, types.FunctionType) and _only_yields_pairs(fn.__code__)


def as_pair(item: Any, returned: Any) -> Pair:
    """Return ``item`` as a pair, or explain what a callback should have ``returned``."""
    if isinstance(item, tuple | list) and len(item) == 2:
        return item[0], item[1]
    raise _not_a_pair(item, returned)


def _not_a_pair(item: Any, returned: Any) -> NotAPair:
    hint = "yield key, value"
    if isinstance(returned, tuple):
        item, hint = returned, "yield key, value (or return a list of pairs)"
    elif isinstance(returned, Mapping):
        item, hint = returned, "return its .items()"
    return NotAPair(
        f"it must give (key, value) pairs, but gave the {type(item).__name__} {shorten(item)}; "
        f"try: {hint}"
    )


def items_of(returned: Any) -> Iterable[Any]:
    """Return what a callback returned, if that can be an iterable of pairs."""
    if type(returned) is types.GeneratorType or type(returned) is list:
        return returned
    if returned is None:
        return ()
    # A tuple of two might be one pair or two, so it is taken for neither.
    is_pair = isinstance(returned, tuple) and len(returned) == 2
    if is_pair or isinstance(returned, str | bytes | Mapping) or not isinstance(returned, Iterable):
        raise _not_a_pair(returned, returned)
    return returned


def pairs_in(returned: Any) -> Iterator[Pair]:
    """Yield the pairs in what a callback returned, checking each."""
    for item in items_of(returned):
        yield item if type(item) is tuple and len(item) == 2 else as_pair(item, returned)


def call_each(
    step: Step, fn: Callback, arguments: Iterable[Pair], locate: Locate = nowhere
) -> Iterator[Pair]:
    """Iterate over what ``fn`` gives for each pair of arguments.

    This is a hot loop, so a pair passes through one frame of ours at most, and none if it is in
    a list that ``fn`` returns.
    """

    def trusted() -> Iterator[Pair]:
        for key, value in arguments:
            try:
                yield from fn(key, value)  # type: ignore[misc]
            except FAILURES as error:
                fail(step, error, (key, value), locate())

    def checked(returned: Any, key: Any, value: Any) -> Iterator[Pair]:
        try:
            for item in items_of(returned):
                yield item if type(item) is tuple and len(item) == 2 else as_pair(item, returned)
        except FAILURES as error:
            fail(step, error, (key, value), locate())

    def results() -> Iterator[Iterable[Pair]]:
        kind, size, pair = type, len, tuple
        for key, value in arguments:
            try:
                returned = fn(key, value)
            except FAILURES as error:
                fail(step, error, (key, value), locate())
            if type(returned) is list:
                for item in returned:
                    if kind(item) is not pair or size(item) != 2:
                        break
                else:
                    yield returned
                    continue
            if returned is not None:
                yield checked(returned, key, value)

    return trusted() if only_yields_pairs(fn) else chain.from_iterable(results())


def call_each_or_skip(
    step: Step, fn: Callback, arguments: Iterable[Pair], locate: Locate, memory: TaskMemory
) -> Iterator[Pair]:
    """Like ``call_each``, but set a failing record aside with all that it yielded and counted."""
    metrics = current().metrics
    counters, pending = metrics.counters, Counter[Any]()
    trusted, copier, limit = only_yields_pairs(fn), Copier(), batch_weight(memory.budget)
    pairs: Iterable[Pair]
    for key, value in arguments:
        metrics.counters, copier.weight = pending, 0
        try:
            returned: Any = fn(key, value)
            rest = returned if trusted else pairs_in(returned)
            if type(returned) is list:
                pairs = list(rest)
            else:
                pairs = copied_pairs(islice(rest, BATCH_LENGTH), copier, limit)
                if len(pairs) == BATCH_LENGTH or copier.weight > limit:
                    pairs = chain(pairs, _held_back(rest, memory))
        except FAILURES as error:
            pending.clear()
            pairs = []
            skip(step, error, (key, value), locate())
        finally:
            metrics.counters = counters
        if pending:
            counters.update(pending)
            pending.clear()
        yield from pairs


def _held_back(pairs: Iterator[Pair], memory: TaskMemory) -> Iterator[Pair]:
    """Take all ``pairs`` now, keeping on disk what outgrows the budget, and iterate over them."""
    held: deque[list[Pair] | Block] = deque()
    weight, store = 0, None
    for batch in batched_pairs(pairs, memory.budget):
        weight += weigh(batch)
        # What cannot be pickled is no error here, if the next step makes something else of it.
        if weight < memory.share // 2 or getattr(batch, "doubtful", False):
            held.append(batch)
        else:
            store = store or memory.spill("one record's pairs")
            held.append(store.put(batch))

    def batches() -> Iterator[list[Pair]]:
        while held:
            batch = held.popleft()
            yield load(batch) if isinstance(batch, Block) else batch
        if store:
            store.discard()

    return chain.from_iterable(batches())


def call_once(
    step: Step, fn: Callable[..., Any], *arguments: Any, locate: Locate = nowhere
) -> Iterator[Pair]:
    """Yield what one call of ``fn`` gives."""
    with blaming(step, locate):
        yield from pairs_in(fn(*arguments))


def with_hooks(
    step: Step, callback: Callback | PerTask, body: Callable[[Callback], Iterable[Pair]]
) -> Iterable[Pair]:
    """Return the pairs of ``body(fn)``, between those of a ``PerTask``'s start and finish."""
    if not isinstance(callback, PerTask):
        return body(callback)
    return chain.from_iterable(between_hooks(step, callback, lambda hooks: [body(hooks.fn)]))


def between_hooks(
    step: Step, callback: Callback | PerTask, body: Callable[[Hooks], Iterable[Iterable[Pair]]]
) -> Iterable[Iterable[Pair]]:
    """Do what ``with_hooks`` does, for a ``body`` that gives batches."""
    if not isinstance(callback, PerTask):
        return body(Hooks(_as_method(callback)))

    def batches() -> Iterator[Iterable[Pair]]:
        with blaming(step):
            hooks: Hooks = callback.create()
        if hooks.start:
            yield call_once(step, hooks.start)
        yield from body(hooks)
        if hooks.finish:
            yield call_once(step, hooks.finish)

    return batches()


def _as_method(callback: Callback) -> Callback:
    """Return the ``__call__`` of an object as a method, whose code can be read and spliced."""
    method = inspect.getattr_static(type(callback), "__call__", None)
    return types.MethodType(method, callback) if type(method) is types.FunctionType else callback
