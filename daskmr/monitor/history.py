"""On the scheduler: the jobs that drivers have told it of, in bounded memory.

It keeps the last thousand jobs in at most 64 MiB, until it stops. Long texts are cut, and a job
keeps its 200 largest counters. Dask's own log of events holds the last 2,000 updates besides.
"""

from __future__ import annotations

import json
import time
import zlib
from collections.abc import Iterator
from dataclasses import field
from functools import cached_property
from typing import Any

from daskmr.core.classes import lazy_dataclass
from daskmr.engine.cluster.extending import Listener
from daskmr.monitor.figures import Figures
from daskmr.monitor.prometheus import Totals
from daskmr.monitor.publishing import ENDED, RUNNING, without_data

#: So many ended jobs are kept, or fewer if their figures take more than so many bytes.
MOST_JOBS, MOST_BYTES = 1000, 64 * 2**20
#: A driver logs its job at least every ten seconds, and one that was killed logs no end.
SILENT_SECONDS = 30


@lazy_dataclass
class Entry:
    """The latest figures of one job."""

    id: str
    #: That of the figures, or "lost" if its driver has gone or fallen silent.
    state: str
    client: str
    #: The figures, as compressed JSON.
    data: bytes
    #: When it last changed. No two entries have the same.
    changed: float
    #: What the page sorts by: when the job was first heard of, or when it ended.
    order: float
    stuck: int = 0

    @property
    def is_live(self) -> bool:
        """Whether the job is queued or running."""
        return self.state in ("queued", "running")

    def figures(self) -> Figures:
        """Return the figures."""
        job: Figures = json.loads(zlib.decompress(self.data))
        return job | {"state": self.state}

    @cached_property
    def text(self) -> bytes:
        """All that a search looks in, compressed."""
        job = self.figures()
        del job["work"], job["runner"], job["profile"]
        job["stages"] = [(stage["steps"], stage["heavy_keys"]) for stage in job["stages"]]
        return zlib.compress(_folded("\n".join(_texts(job))), 1)

    def matches(self, query: str) -> bool:
        """Tell whether the job has every word of ``query``, in any case."""
        if not (words := _folded(query).split()):
            return True
        text = zlib.decompress(self.text)
        return all(word in text for word in words)


def _folded(text: str) -> bytes:
    return text.casefold().encode(errors="replace")


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list | tuple):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _texts(each)


@lazy_dataclass(eq=False)
class History(Listener):
    """Keeps the latest figures of each job, and the totals of all."""

    name = "daskmr-history"

    #: Whether a job has added the page. If so, nobody has chosen to show the data of every job.
    is_added: bool = False
    live: dict[str, Entry] = field(default_factory=dict)
    #: The oldest comes first.
    ended: dict[str, Entry] = field(default_factory=dict)
    totals: Totals = field(default_factory=Totals)
    #: When the latest change was.
    changed: float = 0.0
    _bytes: int = 0

    @classmethod
    def of(cls, scheduler: Any, is_added: bool = False) -> History:
        """Return the history of ``scheduler``. A new one starts from the events that it has."""
        if cls.name not in scheduler.plugins:
            scheduler.add_plugin(history := cls(is_added), name=cls.name)
            events = (event for topic in (RUNNING, ENDED) for event in scheduler.get_events(topic))
            for logged, (client, data) in sorted(events, key=lambda event: event[0]):
                history.take(client, data, logged)
            for client in {entry.client for entry in history.live.values()} - {*scheduler.clients}:
                history.remove_client(scheduler, client)
            history.totals.serve(history.now_live)
        found: History = scheduler.plugins[cls.name]
        return found

    def log_event(self, topic: str, msg: Any) -> None:
        if topic in (RUNNING, ENDED):
            client, data = msg
            self.take(client, data, time.time())

    def remove_client(self, scheduler: Any, client: str) -> None:
        for entry in [entry for entry in self.live.values() if entry.client == client]:
            self._lose(entry)

    def take(self, client: str, data: bytes, now: float) -> None:
        """Take note of figures that came from ``client``."""
        job = json.loads(zlib.decompress(data))
        stuck = len(job["stuck"])
        if self.is_added and job.get("is_private"):
            job = without_data(job)
            data = zlib.compress(json.dumps(job).encode(), 1)
        earlier = self.live.pop(job["id"], None) or self._forget(job["id"])
        self.totals.add(job["id"], job["name"], job["work"])
        now = self._tick(now)
        entry = Entry(job["id"], job["state"], client, data, now, now, stuck)
        if entry.is_live:
            entry.order = earlier.order if earlier else now
            self.live[entry.id] = entry
        else:
            self._end(entry)
            self.totals.ended(job["name"], entry.state)
            self.totals.forget(entry.id)

    def now_live(self) -> list[Entry]:
        """Return the jobs that are queued or running, the newest first."""
        for entry in list(self.live.values()):
            if time.time() - entry.changed > SILENT_SECONDS:
                self._lose(entry)
        return sorted(self.live.values(), key=lambda entry: -entry.order)

    def get(self, job: str) -> Entry | None:
        """Return the job with that id, if it is still known."""
        return self.live.get(job) or self.ended.get(job)

    def _tick(self, now: float) -> float:
        self.changed = max(now, self.changed + 1e-6)
        return self.changed

    def _lose(self, entry: Entry) -> None:
        del self.live[entry.id]
        now = self._tick(time.time())
        self._end(Entry(entry.id, "lost", entry.client, entry.data, now, now))
        self.totals.ended(entry.figures()["name"], "lost")

    def _end(self, entry: Entry) -> None:
        self.ended[entry.id] = entry
        self._bytes += len(entry.data) + len(entry.text)
        while len(self.ended) > MOST_JOBS or self._bytes > MOST_BYTES:
            self._forget(oldest := next(iter(self.ended)))
            self.totals.forget(oldest)

    def _forget(self, job: str) -> Entry | None:
        if entry := self.ended.pop(job, None):
            self._bytes -= len(entry.data) + len(entry.text)
        return entry
