"""One try of a mapper on one record, the back-off between tries, and what the last one means."""

from __future__ import annotations

import inspect
import random
import traceback
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from types import FrameType, TracebackType
from typing import TYPE_CHECKING, Any

from daskmr.core.context import current
from daskmr.core.records import Pair
from daskmr.errors import DaskmrError, JobError
from daskmr.memory.batches import batch_weight
from daskmr.memory.blocks import Block, Store, load
from daskmr.memory.budget import TaskMemory
from daskmr.memory.copying import Copier, copy_of
from daskmr.plan.steps import Map
from daskmr.runtime import calls
from daskmr.runtime.watching.trail import Trail
from daskmr.serialize.code import lent_job

if TYPE_CHECKING:
    from concurrent.futures import Future

#: The longest wait before the first retry. It doubles with each, up to the second figure.
FIRST_WAIT, LONGEST_WAIT = 0.25, 30
RETRIED, TIMED_OUT = "calls tried again", "calls that timed out"

# Drawing from the shared generator would shift the task's own stream of random numbers.
_jitter = random.SystemRandom()


class Overdue(BaseException):
    """Raised in a call that has run out of time. Its ``except Exception`` does not catch this."""


@dataclass(slots=True)
class Record:
    """A mapper's arguments, and what has come of them."""

    key: Any
    value: Any
    locate: calls.Locate
    #: How the trail knows it, or 0 if it is not followed.
    mark: int = 0
    tries: int = 0
    timeouts: int = 0
    #: The bytes that it takes while it waits for its turn.
    weight: int = 0
    #: When it was read, if calls overlap.
    since: float = 0.0
    #: The try that counts, once there is to be no other.
    last: Try | None = None


class Mapper:
    """A step that has a policy, as one task runs it."""

    def __init__(self, step: Map, memory: TaskMemory, trail: Trail | None) -> None:
        assert step.policy
        self.step, self.policy, self.memory, self.trail = step, step.policy, memory, trail
        self.fn: Any = step.fn
        self.task = current()
        #: Lets another thread copy and pickle pairs as the task's own would.
        self.borrow_job = lent_job()
        #: Past this many bytes, a try's pairs wait on disk.
        self.room = min(batch_weight(memory.budget), memory.share // (4 * self.policy.in_flight))

    def look_up(self, record: Record) -> None:
        """Give ``record`` its mark, and fail it untried if it is known to end its process."""
        assert self.trail
        record.mark = self.trail.mark(self.step, record.key, record.value)
        if error := self.trail.verdict(record.mark, self.policy.retries):
            record.last = Try(self, record)
            record.last.error = error

    def retrying(self) -> dict[str, Any]:
        """Return the arguments for tenacity, which repeats a function that returns a ``Try``."""
        import tenacity

        longest = tenacity.wait_exponential(FIRST_WAIT, LONGEST_WAIT)
        return {
            "retry": tenacity.retry_if_result(Try.may_be_repeated),
            "stop": tenacity.stop_after_attempt(self.policy.retries + 1),
            "wait": lambda state: _jitter.uniform(0, longest(state)),
            "retry_error_callback": lambda state: state.outcome.result(),
        }

    def conclude(self, record: Record) -> Iterable[Pair]:
        """Add a finished record's counts to the task's, and give its pairs. Or fail, or skip it."""
        last, metrics = record.last, self.task.metrics
        assert last
        record.last = None  # The two refer to each other.
        if record.tries > 1:
            metrics.tallies[RETRIED] += record.tries - 1
        if record.timeouts:
            metrics.tallies[TIMED_OUT] += record.timeouts
        if last.error is not None:
            self._skip(record, last.error)
            return ()
        if last.counters:
            metrics.counters.update(last.counters)
        pairs = last.pairs()
        if traced := self.policy.traced:
            return traced(lambda *_: pairs, record.key, record.value)
        return pairs

    def _skip(self, record: Record, error: BaseException) -> None:
        if not isinstance(error, calls.FAILURES):
            raise error
        arguments, place = (record.key, record.value), record.locate()
        if record.tries > 1 and _may_pass(error):
            error = calls.failure(self.step, error, arguments, place)
            assert isinstance(error, JobError)
            error.problem += f" (on the last of {record.tries} tries)"
        calls.skip(self.step, error, arguments, place)


def _may_pass(error: BaseException | None) -> bool:
    """Tell whether another try could end otherwise. It could not after a mistake in the job."""
    is_ours = isinstance(error, DaskmrError | calls.NotAPair) and not isinstance(error, JobError)
    return isinstance(error, Exception) and not is_ours


class Try:
    """One call, with the pairs and the counts that it has given so far."""

    error: BaseException | None = None
    counters: Counter[Any] | None = None
    #: The work that a plain function has left to the event loop, by returning a coroutine.
    handed_over: Future[None] | None = None
    _returned: Any = None
    _store: Store | None = None

    def __init__(self, mapper: Mapper, record: Record) -> None:
        self._mapper, self._record = mapper, record
        self._copier = Copier()
        self._latest: list[Pair] = []
        self._stored: list[Block] = []

    @property
    def weight(self) -> int:
        """The bytes of the pairs that it holds in memory."""
        return self._copier.weight

    def _start(self) -> Any:
        record = self._record
        record.tries += 1
        if self._mapper.policy.retries:  # A try that fails may have changed its arguments.
            return self._mapper.fn(copy_of(record.key), copy_of(record.value))
        return self._mapper.fn(record.key, record.value)

    def call(self) -> None:
        """Make the call in this thread."""
        returned = self._start()
        if hasattr(returned, "__await__") or inspect.isasyncgen(returned):
            from daskmr.core.event_loop import refuse_to_wait_here, submit

            refuse_to_wait_here()
            self.handed_over = submit(self._take_from(returned))
            try:
                self.handed_over.result()
            finally:
                self.handed_over.cancel()
        elif returned is not None:
            self._keep(calls.pairs_in(returned))

    async def call_async(self) -> None:
        """Make the call on the event loop."""
        self._mapper.borrow_job()
        await self._take_from(self._start())

    async def _take_from(self, returned: Any) -> None:
        # The loop serves other tasks during each wait.
        self._returned, borrow_job = returned, self._mapper.borrow_job
        if not inspect.isasyncgen(returned):
            returned = await returned
            borrow_job()
            self._keep(calls.pairs_in(returned))
            return
        try:
            async for item in returned:
                borrow_job()
                self._keep([calls.as_pair(item, None)])
        finally:
            await returned.aclose()

    def _keep(self, pairs: Iterable[Pair]) -> None:
        copier, room = self._copier, self._mapper.room
        for pair in pairs:
            self._latest.append(copier.copy(pair))
            # What cannot be pickled is no error here, if the next step makes something else of it.
            if copier.weight > room and not copier.failed:
                self._store = self._store or self._mapper.memory.spill("one record's pairs")
                self._stored.append(self._store.put(self._latest))
                self._store.close()  # Thousands of records may be waiting for their turn.
                self._latest, copier.weight = [], 0

    def pairs(self) -> Iterable[Pair]:
        """Give its pairs, once."""
        return self._all_pairs(self._store) if self._store else self._latest

    def _all_pairs(self, store: Store) -> Iterator[Pair]:
        for block in self._stored:
            yield from load(block)
        store.discard()
        yield from self._latest

    def fail(self, error: BaseException) -> None:
        """End with ``error``, and let go of the pairs."""
        self.error, self._latest = error, []
        if self._store:
            self._store.discard()

    def time_out(self, frame: FrameType | None = None) -> None:
        """End with a ``TimeoutError``, whose traceback leads to ``frame`` or to a stuck await."""
        frames: list[FrameType] = []
        awaited = self._returned
        while inner := getattr(awaited, "cr_frame", None) or getattr(awaited, "ag_frame", None):
            frames.insert(0, inner)
            awaited = getattr(awaited, "cr_await", None) or getattr(awaited, "ag_await", None)
        if frame and not frames:
            frames = [each for each, _ in traceback.walk_stack(frame)]
        stack = None
        for each in frames:
            if each.f_code is Try.call.__code__:
                break
            stack = TracebackType(stack, each, each.f_lasti, each.f_lineno)
        self._record.timeouts += 1
        error = TimeoutError(f"the call took more than {self._mapper.policy.timeout:g} s")
        self.error = error.with_traceback(stack)

    def may_be_repeated(self) -> bool:
        """Tell whether it has failed in a way that may pass."""
        return self.error is not None and _may_pass(self.error)
