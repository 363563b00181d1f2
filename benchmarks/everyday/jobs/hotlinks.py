"""Other sites that embed our static files, with what they take and how much of it."""

import posixpath
import re
from collections import Counter
from typing import Any
from urllib.parse import urlsplit

from benchmarks.everyday.api import Fold, Job, Pairs, count

LINE = re.compile(
    r'(?P<ip>\S+) \S+ \S+ \[(?P<day>[^:]+):[^\]]+\] "(?P<method>\w+) (?P<url>\S+) [^"]*" '
    r'(?P<status>\d{3}) (?P<size>\d+|-) "(?P<referrer>[^"]*)"'
)
KINDS = {".png": "image", ".jpg": "image", ".js": "script", ".css": "style"}
ALLOWED = ("shop.example", "search.example", "find.example", "lookup.example")
MIN_BYTES = 20_000


def allowed(host: str) -> bool:
    return any(host == name or host.endswith("." + name) for name in ALLOWED)


def foreign_requests(path: str, line: str) -> Pairs:
    match = LINE.match(line)
    if not match:
        count("malformed lines")
        return
    if match["status"] != "200" or match["referrer"] == "-":
        return
    file = urlsplit(match["url"]).path
    kind = KINDS.get(posixpath.splitext(file)[1].lower())
    if kind is None:
        return
    host = (urlsplit(match["referrer"]).hostname or "").removeprefix("www.")
    if host and not allowed(host):
        yield host, (file, kind, int(match["size"]), match["ip"])


class Usage:
    def __init__(self) -> None:
        self.bytes: Counter[str] = Counter()
        self.files: Counter[str] = Counter()
        self.visitors: set[str] = set()

    def add(self, request: tuple[str, str, int, str]) -> "Usage":
        file, kind, size, ip = request
        self.bytes[kind] += size
        self.files[file] += 1
        self.visitors.add(ip)
        return self

    def merge(self, other: "Usage") -> "Usage":
        self.bytes.update(other.bytes)
        self.files.update(other.files)
        self.visitors |= other.visitors
        return self

    def report(self) -> dict[str, Any]:
        return {
            "bytes": self.bytes.total(),
            "by_kind": dict(self.bytes),
            "visitors": len(self.visitors),
            "most_taken": sorted(self.files, key=lambda file: (-self.files[file], file))[:3],
        }


job = (
    Job("hotlinks")
    .map(foreign_requests)
    .fold(Fold(Usage, Usage.add, Usage.merge, Usage.report))
    .filter(lambda host, usage: usage["bytes"] >= MIN_BYTES)
)
