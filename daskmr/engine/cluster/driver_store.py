"""Data that only the driver has, sent to a worker when a task asks for it.

In the graph it would fill the scheduler's memory for as long as the job's result lives. Scattered,
it would be gone with the worker that held it. So it waits on the driver's disk, and the graph
holds references. A task asks for one in an event, and the driver answers with ``Client.run``.
A task that Dask runs again simply asks again.
"""

from __future__ import annotations

import pickle
import queue
import threading
import uuid
import weakref
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import astuple, dataclass
from functools import partial
from typing import Any

from distributed import Client, get_worker

from daskmr.core.classes import lazy_dataclass
from daskmr.core.records import BATCH_BYTES, RecordBatch, Source, Split
from daskmr.engine.cluster import events
from daskmr.engine.runner import self_contained
from daskmr.engine.spooling import temporary_folder
from daskmr.errors import ClusterError
from daskmr.memory.blocks import Store, Stored, fetch
from daskmr.plan.sizing import MB
from daskmr.serialize import RemoteError, dump_data

#: This much of a job's own data goes in the graph after all, which saves a round trip.
_EMBEDDED_BYTES = MB
#: On its way through the scheduler Dask makes several copies of a piece, so pieces are small.
_LARGEST_PIECE = 4 * MB
#: A task polls for its answer, since it can be interrupted only between two waits.
_POLL_SECONDS, _POLLS_PER_REQUEST = 0.1, 100

# In the driver: its stores by id, and the requests that it is answering.
_stores: weakref.WeakValueDictionary[str, DriverStore] = weakref.WeakValueDictionary()
_answering: set[str] = set()
_threads = ThreadPoolExecutor(8, "daskmr driver store")
# On a worker: where the answer to each request goes.
_replies: dict[str, queue.SimpleQueue[bytes | None]] = {}


@dataclass(frozen=True, slots=True)
class Reference:
    """Stands for some bytes of a ``DriverStore``."""

    client: str
    store: str
    number: int


def download(item: Stored | Reference, question: tuple[Any, ...] = ()) -> bytes:
    """On a worker: return what ``DriverStore.put`` was given, or an answer to ``question``."""
    if not isinstance(item, Reference):
        return fetch(item)
    request = uuid.uuid4().hex
    reply = _replies[request] = queue.SimpleQueue()
    try:
        while True:
            events.send_now(
                events.REQUESTS, *astuple(item), question, request, get_worker().address
            )
            for _ in range(_POLLS_PER_REQUEST):
                with suppress(queue.Empty):
                    if (data := reply.get(timeout=_POLL_SECONDS)) is not None:
                        return data
                    raise ClusterError(
                        "a task needs input that the driver no longer has. Hold on to a Result "
                        "for as long as anything computed from it is in use, and leave the "
                        "driver's temporary files alone"
                    )
    finally:
        del _replies[request]


def download_as_task(reference: Reference) -> bytes:
    """Do as ``download``, in a task whose result Dask then copies to each worker once."""
    with RemoteError.errors():
        return download(reference)


def _deliver(request: str, data: bytes | None) -> None:
    with suppress(KeyError):  # The task was cancelled.
        _replies[request].put(data)


def _answer(
    client: Client, store_id: str, number: int, question: Any, request: str, worker: str
) -> None:
    try:
        store = _stores.get(store_id)
        data = store.read(number, *question) if store else None
        with suppress(Exception):  # The Client may have closed. If not, the task asks again.
            if client.nthreads([worker]):
                client.run(_deliver, request, data, workers=[worker], on_error="ignore")
    finally:
        _answering.discard(request)


def _on_request(owner: weakref.ref[Client], *fields: Any) -> None:
    _, _, question, request, _ = fields
    if (client := owner()) and request not in _answering:
        _answering.add(request)
        if question:
            # Its answer may wait for tasks that ask in their turn, so no pool is large enough.
            threading.Thread(target=_answer, args=(client, *fields), daemon=True).start()
        else:
            _threads.submit(_answer, client, *fields)


@lazy_dataclass(frozen=True)
class PickledSplit(Split):
    """A split as the graph holds it: pickled, in one piece or several."""

    name: str
    pieces: Sequence[Stored | Reference]

    def batches(self, size: int = BATCH_BYTES) -> Iterator[RecordBatch]:
        for piece in self.pieces:
            yield from pickle.loads(download(piece)).batches(size)

    def kept_in(self, store: Store) -> PickledSplit:
        """Return the same split for a process that cannot ask the driver for its pieces."""
        return PickledSplit(self.name, [store.keep(download(piece)) for piece in self.pieces])

    def __str__(self) -> str:
        return self.name


class DriverStore:
    """The data that one job takes from its driver. Workers can ask for it while this lives."""

    def __init__(self, client: Client) -> None:
        self._client = weakref.ref(client)
        self._id = uuid.uuid4().hex
        self._stored: list[Stored | Callable[..., bytes]] = []
        self._embedded = 0
        self._store: Store | None = None

    def put(self, data: bytes) -> bytes | Reference:
        """Return what goes in the graph for ``data``."""
        if self._embedded + len(data) <= _EMBEDDED_BYTES:
            self._embedded += len(data)
            return data
        if self._store is None:
            folder = temporary_folder()
            self._store = Store(lambda: folder.path)
            weakref.finalize(self, self._store.close)
        return self._offer(self._store.keep(data))

    def put_answerer(self, answer: Callable[..., bytes]) -> Reference:
        """Return what lets a task ask ``answer`` a question, which is made of plain values."""
        return self._offer(answer)

    def _offer(self, item: Stored | Callable[..., bytes]) -> Reference:
        client = self._client()
        assert client is not None
        self._stored.append(item)
        if len(self._stored) == 1:
            _stores[self._id] = self
            self.listen()
        return Reference(client.id, self._id, len(self._stored) - 1)

    def listen(self) -> None:
        """Subscribe to the tasks' requests. A scheduler that was restarted must be told again."""
        if self._stored and (client := self._client()):
            events.subscribe(client, events.REQUESTS, partial(_on_request, self._client))

    def read(self, number: int, *question: Any) -> bytes | None:
        """Return the data of a reference, or None if its file has gone."""
        if callable(item := self._stored[number]):
            return item(*question)
        with suppress(OSError):
            return fetch(item)
        return None

    def splits(self, source: Source, count: int, most_bytes: int) -> list[PickledSplit]:
        """Cut ``source`` into about ``count`` splits, that travel ``most_bytes`` at a time."""
        if source.files():
            return [PickledSplit(str(split), [dump_data(split)]) for split in source.splits(count)]
        pieces_each = -(-source.size() // (count * min(most_bytes, _LARGEST_PIECE))) or 1
        pieces = source.splits(count * pieces_each)
        count = min(count, len(pieces))
        splits = []
        for task in range(count):
            own = pieces[len(pieces) * task // count : len(pieces) * (task + 1) // count]
            name = str(own[0]) if len(own) == 1 else f"{own[0]}, and on through {own[-1]}"
            splits.append(PickledSplit(name, [self.put(dump_data(self_contained(p))) for p in own]))
        return splits
