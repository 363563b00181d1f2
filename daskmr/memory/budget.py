"""The memory and the disk that one task may use."""

from __future__ import annotations

import functools
import gc
import shutil
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from daskmr.core.context import TaskContext
from daskmr.core.records import BATCH_BYTES
from daskmr.memory.blocks import Holder, Store

# Less output than this travels with the task's result, which is quicker than a file.
INLINE_BYTES = 64 * 1024


class TaskMemory:
    """A task's budget and its stores.

    An operator may fill ``share`` bytes. A task has at most a receiving, a combining and a
    sending operator at work, and the last quarter is for batches and serialization.
    """

    def __init__(
        self,
        task: TaskContext,
        budget: int,
        spill: str | None,
        shared: str | None,
        inline: int = INLINE_BYTES,
        holder: Holder | None = None,
    ):
        self.metrics = task.metrics
        self.budget = budget
        self.share = budget // 4
        #: About how many bytes all the tasks of the stage take in.
        self.stage_bytes = 0
        self.batch_bytes = min(BATCH_BYTES, self.share)
        self._cleanup = task.cleanup
        self._spill_parent = spill
        self._shared, self._inline, self._holder = shared, inline, holder
        #: For the blocks that outlive the task. They are files only if ``shared`` is a folder.
        self.out = self._new_out()

    def _new_out(self) -> Store:
        shared = self._shared
        store = Store(None if shared is None else lambda: shared, self._inline, self._holder)
        self._cleanup.callback(store.close)
        return store

    @contextmanager
    def rewriting(self) -> Iterator[None]:
        """Let the block copy the task's output to a new ``out``, and then remove the first."""
        first, self.out = self.out, self._new_out()
        yield
        self._retire(first)

    @functools.cached_property
    def spill_folder(self) -> str:
        """A private folder that lasts until the task ends."""
        folder = tempfile.mkdtemp(prefix="daskmr-spill-", dir=self._spill_parent)
        self._cleanup.callback(shutil.rmtree, folder, ignore_errors=True)
        return folder

    def spill(self, cause: str) -> Store:
        """Return a store on disk that lasts until the task ends, and tally why it was needed."""
        folder = self.spill_folder
        store = Store(lambda: folder)
        self.metrics.tallies[f"spills of {cause}"] += 1
        self._cleanup.callback(self._retire, store)
        return store

    @functools.cached_property
    def values(self) -> Store:
        """The one store for the values of all keys that do not fit, since each store is a file."""
        return self.spill("a key's values")

    def _retire(self, store: Store) -> None:
        store.discard()
        self.metrics.bytes_spilled += store.nbytes


class _Calmed:
    """How many tasks have calmed the cycle collector, and its thresholds before the first."""

    lock = threading.Lock()
    tasks = 0
    thresholds = gc.get_threshold()


@contextmanager
def calm_collector() -> Iterator[None]:
    """Run the cycle collector rarely: it costs a third of grouping, but user code makes cycles."""
    with _Calmed.lock:
        if not _Calmed.tasks:
            _Calmed.thresholds = gc.get_threshold()
            gc.set_threshold(200_000, 50, 10)
        _Calmed.tasks += 1
    try:
        yield
    finally:
        with _Calmed.lock:
            _Calmed.tasks -= 1
            if not _Calmed.tasks:
                gc.set_threshold(*_Calmed.thresholds)


def age_all_objects() -> None:
    """Have the collector take all objects for old ones, without the cost of looking at them."""
    if not gc.get_freeze_count():  # What the script has frozen must stay so.
        gc.freeze()
        gc.unfreeze()
