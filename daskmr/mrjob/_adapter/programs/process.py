"""One run of a program: its input, its output, and what it says on stderr.

A program may read, write and report in any order, so each of its three pipes has a thread. The
threads only move bytes, and tell the task's own thread through one queue. That thread makes the
input and hands on the output, so it never blocks on one pipe while the program waits on another.
"""

from __future__ import annotations

import os
import subprocess
import sys
import threading
import time
from collections import Counter, deque
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from queue import Empty, SimpleQueue
from typing import IO, Any

from daskmr.core.records import BATCH_BYTES
from daskmr.mrjob.parse import COUNTER_LINE, STATUS_PREFIX
from daskmr.mrjob.py2 import to_unicode

#: How many of the last lines of stderr are kept, and how many bytes of each.
_KEPT_LINES, _LINE_BYTES = 50, 1000
#: The bytes that may be on their way to a program, or from it, if the budget allows as many.
_WAITING_BYTES = 16 * 2**20
#: A cluster can interrupt a task only while its thread runs, so no wait lasts longer.
_WAIT_SECONDS = 0.2
#: After a read of fewer bytes than this, the next one waits so long.
_FEW_BYTES, _PAUSE_SECONDS = 16 * 1024, 0.001
_PIPE_BYTES = 2**19
#: Output is handed on this much at a time, if the budget allows, as each chunk has a fixed cost.
_OUTPUT_BYTES = 2**20


class Messages:
    """What a program has written to stderr."""

    def __init__(self) -> None:
        #: The totals by group and name.
        self.counters: Counter[tuple[str, str]] = Counter()
        self.status: str | None = None
        #: How many lines were neither a counter nor a status.
        self.count = 0
        self._last: deque[bytes] = deque(maxlen=_KEPT_LINES)
        self._rest = b""

    def take(self, block: bytes) -> None:
        """Read the next bytes. An empty block ends the last line."""
        text = self._rest + (block or b"\n" * bool(self._rest))
        *lines, rest = text.split(b"\n")
        self._rest = rest[:_LINE_BYTES]
        if b"reporter:" in text:
            reports = {line for line, times in Counter(lines).items() if self._report(line, times)}
            lines = [line for line in lines if line not in reports]
        self.count += len(lines)
        self._last += (line[:_LINE_BYTES] for line in lines[-_KEPT_LINES:])

    def _report(self, line: bytes, times: int) -> bool:
        if match := COUNTER_LINE.match(text := to_unicode(line)):
            self.counters[match[1], match[2]] += times * int(match[3])
        elif text.startswith(STATUS_PREFIX):
            self.status = text.removeprefix(STATUS_PREFIX).strip()
        return bool(match) or text.startswith(STATUS_PREFIX)

    def end(self, folder: str) -> str:
        """Return the last lines, each on a new line and indented, with paths from ``folder``."""
        lines = [line.decode(errors="backslashreplace").rstrip() for line in self._last]
        if earlier := self.count - len(lines):
            lines.insert(0, f"[{earlier:,} earlier lines]")
        # A traceback then names a script as the user does.
        return "".join(f"\n  {line}" for line in lines).replace(folder + os.sep, "")


class Process:
    """A running program. It takes the arguments of ``Popen``."""

    def __init__(self, arguments: str | list[str], room: int, **options: Any) -> None:
        pipes: dict[str, Any] = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        self._popen = popen = subprocess.Popen(arguments, **pipes, **options)
        _widen(popen.stdin, popen.stdout)
        self.messages = Messages()
        self._room = min(room, _WAITING_BYTES)
        self._output_bytes = max(BATCH_BYTES, min(_OUTPUT_BYTES, self._room // 16))
        self._input: SimpleQueue[bytes | None] = SimpleQueue()
        #: Has some output, the size of some input that has gone, or None as each thread ends.
        self._events: SimpleQueue[bytes | int | BaseException | None] = SimpleQueue()
        self._output_slots = threading.Semaphore(1 + self._room // self._output_bytes)
        self._is_reading = self._is_wanted = True
        work = {self._write: popen.stdin, self._read: popen.stdout, self._listen: popen.stderr}
        for serve, pipe in work.items():
            threading.Thread(target=self._serve, args=(serve, pipe), daemon=True).start()

    @property
    def status(self) -> int:
        """The exit status, or minus the signal that ended it, once ``exchange`` has finished."""
        return self._popen.returncode

    def exchange(self, chunks: Iterator[bytes]) -> Iterator[bytes]:
        """Give ``chunks`` to the program for as long as it reads, and yield its output."""
        threads, unsent, has_input = 3, 0, True
        while threads:
            if has_input and unsent < self._room and self._events.empty():
                chunk = next(chunks, None) if self._is_reading else None
                self._input.put(chunk)
                has_input, unsent = chunk is not None, unsent + len(chunk or b"")
                continue
            try:
                event = self._events.get(timeout=_WAIT_SECONDS)
            except Empty:
                continue
            match event:
                case bytes():
                    self._output_slots.release()
                    yield event
                case int():
                    unsent -= event
                case None:
                    threads -= 1
                case _:
                    raise event

    def stop(self) -> None:
        """End the program and those that it started, if it is still running, and the threads."""
        self._is_reading = self._is_wanted = False
        if self._popen.returncode is None:
            from daskmr.engine.local import guardian

            guardian.end(partial(guardian.with_descendants, [self._popen.pid]))
            self._popen.wait()
        self._input.put(None)
        self._output_slots.release()

    def _serve(self, serve: Any, pipe: IO[bytes]) -> None:
        try:
            serve(pipe)
        except BaseException as error:
            self._events.put(error)
        finally:
            with suppress(OSError):  # The program has gone, and some input is still buffered.
                pipe.close()
            self._events.put(None)

    def _write(self, pipe: IO[bytes]) -> None:
        for chunk in iter(self._input.get, None):
            try:
                if self._is_reading:
                    pipe.write(chunk)
            except OSError:  # Like `head`, it may stop reading. Its status says if that is a fault.
                self._is_reading = False
            self._events.put(len(chunk))

    def _read(self, pipe: IO[bytes]) -> None:
        while self._is_wanted and (block := _next_block(pipe, self._output_bytes)):
            self._output_slots.acquire()
            self._events.put(block)

    def _listen(self, pipe: IO[bytes]) -> None:
        while block := _next_block(pipe, BATCH_BYTES):
            self.messages.take(block)
        self.messages.take(b"")
        self._popen.wait()


def _widen(*pipes: Any) -> None:
    """Let pipes hold more, so that a program seldom waits for a thread that waits for its turn."""
    if sys.platform == "linux":
        import fcntl

        for pipe in pipes:
            with suppress(OSError):  # A user's pipes may hold only so much in all.
                fcntl.fcntl(pipe, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)


def _next_block(pipe: Any, wanted: int) -> bytes:
    """Read about as many bytes as are ``wanted``, or what is left."""
    parts, size = [], 0
    while size < wanted and (part := pipe.read1(wanted)):
        parts.append(part)
        size += len(part)
        # Otherwise each of the program's small writes would wake this thread.
        if len(part) < _FEW_BYTES:
            time.sleep(_PAUSE_SECONDS)
    return b"".join(parts)
