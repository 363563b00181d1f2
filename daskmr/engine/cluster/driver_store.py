"""Data that only the driver has, sent to a worker when a task asks for it.

In the graph it would fill the scheduler's memory for as long as the job's result lives. Scattered,
it would be gone with the worker that held it. So it waits on the driver's disk, and the graph
holds tickets. A task that Dask runs again simply asks again.
"""

from __future__ import annotations

import itertools
import pickle
import queue
import uuid
import weakref
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from distributed import Client, get_worker

from daskmr.core.records import BATCH_BYTES, Batch, Source, Split
from daskmr.engine.cluster import task_events
from daskmr.engine.runner import self_contained, temporary_folder
from daskmr.errors import ClusterError
from daskmr.memory.blocks import Store, Stored, fetch
from daskmr.plan.sizing import MB
from daskmr.serialize import RemoteError, dump_data

#: This much of a job's own data goes in the graph after all, which saves a round trip.
_EMBEDDED_BYTES = MB
#: The driver, the scheduler and the worker each hold a piece of about this size at a time.
_PIECE_BYTES = 4 * MB
# A task waits in short spells, since it can be interrupted only between them.
_SPELL_SECONDS = 0.1
_SPELLS_TO_ASK_AGAIN = 100

_supplies: weakref.WeakValueDictionary[str, DriverStore] = weakref.WeakValueDictionary()
_couriers = ThreadPoolExecutor(8, "daskmr-supply")
_answering: set[str] = set()
_mailboxes: dict[str, queue.SimpleQueue[bytes | None]] = {}


@dataclass(frozen=True, slots=True)
class Ticket:
    """Stands for some bytes of a ``DriverStore``."""

    driver: str
    supply: str
    number: int


def redeem(item: bytes | Ticket) -> bytes:
    """On a worker: return the bytes that ``DriverStore.offer`` was given."""
    if isinstance(item, bytes):
        return item
    mailbox, data = uuid.uuid4().hex, None
    _mailboxes[mailbox] = queue.SimpleQueue()
    request = {"driver": item.driver, "supply": item.supply, "number": item.number}
    try:
        for spell in itertools.count():
            if spell % _SPELLS_TO_ASK_AGAIN == 0:
                worker = get_worker().address
                task_events.tell(task_events.REQUESTS, worker=worker, mailbox=mailbox, **request)
            with suppress(queue.Empty):
                data = _mailboxes[mailbox].get(timeout=_SPELL_SECONDS)
                break
    finally:
        del _mailboxes[mailbox]
    if data is None:
        raise ClusterError(
            "a task needs input that the driver no longer has. Hold on to a Result for as long as "
            "anything computed from it is in use, and leave the driver's temporary files alone"
        )
    return data


def redeem_as_task(ticket: Ticket) -> bytes:
    """Do as ``redeem``, in a task whose result Dask then copies to each worker once."""
    with RemoteError.errors():
        return redeem(ticket)


def _deliver(mailbox: str, data: bytes | None) -> None:
    with suppress(KeyError):  # The task was cancelled.
        _mailboxes[mailbox].put(data)


def _answer(client: Client, request: dict[str, Any]) -> None:
    try:
        supply, worker = _supplies.get(request["supply"]), [request["worker"]]
        if client.nthreads(worker):
            data = supply.read(request["number"]) if supply else None
            client.run(_deliver, request["mailbox"], data, workers=worker, on_error="ignore")
    finally:
        _answering.discard(request["mailbox"])


def _listen(client: Client) -> None:
    reference = weakref.ref(client)

    def heard(event: tuple[float, dict[str, Any]]) -> None:
        driver, request = reference(), event[1]
        if driver and request["driver"] == driver.id and request["mailbox"] not in _answering:
            _answering.add(request["mailbox"])
            _couriers.submit(_answer, driver, request)

    # For every job, since a scheduler that has been restarted knows of no earlier subscription.
    client.subscribe_topic(task_events.REQUESTS, heard)


@dataclass(frozen=True)
class Placed(Split):
    """A split as the graph holds it: pickled, in one piece or several."""

    name: str
    pieces: Sequence[bytes | Ticket]

    def batches(self, size: int = BATCH_BYTES) -> Iterator[Batch]:
        for piece in self.pieces:
            yield from pickle.loads(redeem(piece)).batches(size)

    def __str__(self) -> str:
        return self.name


class DriverStore:
    """The data that one job takes from its driver. Workers can ask for it while this lives."""

    def __init__(self, client: Client) -> None:
        self._client = weakref.ref(client)
        self._id = uuid.uuid4().hex
        self._stored: list[Stored] = []
        self._embedded = 0
        self._store: Store | None = None

    def offer(self, data: bytes) -> bytes | Ticket:
        """Return what goes in the graph for ``data``."""
        if self._embedded + len(data) <= _EMBEDDED_BYTES:
            self._embedded += len(data)
            return data
        client = self._client()
        assert client is not None
        if self._store is None:
            folder = temporary_folder()
            self._store = Store(lambda: folder.path)
            weakref.finalize(self, self._store.close)
            _supplies[self._id] = self
            _listen(client)
        self._stored.append(self._store.keep(data))
        return Ticket(client.id, self._id, len(self._stored) - 1)

    def read(self, number: int) -> bytes | None:
        """Return the data of a ticket, or None if its file has gone."""
        try:
            return fetch(self._stored[number])
        except OSError:
            return None

    def place(self, source: Source, count: int) -> list[Placed]:
        """Cut ``source`` into about ``count`` splits that any worker can read."""
        if source.files():
            return [Placed(str(split), [dump_data(split)]) for split in source.splits(count)]
        each = -(-source.size() // (count * _PIECE_BYTES)) or 1
        splits = source.splits(count * each)
        count = min(count, len(splits))
        placed = []
        for task in range(count):
            own = splits[len(splits) * task // count : len(splits) * (task + 1) // count]
            name = str(own[0]) if len(own) == 1 else f"{own[0]}, and on through {own[-1]}"
            pieces = [self.offer(dump_data(self_contained(split))) for split in own]
            placed.append(Placed(name, pieces))
        return placed
