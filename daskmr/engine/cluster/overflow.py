"""The output of a task that is too large for memory, as when a mapper multiplies its input.

Dask holds a task's result whole. So such a task leaves its blocks on its worker's disk and returns
only a list of them, cut into pieces. A task for each piece then makes it an ordinary result, which
Dask can spill, move and compute again.
"""

from __future__ import annotations

import threading
import time
import zlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from tempfile import TemporaryDirectory
from typing import Any

from distributed import Worker, get_client, get_worker

from daskmr.errors import ClusterError, JobError
from daskmr.memory.blocks import Store, fetch
from daskmr.serialize import RemoteError
from daskmr.shuffle.segments import Output, Segment

#: A checksum of how many records of which segments are in each piece.
Shape = list[int]

_redone: dict[Any, Overflow] = {}
_redoing = threading.Lock()


def _differs() -> JobError:
    return JobError(
        "a worker was lost, and a task that was run again gave different pairs; callbacks must "
        "give the same output for the same input, so seed whatever is random from the record"
    )


@dataclass
class Overflow:
    """Stands in for the ``Output`` of the task ``key``, whose blocks are files on ``worker``."""

    key: Any
    worker: str
    pieces: list[list[Segment]]
    pickled_summary: bytes
    #: Runs the task again, for when this object has outlived that worker.
    redo: Callable[[Any], list[Any]]
    #: The bytes of the task's input, which ``redo`` keeps in memory.
    input_bytes: int

    def __sizeof__(self) -> int:
        return len(self.pickled_summary) + self.input_bytes

    @property
    def segments(self) -> list[Segment]:
        # Only what expects an ordinary output asks, so the first run must have given one.
        with RemoteError.errors():
            raise _differs()


def shape_of(result: Output | Overflow) -> Shape:
    """Describe the pieces of a task's result. An ordinary one has none."""
    if not isinstance(result, Overflow):
        return []
    counts = (
        [(segment.slot, sum(block.length for block in segment.blocks)) for segment in piece]
        for piece in result.pieces
    )
    return [zlib.crc32(repr(piece).encode()) for piece in counts]


def _cut(segments: Iterable[Segment], limit: int) -> list[list[Segment]]:
    pieces: list[list[Segment]] = [[]]
    room = limit
    for segment in sorted(segments, key=lambda segment: segment.slot):
        # A sorted run stays whole. It fitted in memory, to be sorted.
        parts = [segment.blocks] if segment.marks else [[block] for block in segment.blocks]
        for number, blocks in enumerate(parts):
            if room <= 0:
                pieces.append([])
                room = limit
            if number and pieces[-1]:
                pieces[-1][-1].blocks.extend(blocks)
            else:
                pieces[-1].append(replace(segment, blocks=list(blocks), part=len(pieces)))
            room -= sum(block.nbytes for block in blocks)
    return pieces


def set_aside(
    key: Any,
    output: Output,
    folder: TemporaryDirectory[str],
    piece_bytes: int,
    redo: Callable[[Any], list[Any]],
    input_bytes: int,
) -> Overflow:
    """On a worker: keep ``output`` in ``folder`` for as long as the worker has the task ``key``."""
    worker, store = get_worker(), Store(lambda: folder.name)
    try:
        segments = [
            segment.moved(lambda data: store.keep(data) if isinstance(data, bytes) else data)
            for segment in output.segments
        ]
    finally:
        store.close()
    threading.Thread(target=_remove_when_released, args=(worker, key, folder), daemon=True).start()
    pieces = _cut(segments, piece_bytes)
    return Overflow(key, worker.address, pieces, output.pickled_summary, redo, input_bytes)


def _remove_when_released(worker: Worker, key: Any, folder: TemporaryDirectory[str]) -> None:
    # Not when the result is collected: Dask drops that object whenever it spills it.
    while (task := worker.state.tasks.get(key)) and task.state != "released":
        time.sleep(0.1)
    _redone.pop(key, None)
    folder.cleanup()


def _read(segments: list[Segment]) -> list[Segment] | None:
    try:
        return [segment.moved(fetch) for segment in segments]
    except FileNotFoundError:
        return None


def _from_holder(overflow: Overflow, number: int) -> list[Segment] | None:
    holder, piece = overflow.worker, overflow.pieces[number]
    if holder == get_worker().address:
        return _read(piece)
    client = get_client()
    if not client.nthreads([holder]):
        return None
    found: list[Segment] | None = client.run(_read, piece, workers=[holder], on_error="ignore").get(
        holder
    )
    return found


def take_piece(results: list[Any], shape: Shape, number: int) -> list[Output]:
    """On a worker: return one piece of a task's result, which had ``shape`` on its first run."""
    [overflow] = results
    with RemoteError.errors():
        if shape_of(overflow) != shape:
            raise _differs()
        segments = _from_holder(_redone.get(overflow.key, overflow), number)
        if segments is None:
            with _redoing:
                again = _redone.get(overflow.key)
                if again is None or _from_holder(again, number) is None:
                    [again] = overflow.redo(overflow.key)
                if shape_of(again) != shape:
                    raise _differs()
                _redone[overflow.key] = again
            segments = _read(again.pieces[number])
        if segments is None:
            raise ClusterError(f"files were removed from {get_worker().local_directory} in mid-job")
    return [Output(segments, b"")]
