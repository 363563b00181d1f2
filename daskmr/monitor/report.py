"""``result.report``: what a run measured, to print, to show in a notebook or to save."""

from __future__ import annotations

import json
import os
from pathlib import Path

from daskmr.core.metrics import JobMetrics
from daskmr.errors import OutputError, PlanError
from daskmr.monitor.digest import JobDigest, digest
from daskmr.monitor.table import as_text


def check_path(path: str | os.PathLike[str]) -> Path:
    """Refuse a name that says no format, or has no place. A command asks before its job runs."""
    file = Path(path).expanduser()
    if file.suffix.lower() not in (".html", ".htm", ".json"):
        raise PlanError(f"a report's name must end in .html or .json, got {os.fspath(path)!r}")
    folder = next(parent for parent in file.absolute().parents if parent.exists())
    if file.is_dir() or not folder.is_dir() or not os.access(folder, os.W_OK):
        why = "it is a folder" if file.is_dir() else f"{folder} is not a folder that can be written"
        raise OutputError(f"cannot write the report {file}: {why}")
    return file


class Report:
    """The metrics of a run. It prints as a table, and a notebook shows it with charts."""

    def __init__(self, metrics: JobMetrics) -> None:
        self._metrics = metrics

    def to_dict(self) -> JobDigest:
        """Return the metrics as plain data, as ``save`` writes them to JSON."""
        return digest(self._metrics)

    @property
    def advice(self) -> list[str]:
        """What the metrics suggest changing. Usually nothing."""
        return self.to_dict()["advice"]

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a ``.json`` file, or an ``.html`` page that needs no other file."""
        file = check_path(path)
        if file.suffix.lower() == ".json":
            text = json.dumps(self.to_dict(), indent=2)
        else:
            from daskmr.monitor.pages import render

            text = render("report", job=self.to_dict())
        try:
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(text + "\n", encoding="utf-8")
        except OSError as error:
            raise OutputError(f"cannot write the report {file}: {error.strerror}") from error

    def __repr__(self) -> str:
        return as_text(self.to_dict())

    def _repr_html_(self) -> str:
        from daskmr.monitor.pages import render

        return render("notebook_report", job=self.to_dict())
