"""The methods of strings."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from types import NoneType

from daskmr import columnar
from daskmr.columnar.compiler import ir
from daskmr.columnar.compiler.ir import Node, Outside, constant, literal
from daskmr.columnar.compiler.operations.registry import (
    AFFIXES,
    INT,
    MAX_ARGUMENTS,
    NEEDLE,
    STR,
    STRING,
    VALUE,
    call,
    fixed,
    is_small,
    kernel,
    python,
    rewrite,
    unnamed,
)

kernel("str", [STR], str, lambda text: text)
kernel("operator.add", [STR, STR], str, lambda a, b: columnar.formatting.joined(a, b))
kernel("str.lower", [STR], str, lambda text: text.recased("lower"))
kernel("str.upper", [STR], str, lambda text: text.recased("upper"))
kernel("str.partition", [STR, NEEDLE], tuple, lambda *a: columnar.columns.partition(*a))
kernel("str.replace", [STR, NEEDLE, STRING], str, lambda text, old, new: text.replace(old, new))
kernel("str.count", [STR, NEEDLE], int, lambda text, needle: text.count(needle))

for _optional in [], [fixed(str, NoneType)]:
    kernel("str.strip", [STR, *_optional], str, lambda text, *chars: text.strip(*chars))
    kernel("str.lstrip", [STR, *_optional], str, lambda text, *c: text.strip(*c, right=False))
    kernel("str.rstrip", [STR, *_optional], str, lambda text, *c: text.strip(*c, left=False))

for _affix in STRING, AFFIXES:
    kernel("str.startswith", [STR, _affix], bool, lambda text, one: text.has_affix(one, False))
    kernel("str.endswith", [STR, _affix], bool, lambda text, one: text.has_affix(one, True))

for _name in "isalpha", "isalnum", "isdigit", "isdecimal", "isnumeric", "isspace":
    kernel(f"str.{_name}", [STR], bool, operator.methodcaller("consists_of", vars(str)[_name]))

python("str", [VALUE], str)
python("format", [VALUE, STR], str)
python("str.translate", [STR, fixed(dict)], str)
python("str.title str.capitalize str.casefold", [STR], str)
python("str.islower str.isupper str.istitle str.isascii", [STR], bool)
python("str.zfill str.removeprefix str.removesuffix", [STR, VALUE], str)
python("str.replace", [STR, STR, STR], str)
python("str.replace", [STR, STR, STR, INT], str)
python("str.rpartition", [STR, STR], tuple)

for _count in range(MAX_ARGUMENTS):
    python("str.find str.rfind str.index", [STR, *[VALUE] * _count], int)
    python("str.format", [STR, *[VALUE] * _count], str)


def concatenated(parts: Sequence[Node]) -> Node:
    """Return the f-string that is made of ``parts``."""
    strings = [call(str, part) for part in parts] or [constant("")]
    if len(strings) == 1:
        return strings[0]
    return unnamed(STR, str, lambda *texts: columnar.formatting.joined(*texts), *strings)


@rewrite("str.split")
def _split(text: Node, /, sep: Node = ir.NONE, maxsplit: Node | None = None) -> Node:
    separator, limit = literal(sep, str, NoneType), literal(maxsplit, int) if maxsplit else -1
    if separator == "" or not is_small(limit):
        raise Outside
    return unnamed(
        STR, list, lambda column: columnar.splitting.split(column, separator, limit), text
    )
