"""Asking for blocks that this process cannot see: of the worker that wrote them, or at a URL."""

from __future__ import annotations

import asyncio
import os
import time
import weakref
from collections.abc import Awaitable, Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import Any

import dask
from distributed import Client, Worker, get_worker

from daskmr.core.classes import lazy_dataclass
from daskmr.engine.cluster.connection import address_of
from daskmr.engine.cluster.serving import READ_BLOCKS, BlockServer, zstd
from daskmr.errors import ClusterError, OutputError
from daskmr.io.files.remote import RemoteStorage
from daskmr.io.files.storage import describe_error, redact, safe_cause
from daskmr.memory.blocks import BlockFile, LostBlocks, Range

#: While a reply is awaited, the scheduler is asked so often whether the holder is still there.
_POLL_SECONDS = 0.25

#: In the driver: the Clients of its jobs, by their ids.
clients: weakref.WeakValueDictionary[str, Client] = weakref.WeakValueDictionary()
_threads = ThreadPoolExecutor(8, "daskmr scratch")


class Link:
    """Decides whether replies are compressed, by timing them both ways."""

    #: A small reply times only the delay, and a quick link is quicker than zstd.
    _LEAST_BYTES, _QUICK_BYTES_A_SECOND = 2**18, 100e6
    #: Compressing takes a core from the holder's task too, so it must gain this much.
    _MARGIN = 1.5
    _TRIAL_EVERY = 32

    def __init__(self) -> None:
        self._requests = 0
        #: The recent seconds for each byte, without compression and with it.
        self._costs = [0.0, 0.0]

    def compresses(self, size: int) -> bool:
        """Tell whether to have the next ``size`` bytes compressed."""
        plain, compressed = self._costs
        if size < self._LEAST_BYTES or plain * self._QUICK_BYTES_A_SECOND < 1:
            return False
        self._requests += 1
        return (self._MARGIN * compressed < plain) != (self._requests % self._TRIAL_EVERY == 0)

    def note(self, is_compressed: bool, size: int, seconds: float) -> None:
        """Note how long a request took."""
        if size >= self._LEAST_BYTES:
            cost, before = seconds / size, self._costs[is_compressed]
            self._costs[is_compressed] = (cost + 3 * (before or cost)) / 4


_link = Link()


def _this_worker() -> Worker | None:
    with suppress(ValueError):
        return get_worker()
    return None


@lazy_dataclass(frozen=True)
class WorkerHolder:
    """The worker that wrote a file. It is reached over Dask's connections, and so under its TLS."""

    address: str
    #: The id of the driver's Client.
    client: str

    def is_visible(self, path: str) -> bool:
        if dask.config.get("daskmr.direct-reads", True):
            return os.access(path, os.R_OK)
        worker = _this_worker()
        if worker is None and self.client not in clients:
            return True  # This is a worker's child, which is given only files that are at hand.
        return worker is not None and BlockServer.of(worker).has(path)

    def request(self, ranges: Sequence[Range]) -> Future[bytes]:
        send: Callable[[dict[str, Any]], Awaitable[Any]]
        loop: Any
        scheduler: Any
        if worker := _this_worker():
            loop, scheduler = worker.loop, worker.scheduler
            send = lambda fields: getattr(worker.rpc(self.address), READ_BLOCKS)(**fields)  # noqa: E731
        else:
            # A driver may be able to reach only the scheduler.
            address_of(client := clients[self.client])
            loop, scheduler = client.loop, client.scheduler
            send = partial(self._through, scheduler)
        asking = self._ask(send, scheduler, [(file.id, *span) for file, *span in ranges])
        return asyncio.run_coroutine_threadsafe(asking, loop.asyncio_loop)

    async def _through(self, scheduler: Any, fields: dict[str, Any]) -> Any:
        # The scheduler would go on trying to reach a worker that has gone, and then log an error.
        if not await scheduler.ncores(workers=[self.address]):
            raise ConnectionError("it has left the cluster")
        return await scheduler.proxy(msg={"op": READ_BLOCKS, **fields}, worker=self.address)

    async def _ask(
        self, send: Callable[[dict[str, Any]], Awaitable[Any]], scheduler: Any, ranges: list[Any]
    ) -> bytes:
        ids, size = {each[0] for each in ranges}, sum(each[2] for each in ranges)
        compress, started = _link.compresses(size), time.perf_counter()
        asked = asyncio.ensure_future(send({"ranges": ranges, "compress": compress}))
        try:
            # Dask would go on trying to connect to a dead worker for half a minute.
            while not (await asyncio.wait([asked], timeout=_POLL_SECONDS))[0]:
                if not await scheduler.ncores(workers=[self.address]):
                    raise LostBlocks(ids, f"the worker {self.address} has gone")
            reply = asked.result()
        except OSError as error:
            raise LostBlocks(ids, f"the worker {self.address} does not answer ({error})") from None
        finally:
            asked.cancel()
        # A new worker at the same address may not have the handler yet.
        if not reply or "missing" in reply:
            lost = reply["missing"] if reply else ids
            raise LostBlocks(lost, f"its file is no longer on the worker {self.address}")
        data = reply["data"]
        data = await asyncio.to_thread(zstd().decompress, data) if compress else bytes(data)
        _link.note(compress, size, time.perf_counter() - started)
        return data


@lazy_dataclass(frozen=True)
class UrlHolder:
    """A folder in an object store, to which a task uploads its file when it has written it."""

    url: str

    def is_visible(self, path: str) -> bool:
        return os.access(path, os.R_OK)

    def upload(self, file: BlockFile) -> None:
        """Move ``file`` there."""
        try:
            system, folder = RemoteStorage(self.url, None).connect()
            if not system.async_impl:  # An object store has no folders, and would make a bucket.
                system.makedirs(folder, exist_ok=True)
            system.put_file(file.path, f"{folder}/{file.id}")
        except Exception as error:  # Each store has errors of its own.
            problem = f"cannot write to {redact(self.url)}, of scratch=: {describe_error(error)}"
            raise OutputError(problem) from safe_cause(error)
        os.remove(file.path)

    def request(self, ranges: Sequence[Range]) -> Future[bytes]:
        return _threads.submit(self._read, ranges)

    def _read(self, ranges: Sequence[Range]) -> bytes:
        system, folder = RemoteStorage(self.url, None).connect()
        spans = ((f"{folder}/{file.id}", start, start + size) for file, start, size in ranges)
        parts = system.cat_ranges(*map(list, zip(*spans)), on_error="return")
        lost = [each[0].id for each, got in zip(ranges, parts) if type(got) is FileNotFoundError]
        if lost:
            raise LostBlocks(lost, f"its file is no longer at {redact(self.url)}")
        for error in (part for part in parts if isinstance(part, Exception)):
            problem = f"cannot read {redact(self.url)}, of scratch=: {describe_error(error)}"
            raise ClusterError(problem) from safe_cause(error)
        return b"".join(parts)
