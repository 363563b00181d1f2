"""The methods of strings, and formatting."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from functools import partial
from itertools import count
from string import Formatter
from types import NoneType
from typing import Any

from daskmr.columnar.compiler.ir import Node, Outside, constant, literal
from daskmr.columnar.compiler.operations.registry import (
    AFFIXES,
    INDEX,
    NEEDLE,
    POSITION,
    STR,
    STRING,
    Attribute,
    Operand,
    call,
    fixed,
    imported,
    kernel,
    rewrite,
    unnamed,
)


def _method(name: str, **named: Any) -> Callable[..., Any]:
    return partial(imported(f"strings.{name}"), **named)


kernel("str", [STR], str, lambda text: text)
for _name in "title", "capitalize":
    kernel(f"str.{_name}", [STR], str, _method("titled", method=_name))
for _name in "lower", "upper", "casefold":
    kernel(f"str.{_name}", [STR], str, _method("recased", method=_name))
kernel("str.replace", [STR, NEEDLE, STRING], str, lambda text, old, new: text.replace(old, new))
kernel(
    "str.replace",
    [STR, NEEDLE, STRING, fixed(int, where=(1).__eq__)],
    str,
    _method("replace_first"),
)
kernel("str.translate", [STR, fixed(dict)], str, imported("formatting.translated"))
kernel("str.count", [STR, NEEDLE], int, _method("count"))
for _start in [], [INDEX]:
    kernel("str.find", [STR, NEEDLE, *_start], int, _method("position"))
    kernel("str.index", [STR, NEEDLE, *_start], int, _method("index"))
kernel("str.rfind", [STR, NEEDLE], int, _method("position", from_end=True))
kernel("str.rindex", [STR, NEEDLE], int, _method("index", from_end=True))
kernel("str.removeprefix", [STR, STRING], str, _method("without_affix", at_end=False))
kernel("str.removesuffix", [STR, STRING], str, _method("without_affix", at_end=True))

for _optional in [], [fixed(str, NoneType)]:
    kernel("str.strip", [STR, *_optional], str, _method("strip"))
    kernel("str.lstrip", [STR, *_optional], str, _method("strip", right=False))
    kernel("str.rstrip", [STR, *_optional], str, _method("strip", left=False))

for _affix in STRING, AFFIXES:
    kernel("str.startswith", [STR, _affix], bool, lambda text, one: text.has_affix(one, False))
    kernel("str.endswith", [STR, _affix], bool, lambda text, one: text.has_affix(one, True))

for _name in "isalpha", "isalnum", "isdigit", "isdecimal", "isnumeric", "isspace":
    kernel(f"str.{_name}", [STR], bool, _method("consists_of", test=vars(str)[_name]))
kernel("str.istitle", [STR], bool, _method("is_title"))
kernel("str.isascii", [STR], bool, _method("is_ascii"))
for _name in "isupper", "islower":
    kernel(f"str.{_name}", [STR], bool, _method("is_in_case", method=_name))

# These change only a few rows of most text.
kernel("html.unescape", [STR], str, _method("unescaped"))
kernel(
    "unicodedata.normalize",
    [fixed(str, where=("NFC", "NFD", "NFKC", "NFKD").__contains__), STR],
    str,
    _method("normalized"),
)


def _of_encoded(function: Callable[[Any], Any], data: Node, /) -> Node:
    """Translate a call on ``text.encode()``. A column of strings has those bytes already."""
    if (
        data.op != "call"
        or data.params[0] != Attribute("encode")
        or data.params[2]
        or data.args[2:]
    ):
        raise Outside
    if data.args[1:] and literal(data.args[1], str).lower() not in ("utf-8", "utf8"):
        raise Outside
    return unnamed(STR, int, function, data.args[0])


rewrite("len")(partial(_of_encoded, lambda text: text.sizes))
rewrite("zlib.crc32")(partial(_of_encoded, imported("strings.crcs")))


# Splitting

kernel("str.partition", [STR, NEEDLE], tuple, imported("splitting.partition"))
kernel("str.rpartition", [STR, NEEDLE], tuple, imported("splitting.rpartition"))
kernel("str.splitlines", [STR], list, imported("splitting.splitlines"))

_SPLITTING = {"sep": fixed(str, NoneType), "maxsplit": POSITION}
for _name in "split", "rsplit":
    for _count in range(3):
        _given, _named = list(_SPLITTING.values())[:_count], list(_SPLITTING.items())[_count:]
        kernel(f"str.{_name}", [STR, *_given], list, imported(f"splitting.{_name}"), **dict(_named))


# Formatting

#: A field of ``%`` that has an equal in ``format``, or else a piece of text.
_PERCENT_PIECES = re.compile(r"%([-0]?)([1-9]\d?)?(s|d|\.\df)|([^%]+)|%(%)|(%)", re.ASCII)
#: The formats of each type that have kernels: a fill and its side, or a zero; a width; and a code.
_SPECS = {
    str: r"(([ -~])?([<>]))?([1-9][0-9]?)?(s?)",
    int: r"(([ -~])?([<>])|0)?([1-9][0-9]?)?(d?)",
    float: r"(([ -~])?([<>])|0)?([1-9][0-9]?)?(\.[0-9]f)",
}


def _formatted(kind: type, column: Any, spec: str) -> Any:
    from daskmr.columnar.kernels import formatting

    opening, fill, side, digits, code = re.findall(_SPECS[kind], spec)[0]
    width = int(digits or 0)
    if kind is str:
        return formatting.padded(column, width, fill or " ", side or "<")
    if kind is float:
        text = formatting.fixed_point(column, int(code[1]))
    else:
        text = formatting.digits(column, width if opening == "0" else 1)
    if opening == "0":
        return formatting.zero_filled(text, width)
    return formatting.padded(text, width, fill or " ", side or ">")


kernel("str", [INDEX], str, imported("formatting.digits"))
for _kind, _grammar in _SPECS.items():
    _spec = fixed(str, where=partial(re.fullmatch, _grammar))
    kernel("format", [Operand((_kind,)), _spec], str, partial(_formatted, _kind))
_WIDTH, _FILL = fixed(int, where=range(256).__contains__), fixed(str, where=lambda s: len(s) == 1)
for _name, _side in ("ljust", "<"), ("rjust", ">"):
    _padded = partial(imported("formatting.padded"), side=_side)
    for _fill in [], [_FILL]:
        kernel(f"str.{_name}", [STR, _WIDTH, *_fill], str, _padded)
kernel("str.zfill", [STR, _WIDTH], str, imported("formatting.zero_filled"))
for _signature in [STR, STRING], [STRING, STR], [STR, STR]:
    kernel("operator.add", _signature, str, imported("formatting.joined"))


def concatenated(parts: Sequence[Node]) -> Node:
    """Return the f-string that is made of ``parts``."""
    strings = [call(str, part) for part in parts] or [constant("")]
    fixed_parts: list[Any] = [one.params[0] if one.op == "constant" else None for one in strings]
    if None not in fixed_parts:
        return constant("".join(fixed_parts))
    if len(strings) == 1:
        return strings[0]

    def join(*texts: Any) -> Any:
        rest = iter(texts)
        return imported("formatting.joined")(*(next(rest) if p is None else p for p in fixed_parts))

    return unnamed(STR, str, join, *(one for one in strings if one.op != "constant"))


@rewrite("str.format")
def _format(template: Node, /, *args: Node, **named: Node) -> Node:
    """``"{} {n:02d}".format(a, n=b)`` is an f-string, if it uses each argument."""
    try:
        pieces = list(Formatter().parse(literal(template, str)))
    except ValueError:
        raise Outside from None
    given = {str(place): arg for place, arg in enumerate(args)} | named
    is_numbered = any(name and name.isdigit() for _, name, _, _ in pieces)
    parts, unused, places = [], set(given), map(str, count())
    for text, name, spec, conversion in pieces:
        parts.append(constant(text))
        if name is not None:
            name = name if name or is_numbered else next(places)
            if name not in given or conversion or "{" in (spec or ""):
                raise Outside
            parts.append(call(format, given[name], constant(spec)))
            unused.discard(name)
    if unused:
        raise Outside
    return concatenated(parts)


@rewrite("operator.mod")
def _percent(template: Node, values: Node, /) -> Node:
    """``"%s %02d" % (a, b)`` is an f-string too."""
    pieces = _PERCENT_PIECES.findall(literal(template, str))
    is_written_out = values.op == "tuple" and values.kind is tuple
    if not is_written_out and values.kind not in (str, int, float):
        raise Outside
    parts, rest = [], list(values.args) if is_written_out else [values]
    for flag, width, code, text, percent, other in pieces:
        if other or (code and not rest):
            raise Outside
        if not code:
            parts.append(constant(text or percent))
        elif code == "s":
            spec = constant(("<" if flag == "-" else ">") + width)
            parts.append(call(format, call(str, rest.pop(0)), spec) if width else rest.pop(0))
        else:
            # ``%`` converts a number of any other type first.
            kind = int if code == "d" else float
            formatted = partial(_formatted, kind, spec=flag.replace("-", "<") + width + code)
            parts.append(unnamed(Operand((kind,)), str, formatted, rest.pop(0)))
    if rest:
        raise Outside
    return concatenated(parts)
