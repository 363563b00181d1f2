"""How much memory this process is allowed."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

import psutil


def machine_memory(root: Path = Path("/")) -> int:
    """Return the memory of this machine, or the lowest limit that is set on this process."""
    limits = [psutil.virtual_memory().total]
    for file in _cgroup_limit_files(root):
        # A group with no limit has no such file, or the word "max" in it.
        with suppress(OSError, ValueError):
            limits.append(int(file.read_text()))
    if sys.platform != "win32":
        import resource

        limits.append(resource.getrlimit(resource.RLIMIT_RSS)[0])
    return min(limit for limit in limits if limit > 0)


def _cgroup_limit_files(root: Path) -> Iterator[Path]:
    """Yield the files that may limit this process's control group, or any group above it.

    Dask reads only the topmost, which serves in a container but not under Slurm or systemd.
    """
    try:
        lines = (root / "proc/self/cgroup").read_text(errors="surrogateescape").splitlines()
    except OSError:
        return
    for line in lines:
        _, controllers, path = line.split(":", 2)
        group = PurePosixPath(path.lstrip("/"))
        for folder in group, *group.parents:
            if not controllers:  # Version 2 has one tree for all controllers.
                yield root / "sys/fs/cgroup" / folder / "memory.max"
                yield root / "sys/fs/cgroup" / folder / "memory.high"
            elif "memory" in controllers.split(","):
                yield root / "sys/fs/cgroup/memory" / folder / "memory.limit_in_bytes"
