"""Putting metrics, and text that comes from users and their data, into words for people."""

from __future__ import annotations

import unicodedata

from daskmr.errors import as_written


def visible(text: str) -> str:
    r"""Spell out each character that would steer a terminal, or that no writing needs.

    >>> print(visible("café \x1b[2J\n"))
    café \x1b[2J\n
    """
    if text.isprintable():
        return text
    # Spaces of any width are harmless, and so is a character that is newer than this Python.
    return "".join(
        c
        if c.isprintable() or unicodedata.category(c) in ("Zs", "Cn")
        else as_written(repr(c)[1:-1])
        for c in text
    )


def clipped(text: str, length: int) -> str:
    """Return at most ``length`` characters of ``text``."""
    return text if len(text) <= length else text[: length - 3] + "..."


def number(value: float | str) -> str:
    """Write a count with separators."""
    return value if isinstance(value, str) else f"{round(value, 6) or value:,}"


def size(nbytes: float) -> str:
    """Write a number of bytes.

    >>> size(0), size(999), size(999_999), size(12_345_678)
    ('-', '999 B', '1.0 MB', '12.3 MB')
    """
    if nbytes < 1000:
        return f"{nbytes} B" if nbytes else "-"
    for unit in "kB", "MB", "GB":
        nbytes /= 1000
        if round(nbytes, 1) < 1000:
            return f"{nbytes:.1f} {unit}"
    return f"{nbytes / 1000:,.1f} TB"


def duration(seconds: float) -> str:
    """Write a length of time.

    >>> duration(0.034), duration(12.34), duration(119.9), duration(7260)
    ('0.03 s', '12.3 s', '2 min 0 s', '2 h 1 min')
    """
    if seconds < 60:
        return f"{seconds:.{2 if seconds < 10 else 1}f} s"
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes} min {rest} s" if minutes < 60 else f"{minutes // 60} h {minutes % 60} min"


def percent(share: float) -> str:
    """Write a share, which is 0% only if it is nothing, and 100% only if it is the whole."""
    if 0 < share < 0.01:
        return "<1%"
    return f"{min(share, 0.99) if share < 1 else share:.0%}"
