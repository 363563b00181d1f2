"""Log records and warnings, on their way from a task to the script, at a bounded rate.

A message is a line of JSON, so whatever a record holds, the driver can read it.
"""

from __future__ import annotations

import contextvars
import logging
import os
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from daskmr.serialize.settings.threads import is_the_workers_own

#: A worker may send this many messages of each level at once, and then this many a second.
BURST, RATE = 1000, 100
#: A longer message counts as several.
_MESSAGE_BYTES = 2000

#: Takes a message to the driver. Any thread may call it.
Send = Callable[[str], object]


def _as_line(message: dict[str, Any]) -> str:
    import json

    return json.dumps(message, default=str, skipkeys=True)


class Outbox:
    """On a worker: sends the messages of one run, and counts those that are over the limit."""

    #: That of the run whose tasks this process is running.
    active: Outbox | None = None

    def __init__(self) -> None:
        self._send: Send | None = None
        self._pid = os.getpid()
        self._lock = threading.RLock()
        #: How many more messages of each level may be sent, and when that was worked out.
        self._credit: dict[int | str, tuple[float, float]] = {}
        self._dropped = 0

    @contextmanager
    def open(self, send: Send | None) -> Iterator[None]:
        """Take the messages of the block. Without ``send``, they go to standard error."""
        self._send, Outbox.active = send, self
        try:
            yield
        finally:
            Outbox.active = None

    @classmethod
    def of_this_thread(cls) -> Outbox | None:
        """Return the outbox for a message from this thread, if it can and should be sent."""
        outbox = cls.active
        can_send = outbox and outbox._send and outbox._pid == os.getpid()
        return outbox if can_send and not is_the_workers_own() else None

    def post(self, level: int | str, describe: Callable[[], dict[str, Any]]) -> None:
        """Send a message, unless too many of that level have been sent of late."""
        with self._lock:
            now = time.monotonic()
            credit, since = self._credit.get(level, (BURST, now))
            credit = min(BURST, credit + RATE * (now - since))
            self._credit[level] = credit - (credit >= 1), now
            if credit < 1:
                self._dropped += 1
                return
        # Outside the lock, since a value's `__str__` is the user's code.
        line = _as_line(describe())
        with self._lock:
            credit, since = self._credit[level]
            self._credit[level] = credit - len(line) // _MESSAGE_BYTES, since
        assert self._send is not None
        self._send(line)

    def flush(self) -> None:
        """Tell the driver how many messages have been dropped."""
        with self._lock:
            dropped, self._dropped = self._dropped, 0
        if dropped and self._send:
            self._send(_as_line({"dropped": dropped}))


class Inbox:
    """In the driver: hands the messages of one run to the script's handlers, in their order."""

    def __init__(self, deliver: Callable[[dict[str, Any]], None]) -> None:
        from concurrent.futures import ThreadPoolExecutor

        self._deliver = deliver
        self.name = os.urandom(12).hex()
        self._dropped = 0
        # A slow handler must not hold up the thread that talks to the workers.
        self._thread = ThreadPoolExecutor(1, "daskmr messages")
        self._context = contextvars.copy_context()
        _inboxes[self.name] = self

    def close(self) -> None:
        """Deliver what has arrived, and say how much was dropped."""
        del _inboxes[self.name]
        self._thread.shutdown()
        if self._dropped:
            logging.getLogger("daskmr").warning(
                "daskmr: dropped %s log records and warnings; a worker sends %s of each level, "
                "and then %s a second",
                *(f"{number:,}" for number in (self._dropped, BURST, RATE)),
            )

    def take(self, line: str) -> None:
        """Deliver a message soon."""
        with suppress(RuntimeError):  # The run has just ended.
            self._thread.submit(self._context.run, self._open, line)

    def _open(self, line: str) -> None:
        import json

        message = json.loads(line)
        self._dropped += message.pop("dropped", 0)
        try:
            if message:
                self._deliver(message)
        except Exception:  # One of the script's filters has failed, and nobody waits to hear it.
            traceback.print_exc()


_inboxes: dict[str, Inbox] = {}


def receive(inbox: str, line: str) -> None:
    """In the driver: put a message in the inbox of that name, if its run is this process's."""
    if found := _inboxes.get(inbox):
        found.take(line)
