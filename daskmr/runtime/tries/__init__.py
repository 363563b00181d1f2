"""Mappers that have retries, a time-out or concurrency, or are ``async``.

A *try* is one call on one record. It keeps its pairs and counts to itself (``trying.py``), and only
those of a try that succeeds reach the task. Calls are made in turn in the task's own thread
(``in_turn.py``), or they overlap, on the event loop or in threads (``overlapping.py``).

A call that is overdue is stopped in the cheapest way that works. A coroutine is cancelled. The main
thread gets a signal, which ends a wait or a regular expression too. Any other thread is left
behind, and runs no more Python. None of that is possible while compiled code keeps the
interpreter's lock, or after it has crashed. So a task also leaves a trail
(``daskmr.runtime.watching.trail``) for another process, which kills it and starts it again.

Windows has no such signal. A thread that was left behind and still runs when the task ends has its
process replaced. A process that cannot stop a call is killed a second after the time-out.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from daskmr.core.context import current
from daskmr.core.records import Pair
from daskmr.memory.budget import TaskMemory
from daskmr.memory.copying import copy_of
from daskmr.plan.steps import Map
from daskmr.runtime import calls
from daskmr.runtime.streams import Cursor, Stream
from daskmr.runtime.tries import in_turn
from daskmr.runtime.tries.trying import Mapper, Record
from daskmr.runtime.watching.trail import Trail


class Tried:
    """The pairs of a mapper's calls on ``stream``, a record at a time and in order.

    Calling it says where the record came from whose pairs are being handed out.
    """

    def __init__(
        self,
        step: Map,
        stream: Stream,
        memory: TaskMemory,
        trail: Trail | None = None,
    ) -> None:
        self._mapper = Mapper(step, memory, trail)
        self._stream = stream
        self._locate: calls.Locate = calls.nowhere
        self._overlaps = not in_turn.will_do(self._mapper.policy)

    def __call__(self) -> str | None:
        return self._locate()

    def __iter__(self) -> Iterator[Iterable[Pair]]:
        mapper, pairs, locate = self._mapper, self._stream.pairs(), self._stream.locate
        if not self._overlaps:
            records = in_turn.finished(mapper, pairs, locate)
        else:
            from daskmr.runtime.tries.overlapping import Overlap

            # The step before may go on to change what it has yielded.
            copied = (Record(copy_of(key), copy_of(value), _held(locate)) for key, value in pairs)
            records = Overlap(mapper).finished(copied)
        for record in records:
            self._locate = record.locate
            yield mapper.conclude(record)


def each_tried(step: Map, arguments: Iterable[Pair]) -> Tried:
    """Give the pairs of each call, in a task that is no part of a run and so has no budget."""
    return Tried(step, Stream([arguments]), TaskMemory(current(), 2**32, None, None))


def _held(locate: calls.Locate) -> calls.Locate:
    """Return what goes on locating the pair that is now the latest."""
    if isinstance(locate, Tried):
        return locate._locate if locate._overlaps else _held(locate._locate)
    if isinstance(cursor := getattr(locate, "__self__", None), Cursor):
        # To name a line may take a pass over the file, so that waits for a failure.
        return cursor.held_place()
    place = locate()
    return lambda: place
