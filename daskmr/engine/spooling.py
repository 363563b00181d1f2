"""The driver's temporary files."""

from __future__ import annotations

from daskmr.core.records import Source
from daskmr.io.objects import Items
from daskmr.memory.blocks import Store
from daskmr.memory.budget import INLINE_BYTES
from daskmr.memory.folders import Folder


def temporary_folder(parent: str | None = None) -> Folder:
    """Return a new private folder, by default where Dask's settings put temporary data."""
    import dask

    return Folder(parent or dask.config.get("temporary-directory", None))


class Spool:
    """A job's iterables, as blocks. Each is read once, even if the job starts again."""

    def __init__(self) -> None:
        self._sources: dict[tuple[int, int | None], Source] = {}
        self._folders: list[tuple[Items, Folder]] = []

    def source(self, items: Items, budget: int, limit: int | None) -> Source:
        """Return the first ``limit`` of ``items``, or all, as a source that workers can read."""
        # The limit is only on the job's own input, which may be the other source of a join too.
        if (key := (id(items), limit)) not in self._sources:
            folder = temporary_folder()
            self._folders.append((items, folder))
            store = Store(lambda: folder.path, INLINE_BYTES)
            self._sources[key] = items.spool(store, folder, budget, limit)
        return self._sources[key]

    def close(self) -> None:
        """Remove the files, except those of an iterator, which later runs may need."""
        for items, folder in self._folders:
            if items.spooled is None:
                folder.remove()
