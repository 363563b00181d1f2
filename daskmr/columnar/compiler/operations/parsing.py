"""Regular expressions and JSON."""

from __future__ import annotations

import re
from functools import partial
from typing import Any

from daskmr import columnar
from daskmr.columnar.compiler.ir import Node, Outside, constant, literal
from daskmr.columnar.compiler.operations.registry import (
    STR,
    call,
    fixed,
    kernel,
    python,
    rewrite,
    unnamed,
)


@rewrite("json.loads")
def _json_object(text: Node, /) -> Node:
    return unnamed(STR, object, lambda column: columnar.json_records.loads(column), text)


#: A pattern for the longest runs of one class of characters, such as ``[\w']+``.
_RUNS = re.compile(r"(?:\\[wWdDsS]|\[\^?\]?(?:\\.|[^\\\]\[])*\])\+|\\b\\w\+\\b")
RUNS = fixed(re.Pattern, where=lambda one: _RUNS.fullmatch(str(one.pattern)))

kernel(
    "Pattern.findall",
    [RUNS, STR],
    list,
    lambda pattern, text: columnar.regexes.findall(pattern, text),
)
python("Pattern.sub", [fixed(re.Pattern), STR, STR], str)


def _with_pattern(method: Any, pattern: Node, /, *args: Node) -> Node:
    try:
        return call(method, constant(re.compile(literal(pattern, str, re.Pattern))), *args)
    except re.error:
        raise Outside from None


rewrite("re.findall")(partial(_with_pattern, re.Pattern.findall))
rewrite("re.sub")(partial(_with_pattern, re.Pattern.sub))
