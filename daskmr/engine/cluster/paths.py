"""Making sure that the workers see the job's files as the driver does, and as they did before."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from distributed import Client

from daskmr.core import mounts
from daskmr.core.records import Sink, Source
from daskmr.errors import ClusterError
from daskmr.io.files.fingerprints import DOUBTS, Fingerprint
from daskmr.io.files.opening import changed_file

# Each task checks its own files. A sample is enough to find the mounted folder, and to refuse a
# cluster that is set up wrongly before any work is done.
_CHECKED_FILES = 256
_REFUSALS = ("has no permission for", "may not write")


class _Needed(NamedTuple):
    """A file to read or, with no fingerprint, a folder with a unique name to write in."""

    path: str
    fingerprint: Fingerprint | None

    def trouble_at(self, path: str) -> str | None:
        """Say what keeps this worker's ``path`` from being the one that is needed."""
        try:
            if self.fingerprint is None:
                os.stat(path)
                return None if os.access(path, os.W_OK) else "may not write"
            with open(path, "rb") as file:
                difference = self.fingerprint.difference(file)
            return None if difference in (None, *DOUBTS) else "has a different file at"
        except PermissionError:
            return "has no permission for"
        except OSError:
            return "cannot see"


def _survey(needed: Sequence[_Needed]) -> tuple[list[str], tuple[int, str] | None]:
    """On a worker: return the driver's names for the mounted folder, and the first trouble."""
    folders: list[str] = []
    hints: dict[int, str] = {}
    for number, item in enumerate(needed):
        for folder, path in mounts.mount_candidates(item.path):
            trouble = None if folder in folders else item.trouble_at(path)
            if trouble is None:
                folders.append(folder)
                break
            if trouble in _REFUSALS:
                hints[number] = trouble
    with mounts.mounted_from(tuple(folders)):
        for number, item in enumerate(needed):
            if trouble := item.trouble_at(mounts.visible_path(item.path)):
                return [], (number, hints.get(number, trouble))
    return list(set(folders)), None


def _advice(trouble: str) -> str:
    if trouble in _REFUSALS:
        return (
            "Change its permissions or its folder's, or run the workers as a user who has them; "
            'with Compose: DASKMR_USER="$(id -u):$(id -g)" docker compose up -d'
        )
    return (
        "Files must be in a folder that all workers share. With Compose that is ./data, or the "
        "folder that DASKMR_DATA names when the cluster starts. On other machines, mount it at the "
        "same path, or use an object store such as s3://"
    )


def check_paths(
    client: Client, sources: Sequence[Source], sinks: Sequence[Sink]
) -> tuple[str, ...]:
    """Refuse a job whose files a worker cannot use. Return the names for ``mounted_from``."""
    needed = []
    for source in sources:
        paths = [path for path in source.files() if os.path.isabs(path)]
        for path in paths[:: len(paths) // _CHECKED_FILES + 1]:
            with suppress(OSError):  # Its reader has the better message.
                if fingerprint := Fingerprint.of(path):
                    needed.append(_Needed(path, fingerprint))
    outputs = {folder: f"the output {sink}" for sink in sinks for folder in sink.folders()}
    needed += [_Needed(folder, None) for folder in outputs]
    folders: set[str] = set()
    answers = client.run(_survey, needed, on_error="return") if needed else {}
    for worker, answer in answers.items():
        if isinstance(answer, OSError):  # That worker has just left.
            continue
        if isinstance(answer, Exception):
            raise answer
        if answer[1] is not None:
            number, trouble = answer[1]
            what = outputs.get(needed[number].path, needed[number].path)
            raise ClusterError(f"the worker {worker} {trouble} {what}. {_advice(trouble)}")
        folders.update(answer[0])
    return tuple(sorted(folders))


def require_same_findings(findings: Mapping[str, int], earlier: Mapping[str, int] | None) -> None:
    """Fail if a task has found its files to differ from when it last finished."""
    for name, number in findings.items():
        if earlier is not None and earlier.get(name) != number:
            raise changed_file(name, "it has changed since a worker, now lost, first read it")
