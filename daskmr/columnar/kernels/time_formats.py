"""The usual spellings of a time, as regular expressions. This module does not need NumPy.

Each pattern is stricter than Python's own parser. If it matches a whole string, and the fields are
in range, then Python reads those same fields. Python must be asked about any other string.

A group is named for its directive, such as ``Y`` or ``b``. An offset from UTC is the group ``z``.
Unless that is ``Z``, it holds the groups ``sign``, ``zH`` and ``zM``.
"""

from __future__ import annotations

import locale
import re
import sys
from functools import lru_cache

_MONTHS = (
    *("January", "February", "March", "April", "May", "June", "July", "August", "September"),
    *("October", "November", "December"),
)
_DAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
#: The groups that hold one of some names. All others but ``z`` hold digits.
NAMES: dict[str, tuple[str, ...]] = {
    "B": _MONTHS,
    "b": tuple(name[:3] for name in _MONTHS),
    "A": _DAYS,
    "a": tuple(name[:3] for name in _DAYS),
    "p": ("AM", "PM"),
    "sign": ("+", "-"),
}
_OFFSET = r"(?P<z>Z|(?P<sign>[+-])(?P<zH>\d\d):?(?P<zM>\d\d)(?![:\d]))"
_DIRECTIVES = {
    **{name: rf"(?P<{name}>\d\d?+)" for name in "mdHIMS"},
    **{name: f"(?P<{name}>{'|'.join(NAMES[name])})" for name in "BbAap"},
    "Y": r"(?P<Y>\d{4})",
    "y": r"(?P<y>\d\d)",
    "f": r"(?P<f>\d{1,6}+)",
    "z": _OFFSET,
    "%": "%",
}
#: The directives in each string set the same field, so a format may have only one of them.
_RIVALS = ("Yy", "mbB", "HI", "Hp", "aA", "d", "M", "S", "f", "z")

#: What ``date.fromisoformat`` and ``datetime.fromisoformat`` read.
ISO_DATE = re.compile(r"(?P<Y>\d{4})-(?P<m>\d\d)-(?P<d>\d\d)", re.ASCII)
ISO_TIME = re.compile(
    ISO_DATE.pattern
    + rf"(?:[T ](?P<H>\d\d):(?P<M>\d\d)(?::(?P<S>\d\d)(?:\.(?P<f>\d{{1,6}}))?)?{_OFFSET}?)?",
    re.ASCII,
)


def pattern_of(layout: str) -> re.Pattern[str] | None:
    """Return the pattern for a format of ``strptime`` in the current locale, if there is one."""
    language = locale.setlocale(locale.LC_TIME).partition(".")[0]
    return _pattern_of(layout, language in ("C", "POSIX", "en_US"))


@lru_cache(maxsize=64)
def _pattern_of(layout: str, is_english: bool) -> re.Pattern[str] | None:
    pieces = re.findall(r"%.?| +|.", layout, re.DOTALL)
    used = [piece[1:] for piece in pieces if piece.startswith("%")]
    if (
        not layout.isascii()
        or not _DIRECTIVES.keys() >= set(used)
        or any(sum(map(used.count, rivals)) > 1 for rivals in _RIVALS)
        or (not is_english and NAMES.keys() & used)
        # Newer versions warn of a day without a year.
        or (sys.version_info >= (3, 13) and "d" in used and not {"Y", "y"} & set(used))
    ):
        return None
    return re.compile("".join(map(_translated, pieces)), re.ASCII)


def _translated(piece: str) -> str:
    if piece.startswith("%"):
        return _DIRECTIVES[piece[1:]]
    return " ++" if piece.startswith(" ") else re.escape(piece)
