"""On a worker: closing what ``per_worker`` has loaded for a driver, once that has disconnected."""

from __future__ import annotations

import asyncio
import threading
from contextlib import suppress

from distributed import Worker

from daskmr.engine.local import pool
from daskmr.serialize import per_worker
from daskmr.serialize.settings.script import THIS_PROCESS

_NAME = "daskmr drivers"
_LOOK_SECONDS = 2

_starting = threading.Lock()


class Drivers:
    """An extension of a worker, which Dask closes along with it."""

    def __init__(self, worker: Worker) -> None:
        self._worker = worker
        #: By the ids of their Clients.
        self._drivers: dict[str, str] = {}

    @classmethod
    def follow(cls, worker: Worker, client: str, driver: str) -> None:
        """In a task: have the values of ``driver`` closed when its ``client`` has gone."""
        with _starting:
            self = worker.extensions.setdefault(_NAME, cls(worker))
            if client not in self._drivers:
                self._drivers[client] = driver
                worker.loop.add_callback(self._wait_for, client)

    async def _wait_for(self, client: str) -> None:
        while client in self._drivers:
            await asyncio.sleep(_LOOK_SECONDS)
            with suppress(OSError, RuntimeError):  # The worker is closing.
                # The scheduler logs this under the Client's id, even if that was killed.
                events = await self._worker.scheduler.events(topic=client)
                has_gone = events and events[-1][1].get("action") == "remove-client"
                if has_gone and await self._end(client):
                    self._drivers.pop(client, None)

    async def _end(self, client: str) -> bool:
        def end(driver: str) -> bool:
            pool.tell_idle(per_worker.end, driver)
            return driver == THIS_PROCESS or per_worker.end(driver)

        return client not in self._drivers or await asyncio.to_thread(end, self._drivers[client])

    async def close(self) -> None:
        """Close the values of all drivers."""
        for client in list(self._drivers):
            await self._end(client)
        self._drivers.clear()
