"""Where a worker in a container finds a path that was typed on its host.

``DASKMR_MOUNT`` in a worker's environment names the mount point of the shared folder. What the
driver calls that folder is worked out for each job, by finding the job's files in it. No setting
can then be out of date, or be confused by a link or a drive letter.
"""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_host_folders: ContextVar[tuple[str, ...]] = ContextVar("daskmr_host_folders", default=())


@contextmanager
def mounted_from(host_folders: tuple[str, ...]) -> Iterator[None]:
    """Within the block, take each of ``host_folders`` for the mounted folder."""
    token = _host_folders.set(host_folders)
    try:
        yield
    finally:
        _host_folders.reset(token)


def mount_candidates(path: str) -> Iterator[tuple[str, str]]:
    """Yield each folder above ``path``, with where ``path`` is if that is the mounted one."""
    mount = os.environ.get("DASKMR_MOUNT")
    parts = path.replace("\\", "/").split("/")
    for cut in range(1, len(parts)) if mount else ():
        yield "/".join(parts[:cut]), "/".join([str(mount), *parts[cut:]])


def visible_path(path: str) -> str:
    """Return the name under which this process sees the driver's absolute local ``path``."""
    if not (folders := _host_folders.get()):
        return path
    return next((there for folder, there in mount_candidates(path) if folder in folders), path)
