"""Reading ``mrjob.conf``, and combining settings from several places."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from daskmr.errors import PlanError
from daskmr.mrjob.util import expand_path


def combine_values(*values: Any) -> Any:
    """Return the last value that is not ``None``."""
    return next((value for value in reversed(values) if value is not None), None)


def combine_lists(*seqs: Any) -> list[Any]:
    """Join lists. ``None`` counts as empty, and a string as one item."""
    lists = ([seq] if isinstance(seq, str | bytes) else seq or () for seq in seqs)
    return [item for items in lists for item in items]


def combine_dicts(*dicts: Mapping[Any, Any] | None) -> dict[Any, Any]:
    """Merge dicts, of which later ones win. ``None`` counts as empty."""
    return {key: value for each in dicts if each for key, value in each.items()}


def combine_jobconfs(*jobconfs: Mapping[str, Any] | None) -> dict[str, str]:
    """Merge Hadoop settings and spell them as Java does. A value of ``None`` removes one."""
    return {
        name: str(value).lower() if isinstance(value, bool) else str(value)
        for name, value in combine_dicts(*jobconfs).items()
        if value is not None
    }


def find_mrjob_conf() -> str | None:
    """Return ``$MRJOB_CONF``, ``~/.mrjob.conf`` or ``/etc/mrjob.conf``: the first that exists."""
    places = map(expand_path, [os.environ.get("MRJOB_CONF"), "~/.mrjob.conf", "/etc/mrjob.conf"])
    return next((path for path in places if path and os.path.exists(path)), None)


def runner_sections(runner: str, paths: Sequence[str] | None) -> list[dict[str, Any]]:
    """Return each file's settings for ``runner``, weakest first. ``None`` means the usual file."""
    if paths is None:
        paths = combine_lists(find_mrjob_conf())
    return _sections(runner, paths, "", set())


def _sections(runner: str, paths: Iterable[str], base: str, seen: set[str]) -> list[dict[str, Any]]:
    sections = []
    for name in paths:
        path = os.path.realpath(os.path.join(base, expand_path(name) or ""))
        if path not in seen:
            seen.add(path)
            content = _load(path)
            included = combine_lists(content.get("include"))
            sections += _sections(runner, included, os.path.dirname(path), seen)
            sections.append((content.get("runners") or {}).get(runner) or {})
    return sections


def _load(path: str) -> dict[str, Any]:
    import yaml  # type: ignore[import-untyped]

    try:
        with open(path, "rb") as file:
            content = yaml.safe_load(file) or {}
    except (OSError, yaml.YAMLError) as error:
        raise PlanError(f"cannot read the configuration {path}: {error}") from error
    if not isinstance(content, dict):
        raise PlanError(f"the configuration {path} must be a mapping, with the key 'runners'")
    return content
