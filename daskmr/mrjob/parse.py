"""Parsing URIs, and the lines in which a task reports its counters and its status."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable
from io import BytesIO
from pathlib import Path
from typing import Any
from urllib.parse import urlparse as urlparse

from daskmr.mrjob.py2 import to_unicode

COUNTER_LINE = re.compile(r"reporter:counter:([^,]*),([^,]*),(-?\d+)\s*$")
STATUS_PREFIX = "reporter:status:"


def is_uri(uri: str) -> bool:
    """Tell whether ``uri`` begins with a scheme and has ``://`` in it."""
    return bool(urlparse(uri).scheme) and "://" in uri


def is_s3_uri(uri: str) -> bool:
    """Tell whether ``uri`` names a bucket of S3, followed by a slash."""
    parts = urlparse(uri)
    return parts.scheme in ("s3", "s3a", "s3n") and "/" in parts.path


def parse_s3_uri(uri: str) -> tuple[str, str]:
    """Return the bucket and the key of a URI such as ``s3://bucket/key``."""
    if not is_s3_uri(uri):
        raise ValueError(f"{uri} is not of the form s3://bucket/key")
    parts = urlparse(uri)
    return parts.netloc, parts.path[1:]


def to_uri(path_or_uri: str) -> str:
    """Return a URI as it is, and a path as a ``file:///`` URI."""
    return path_or_uri if is_uri(path_or_uri) else Path(os.path.abspath(path_or_uri)).as_uri()


def parse_mr_job_stderr(
    stderr: bytes | Iterable[bytes], counters: dict[str, dict[str, int]] | None = None
) -> dict[str, Any]:
    """Sort the lines of a task's stderr into ``counters``, ``statuses`` and ``other``."""
    totals = {} if counters is None else counters
    statuses, other = [], []
    for line in map(to_unicode, BytesIO(stderr) if isinstance(stderr, bytes) else stderr):
        if match := COUNTER_LINE.match(line):
            group = totals.setdefault(match[1], {})
            group[match[2]] = group.get(match[2], 0) + int(match[3])
        elif line.startswith(STATUS_PREFIX):
            statuses.append(line.removeprefix(STATUS_PREFIX).rstrip("\r\n"))
        else:
            other.append(line)
    return {"counters": totals, "statuses": statuses, "other": other}
