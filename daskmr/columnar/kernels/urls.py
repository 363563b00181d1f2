"""The components of URLs and of paths. Python reads the URLs that are spelled unusually."""

from __future__ import annotations

from typing import Any
from urllib import parse

import numpy as np

from daskmr.columnar import only_if
from daskmr.columnar.columns import Lists, Maps, Nullable, Tuples
from daskmr.columnar.columns.text import Text
from daskmr.columnar.kernels.containers.dicts import grouped
from daskmr.columnar.kernels.splitting import partition, rpartition, split
from daskmr.columnar.kernels.strings import consists_of, recased, strip
from daskmr.core.classes import lazy_dataclass


@lazy_dataclass(frozen=True, eq=False)
class Urls:
    """A column of what ``urlparse`` or ``urlsplit`` gives."""

    components: Tuples
    kind: Any

    def __len__(self) -> int:
        return len(self.components)

    def take(self, rows: Any) -> Urls:
        """Return the given rows."""
        return Urls(self.components.take(rows), self.kind)

    def tolist(self) -> list[Any]:
        """Return the rows as Python objects."""
        return list(map(self.kind._make, self.components.tolist()))

    def attribute(self, name: str) -> Any:
        """Return ``row.path``, or another field."""
        return self.components.fields[self.kind._fields.index(name)]

    def hostname(self) -> Any:
        """Return ``row.hostname``."""
        netloc = self.attribute("netloc")
        is_usual = consists_of(netloc, _is_in_host) | (netloc.sizes == 0)
        host, _ = _cut(netloc, ":")
        names = Nullable(recased(host, "lower"), host.sizes > 0).take(np.arange(len(self)))
        return only_if(is_usual, "an unusual host", names)


def _cut(text: Text, separator: str) -> Any:
    return partition(text, separator).fields[::2]


def _is_plain(char: str) -> bool:
    """Tell whether ``urlparse`` neither drops ``char``, nor checks it, nor cuts a path at it."""
    return "!" <= char <= "~" and char not in ";[]"


def _is_in_host(char: str) -> bool:
    return char not in "@[%"


def urlparse(text: Text, kind: Any = parse.ParseResult) -> Any:
    """Return ``urlparse(row)``, or ``urlsplit(row)`` if that is the ``kind`` of the result."""
    text = text.dense()
    rest, fragment = _cut(text, "#")
    address, query = _cut(rest, "?")
    buffer, starts, ends = text.buffer, address.starts, address.ends
    scheme = 4 * address.has_affix("http://", False) + 5 * address.has_affix("https://", False)
    hosts = starts + scheme + len("://") * (scheme > 0)
    paths = np.where(scheme, Text(buffer, hosts, ends).find(b"/"), starts)
    spans = (starts, starts + scheme), (hosts, paths), (paths, ends), (ends, ends)
    fields = [*(Text(buffer, *span) for span in spans), query, fragment]
    if kind is parse.SplitResult:
        del fields[3]
    is_path = text.has_affix("/", False)
    if not (is_path | (scheme > 0)).all():
        is_path |= ~address.contains(":")
    is_usual = (scheme > 0) | (is_path & ~text.has_affix("//", False))
    rows = np.flatnonzero(~(is_usual & consists_of(text, _is_plain)))
    are_good = np.ones(len(text), bool)
    if len(rows):
        unusual = text.take(rows)
        unusual.require_copyable()
        strings = unusual.tolist()
        parsed = {string: _parsed(string, kind) for string in set(strings)}
        found = list(map(parsed.__getitem__, strings))
        are_good[rows] = list(map(bool, found))
        rows = rows[are_good.take(rows)]
        for number, column in enumerate(zip(*filter(None, found))):
            fields[number] = fields[number].patched(rows, column)
    return only_if(are_good, "text that is no URL", Urls(Tuples(tuple(fields)), kind))


def _parsed(url: str, kind: Any = parse.ParseResult) -> Any:
    try:
        return parse.urlsplit(url) if kind is parse.SplitResult else parse.urlparse(url)
    except ValueError:
        return None


def unquote(text: Text) -> Text:
    """Return ``unquote(row)``."""
    return text.changed(np.flatnonzero(text.contains("%")), parse.unquote)


def unquote_plus(text: Text) -> Text:
    """Return ``unquote_plus(row)``."""
    return unquote(text.replace("+", " "))


def parse_qsl(text: Text) -> Lists:
    """Return ``parse_qsl(row)``."""
    items = split(text.apart().replace("+", " "), "&")
    names, values = _cut(items.flattened(), "=")
    kept = np.flatnonzero(values.sizes)
    counts = np.diff(kept.searchsorted(items.lengths().cumsum()), prepend=0)
    return Lists.of_lengths(Tuples((unquote(names.take(kept)), unquote(values.take(kept)))), counts)


def parse_qs(text: Text) -> Maps:
    """Return ``parse_qs(row)``."""
    pairs: Any = parse_qsl(text)
    names, values = (Lists(field, pairs.starts, pairs.ends) for field in pairs.items.fields)
    return grouped(names, values)


def basename(text: Text) -> Any:
    """Return ``posixpath.basename(row)``."""
    return rpartition(text, "/").fields[2]


def dirname(text: Text) -> Text:
    """Return ``posixpath.dirname(row)``, which keeps its last slashes only if it has no more."""
    head = Text(text.buffer, text.starts, basename(text).starts)
    ends = strip(head, "/", left=False).ends
    return Text(text.buffer, text.starts, np.where(ends > text.starts, ends, head.ends))


def splitext(text: Text) -> Tuples:
    """Return ``posixpath.splitext(row)``. The dots that begin a name do not count."""
    dots = strip(basename(text), ".", right=False).find_last(b".")
    return Tuples((Text(text.buffer, text.starts, dots), Text(text.buffer, dots, text.ends)))
