"""A worker's files of blocks: it serves them to its peers, and removes them when nobody needs them.

Each stage has a *lease*, a Dask task that does nothing and that the driver holds on to. The stage's
files last for as long as the scheduler knows that task. So they go when the job or its Result ends,
and also when the driver is killed.

Files in ``scratch=`` stay behind only if the driver is killed and every worker that wrote them has
gone too.
"""

from __future__ import annotations

import asyncio
import os
import shutil
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import field
from importlib import import_module
from itertools import groupby
from operator import itemgetter
from typing import Any

from distributed import Status, Worker
from distributed.protocol.serialize import to_serialize
from distributed.utils import sync

from daskmr.core.classes import lazy_dataclass
from daskmr.errors import OutputError
from daskmr.io.files.compression import CODECS
from daskmr.io.files.remote import RemoteStorage
from daskmr.memory.blocks import BlockFile

#: The name of the worker's handler.
READ_BLOCKS = "daskmr_read_blocks"
#: The name of Dask's metric for the bytes that a worker has been asked for.
SERVED_BYTES = "daskmr-served-bytes"
#: The scheduler is asked about the leases after a tenth of the newest one's age, within these.
_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.1, 5

_starting = threading.Lock()


def zstd() -> Any:
    """Return the module that compresses blocks on their way between workers."""
    return import_module(CODECS["zstd"].module)


def is_url(place: str) -> bool:
    """Tell a URL from a folder."""
    return "://" in place


def remove(place: str) -> None:
    """Remove the folder or the URL of a stage, as far as that is possible."""
    if not is_url(place):
        shutil.rmtree(place, ignore_errors=True)
        return
    with suppress(Exception):  # Another worker may be removing it too.
        system, path = RemoteStorage(place, None).connect()
        system.rm(path, recursive=True)


@lazy_dataclass
class _Leased:
    """What a worker has for one stage."""

    since: float = field(default_factory=time.monotonic)
    places: set[str] = field(default_factory=set)
    ids: list[str] = field(default_factory=list)


class BlockServer:
    """The files of blocks that the tasks of one worker have written."""

    def __init__(self, worker: Worker) -> None:
        self._worker = worker
        self._paths: dict[str, str] = {}
        self._leased: dict[Any, _Leased] = {}
        self._lock = threading.Lock()
        self._has_news = threading.Event()
        self._removing, self._is_closed = threading.Lock(), False
        # This is how Dask's own extensions, such as its P2P shuffle, add to a worker.
        worker.handlers[READ_BLOCKS] = self._serve

    @classmethod
    def of(cls, worker: Worker) -> BlockServer:
        """Return the server of ``worker``, which starts with the first task that needs it."""
        with _starting:
            if READ_BLOCKS not in worker.extensions:
                worker.extensions[READ_BLOCKS] = cls(worker)
            server: BlockServer = worker.extensions[READ_BLOCKS]
        return server

    def lease(self, key: Any, place: str) -> None:
        """Remove ``place``, a folder or a URL, once the scheduler has forgotten ``key``."""
        with self._lock:
            if not self._leased:
                threading.Thread(target=self._sweep, name="daskmr leases", daemon=True).start()
            if key not in self._leased:
                self._has_news.set()
            self._leased.setdefault(key, _Leased()).places.add(place)

    def folder(self, key: Any, path: str) -> str:
        """Make a private folder that lasts as long as the lease ``key``, and return it."""
        try:
            os.makedirs(path, 0o700, exist_ok=True)
        except OSError as error:
            raise OutputError.no_temporary_space(os.path.dirname(path), error) from error
        self.lease(key, path)
        return path

    def publish(self, key: Any, file: BlockFile) -> None:
        """Serve ``file``, which is in a folder of the lease ``key``."""
        with self._lock:
            if leased := self._leased.get(key):
                leased.ids.append(file.id)
                self._paths[file.id] = file.path

    def has(self, path: str) -> bool:
        """Tell whether a task of this worker wrote the file at ``path``."""
        return self._paths.get(BlockFile(path).id) == path

    async def close(self) -> None:
        """Stop removing files. Dask now removes the worker's, and logs each that it finds gone."""

        def stop() -> None:
            with self._removing:
                self._is_closed = True

        await asyncio.to_thread(stop)

    async def _serve(self, ranges: Sequence[tuple[str, int, int]], compress: bool) -> Any:
        self._worker.digest_metric(SERVED_BYTES, sum(size for _, _, size in ranges))
        return await asyncio.to_thread(self._read, ranges, compress)

    def _read(self, ranges: Sequence[tuple[str, int, int]], compress: bool) -> dict[str, Any]:
        """Reply with ranges of files. A request has only ids, so it can name no other file."""
        parts, missing = [], []
        for file_id, own in groupby(ranges, itemgetter(0)):
            try:
                with open(self._paths[file_id], "rb") as file:
                    for _, offset, size in own:
                        file.seek(offset)
                        parts.append(file.read(size))
            except (KeyError, FileNotFoundError):
                missing.append(file_id)
        if missing:
            return {"missing": missing}
        data = b"".join(parts)
        return {"data": to_serialize(zstd().compress(data, 1) if compress else data)}

    def _sweep(self) -> None:
        """Remove the files of each lease that has ended, until no lease is left."""
        worker = self._worker
        while worker.status not in (Status.closing, Status.closed, Status.failed):
            with self._lock:
                keys, newest = list(self._leased), max(one.since for one in self._leased.values())
            time.sleep(_SHORTEST_PAUSE)
            self._has_news.wait(min((time.monotonic() - newest) / 10, _LONGEST_PAUSE))
            self._has_news.clear()
            states = {}
            with suppress(Exception):  # A worker that has lost its scheduler closes.
                states = sync(worker.loop, worker.scheduler.get_task_status, keys=keys)
            with self._lock:
                ended = [self._leased.pop(key) for key, state in states.items() if state is None]
                is_last = not self._leased
            for leased in ended:
                for file_id in leased.ids:
                    del self._paths[file_id]
                for place in leased.places:
                    with self._removing:
                        if not self._is_closed:
                            remove(place)
            if is_last:
                return
