"""Quicker functions that give exactly what some slow standard ones give. None needs NumPy.

Each does only the usual cases. It calls the standard function for anything else, and so for every
error. ``equivalent`` finds the one for a standard function that has not been patched.
"""

from __future__ import annotations

import csv
import datetime as dt
import re
import sys
from collections.abc import Callable, Iterator
from functools import lru_cache, partial
from types import FunctionType
from typing import Any

from daskmr.columnar.compiler.source import standard_name
from daskmr.columnar.kernels.time_formats import NAMES, pattern_of

#: Looking a number up is several times quicker than ``int`` or ``format``.
_TWO_DIGITS = [f"{number:02}" for number in range(100)]
_NUMBERS = {text: int(text) for text in (*_TWO_DIGITS, *"0123456789")}
_REMEMBERED_TIMES = 4096


def equivalent(function: Any) -> Callable[..., Any] | None:
    """Return a function that takes the same arguments as ``function``, and is quicker."""
    make = _MAKERS.get(standard_name(function) or _name_in_urllib(function))
    return make(function) if make else None


def _loads(real: Callable[..., Any]) -> Callable[..., Any]:
    import msgspec

    decode = msgspec.json.Decoder().decode

    def loads(*arguments: Any, **options: Any) -> Any:
        if len(arguments) == 1 and type(text := arguments[0]) is str and not options:
            try:
                return decode(text)
            except (msgspec.DecodeError, ValueError, RecursionError):
                pass
        return real(*arguments, **options)

    return loads


def _strptime(make_parser: Callable[[str], Any], real: Callable[..., Any]) -> Callable[..., Any]:
    parser_of = lru_cache(maxsize=64)(make_parser)

    def strptime(*arguments: Any, **options: Any) -> Any:
        if len(arguments) == 2 and not options:
            text, layout = arguments
            if type(text) is str is type(layout) and len(text) < 100:
                try:
                    if time := parser_of(layout)(text):
                        return time
                except ValueError:
                    pass
        return real(*arguments, **options)

    return strptime


def _time_parser(layout: str) -> Callable[[str], dt.datetime | None]:
    """Return a function that reads ``layout``. For an unusual string it fails, or gives None."""
    pattern = pattern_of(layout)
    if pattern is None:
        return lambda text: None

    def field(default: str, **readings: str) -> str:
        used = (name for name in readings if name in pattern.groupindex)
        return next((readings[name].format(name) for name in used), default)

    number, afternoon = "numbers[{}]", field("", p=" + 12 * ({} == 'PM')")
    fields = (
        field("1900", Y="int({})", y="(numbers[{}] + 31) % 100 + 1969"),
        field("1", m=number, b="months[{}]", B="months[{}]"),
        field("1", d=number),
        field("0", H=number, I="hours.index(numbers[{}])" + afternoon),
        field("0", M=number),
        field("0", S=number),
        field("0", f="int({}.ljust(6, '0'))"),
        field("None", z="zone({})"),
    )
    months = {name: n for names in "bB" for n, name in enumerate(NAMES[names], 1)}
    names: dict[str, Any]
    names = {"numbers": _NUMBERS, "months": months, "hours": (12, *range(1, 12)), "zone": _zone}
    names |= {"match": pattern.fullmatch, "datetime": dt.datetime, "__name__": __name__}
    unpacking = f"[{', '.join(pattern.groupindex)}] = found.groups()"
    body = f"if found := match(text): {unpacking}; return datetime({', '.join(fields)})"
    exec(f"def parse(text):\n {body}", names)
    return lru_cache(_REMEMBERED_TIMES)(names["parse"])


def _tuple_parser(layout: str) -> Callable[[str], Any]:
    """Do ``_time_parser`` for ``time.strptime``, which keeps a weekday or an offset as read."""
    if re.search("%[aAz]", layout):
        return lambda text: None
    parse = _time_parser(layout)
    return lambda text: (time := parse(text)) and time.timetuple()


@lru_cache(maxsize=256)
def _zone(offset: str) -> dt.timezone:
    if offset == "Z":
        return dt.UTC
    if offset[-2] > "5":
        raise ValueError(offset)
    span = dt.timedelta(hours=int(offset[1:3]), minutes=int(offset[-2:]))
    return dt.timezone(-span if offset[0] == "-" else span)


def time_writer(layout: str) -> Callable[[Any], Any] | None:
    """Return a function that gives ``time.strftime(layout)``, if that holds only numbers."""
    fields = {"m": "month", "d": "day", "H": "hour", "M": "minute", "S": "second"}
    pieces = {f"%{code}": f"{{two[time.{name}]}}" for code, name in fields.items()}
    pieces["%Y"] = "{time.year}"
    if not re.fullmatch(r"(?:%[YmdHMS]|[\w :/.,-])+", layout, re.ASCII):
        return None
    text = re.sub("%.", lambda code: pieces[code[0]], layout)
    # Platforms differ on how they pad an earlier year.
    is_usual = "type(time) is datetime and time.year >= 1000"
    names = {"two": _TWO_DIGITS, "datetime": dt.datetime, "__name__": __name__}
    source = f"lambda time: f'{text}' if {is_usual} else time.strftime('{layout}')"
    return eval(source, names)  # type: ignore[no-any-return]


def csv_rows(lines: Any, /, *dialect: Any, **options: Any) -> Iterator[list[str]]:
    """Do ``csv.reader``, for a caller that only iterates over it."""
    if type(lines) is list and len(lines) == 1 and not dialect:
        line, delimiter = lines[0], options.get("delimiter", ",")
        if (
            type(line) is str
            and (not options or _are_usual(options))
            and not ('"' in line or "\n" in line or "\r" in line)
            and 0 < len(line) < csv.field_size_limit()
        ):
            return iter([line.split(delimiter)])
    return _READER(lines, *dialect, **options)


_READER = csv.reader


def _are_usual(options: dict[str, Any]) -> bool:
    delimiter = options.get("delimiter", ",")
    is_plain = type(delimiter) is str and delimiter in (",", "\t", ";", "|")
    return is_plain and options.get("quotechar", '"') == '"' and options.keys() <= _CSV_OPTIONS


_CSV_OPTIONS = {"delimiter", "quotechar"}


def _urlparse(real: Callable[..., Any]) -> Callable[..., Any]:
    from urllib.parse import ParseResult

    # Each part is printable ASCII. The host has no brackets, and the path has no parameters.
    start = r"""(https?)://([\w.:@%-]*+)(/[!"$-:<->@-~]*+)?"""
    end = r"""(?:\?([!"$-~]*+))?(?:#([!-~]*+))?"""
    match = re.compile(start + "()" + end, re.ASCII).fullmatch
    new = partial(tuple.__new__, ParseResult)

    def parse(*arguments: Any, **options: Any) -> Any:
        is_usual = len(arguments) == 1 and type(arguments[0]) is str and not options
        if is_usual and (found := match(arguments[0])):
            return new(found.groups(""))
        return real(*arguments, **options)

    return parse


def _name_in_urllib(function: Any) -> str:
    """Return the name of an original function of ``urllib.parse``, in a Python that is known."""
    code = function.__code__ if type(function) is FunctionType else None
    file = getattr(sys.modules.get("urllib.parse"), "__file__", None)
    return code.co_name if code and code.co_filename == file and sys.version_info < (3, 15) else ""


_MAKERS: dict[str, Callable[[Any], Callable[..., Any]]] = {
    "json.loads": _loads,
    "datetime.strptime": partial(_strptime, _time_parser),
    "time.strptime": partial(_strptime, _tuple_parser),
    "urlparse": _urlparse,
}
