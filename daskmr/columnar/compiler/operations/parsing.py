"""JSON, lines of CSV, URLs and regular expressions."""

from __future__ import annotations

import csv
import re
from functools import partial
from operator import methodcaller
from typing import Any
from urllib.parse import ParseResult, SplitResult

from daskmr.columnar.compiler.ir import Node, Outside, constant, literal, pack
from daskmr.columnar.compiler.operations.registry import (
    ANY,
    LIST,
    POSITION,
    STR,
    STRING,
    Operand,
    call,
    fixed,
    imported,
    kernel,
    rewrite,
)
from daskmr.columnar.compiler.source import standard_name

kernel("json.loads", [STR], object, imported("json_records.loads"))
_SEPARATORS = fixed(tuple, where=[(",", ":"), (", ", ": ")].__contains__)
_dumps = imported("json_text.dumps")
kernel("json.dumps", [ANY], str, _dumps, ensure_ascii=fixed(bool), separators=_SEPARATORS)

_QUOTE = fixed(str, where='"'.__eq__)
kernel("csv.reader", [LIST], list, imported("csv_lines.reader"), delimiter=STRING, quotechar=_QUOTE)
kernel("io.StringIO", [STR], list, imported("csv_lines.single_lines"))


@rewrite("csv.DictReader")
def _named_cells(lines: Node, /, fieldnames: Node, **dialect: Node) -> Node:
    """Read one line. A record whose line has more or fewer cells than names is refused."""
    from daskmr.columnar.compiler import variables

    names = literal(fieldnames, list, tuple)
    if not names or not dialect.keys() <= {"delimiter", "quotechar"}:
        raise Outside
    (row,) = variables.unpacked(call(csv.reader, lines, **dialect), 1)
    record = variables.record(list(map(constant, names)), variables.unpacked(row, len(names)))
    return pack([record], kind=list)


# URLs and paths

_URL = Operand((ParseResult, SplitResult))

for _name, _gives in (
    ("urlparse", object),
    ("unquote", str),
    ("unquote_plus", str),
    ("parse_qsl", list),
    ("parse_qs", dict),
):
    kernel(f"urllib.parse.{_name}", [STR], _gives, imported(f"urls.{_name}"))
kernel("urllib.parse.urlsplit", [STR], object, partial(imported("urls.urlparse"), kind=SplitResult))
for _name in SplitResult._fields:
    kernel(f"attribute.{_name}", [_URL], str, methodcaller("attribute", _name))
kernel("attribute.params", [Operand((ParseResult,))], str, methodcaller("attribute", "params"))
kernel("attribute.hostname", [_URL], object, methodcaller("hostname"))
for _name, _gives in ("basename", str), ("dirname", str), ("splitext", tuple):
    kernel(f"posixpath.{_name}", [STR], _gives, imported(f"urls.{_name}"))


# Regular expressions

# The kernels compile patterns of their own.
_PATTERN = fixed(
    re.Pattern, where=lambda one: type(one.pattern) is str and standard_name(re.compile)
)
_MATCH, _GROUP = Operand((re.Match,)), fixed(int, str)

for _name in "match", "fullmatch", "search":
    _kernel = partial(imported("regexes.matched"), method=_name)
    kernel(f"Pattern.{_name}", [_PATTERN, STR], object, _kernel)
kernel("Pattern.findall", [_PATTERN, STR], list, imported("regexes.findall"))
kernel("Pattern.finditer", [_PATTERN, STR], list, imported("regexes.finditer"))
kernel("Pattern.split", [_PATTERN, STR], list, imported("regexes.split"), maxsplit=POSITION)
kernel("Pattern.sub", [_PATTERN, STRING, STR], str, imported("regexes.sub"), count=POSITION)
kernel("Pattern.subn", [_PATTERN, STRING, STR], tuple, imported("regexes.subn"), count=POSITION)
kernel("Pattern.sub_each", [STR, LIST, LIST], str, imported("regexes.sub_each"))

for _count in range(9):
    kernel("Match.group", [_MATCH, *[_GROUP] * _count], object, lambda m, *names: m.group(*names))
kernel("operator.getitem", [_MATCH, _GROUP], object, lambda matches, name: matches.group(name))
for _group in [], [_GROUP]:
    kernel("Match.start", [_MATCH, *_group], int, lambda matches, *name: matches.offset(0, *name))
    kernel("Match.end", [_MATCH, *_group], int, lambda matches, *name: matches.offset(1, *name))
    kernel("Match.span", [_MATCH, *_group], tuple, lambda matches, *name: matches.span(*name))
kernel("Match.groups", [_MATCH], tuple, lambda matches: matches.groups())
kernel("Match.groupdict", [_MATCH], dict, lambda matches: matches.groupdict())


def _with_pattern(
    method: Any, pattern: Node, /, *args: Node, flags: Node | None = None, **named: Node
) -> Node:
    """A function of ``re`` is a method of its compiled pattern."""
    count = 2 if method in (re.Pattern.sub, re.Pattern.subn) else 1
    if len(args) == 2 and count == 1 and not flags and method is not re.Pattern.split:
        args, flags = args[:1], args[-1]
    if len(args) != count or named.keys() - {"maxsplit", "count"}:
        raise Outside
    chosen = literal(flags, int, re.RegexFlag) if flags else 0
    try:
        compiled = re.compile(literal(pattern, str, re.Pattern), chosen)
    except (re.error, ValueError, Warning):
        raise Outside from None
    return call(method, constant(compiled), *args, **named)


for _name in "match", "fullmatch", "search", "findall", "finditer", "split", "sub", "subn":
    rewrite(f"re.{_name}")(partial(_with_pattern, vars(re.Pattern)[_name]))
