"""Sparing the driver's exit the work of taking its modules apart, where nothing could tell.

As Python exits, it frees the cycles among all its objects, which takes 0.07 s once Dask is loaded.
That is also how a file that a script has left open gets flushed. So the work is skipped only if
no object would do anything on being freed.
"""

from __future__ import annotations

import gc
import io
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from importlib.machinery import EXTENSION_SUFFIXES
from itertools import compress
from multiprocessing.connection import Connection
from multiprocessing.resource_tracker import ResourceTracker
from operator import attrgetter
from types import GeneratorType, ModuleType
from typing import Any

_FILES = io.FileIO, io.BufferedReader, io.BufferedWriter, io.BufferedRandom, io.TextIOWrapper
#: For some types that have a finalizer, what tells that it has nothing left to do.
_IS_DONE: dict[type, Callable[[Any], bool]] = {
    **dict.fromkeys((*_FILES, Connection), attrgetter("closed")),
    **dict.fromkeys((io.BytesIO, io.StringIO), lambda _: True),
    GeneratorType: lambda generator: not generator.gi_suspended,
    ResourceTracker: lambda tracker: tracker._fd is None,
    subprocess.Popen: lambda process: process.returncode is not None,
}
#: An object of compiled code can do anything as it is freed, and show no finalizer. Those of these
#: packages, which daskmr and Dask import, hold no output.
_HARMLESS = {
    *("backports", "cytoolz", "markupsafe", "msgspec", "numpy", "psutil", "xxhash", "yaml"),
    *sys.stdlib_module_names,
}
#: The parts of the standard library that are exceptions to that.
_DATABASES = {"_dbm", "_gdbm", "_sqlite3"}


def shorten_exit() -> None:
    """Have the collection that follows the last exit handler decide whether to skip the work."""
    if gc.isenabled():
        gc.callbacks.append(_freeze_if_safe)


def _freeze_if_safe(phase: str, info: dict[str, int]) -> None:
    if not sys.is_finalizing():
        return
    # A callback would keep its module alive, and so whatever that refers to.
    gc.callbacks.remove(_freeze_if_safe)
    with suppress(Exception):  # If anything is odd, Python exits as usual.
        if not _has_unknown_code() and not _has_finalizer_to_run():
            gc.freeze()


def _has_unknown_code() -> bool:
    """Tell whether any compiled code is loaded whose objects might hold output."""
    files = (
        # This does not wake a module that loads on first use.
        ModuleType.__getattribute__(module, "__dict__").get("__file__")
        for name, module in sys.modules.items()
        if name.partition(".")[0] not in _HARMLESS and issubclass(type(module), ModuleType)
    )
    has_compiled = any(str(file).endswith(tuple(EXTENSION_SUFFIXES)) for file in files)
    return has_compiled or not _DATABASES.isdisjoint(sys.modules)


def _has_finalizer_to_run() -> bool:
    objects, flushed = gc.get_objects(), set(map(id, _flushed_streams()))
    kinds = list(map(type, objects))
    with_finalizers = {kind for kind in set(kinds) if hasattr(kind, "__del__")}
    return not all(
        id(one) in flushed or (type(one) in _IS_DONE and _IS_DONE[type(one)](one))
        for one in compress(objects, map(with_finalizers.__contains__, kinds))
    )


def _flushed_streams() -> Iterator[object]:
    """Flush the standard streams that Python opened, and yield them with their inner layers."""
    for stream in filter(None, (sys.__stdin__, sys.__stdout__, sys.__stderr__)):
        stream.flush()
        yield from (stream, stream.buffer, getattr(stream.buffer, "raw", None))
