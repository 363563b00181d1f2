"""Keeping the results of a pure helper, such as one that stems a word, while Python calls it.

The function that calls it may get whole sentences, which never repeat although their words do.
"""

from __future__ import annotations

import ast
import weakref
from collections.abc import Callable
from typing import Any, TypeAlias

from daskmr.core.records import ATOMS

#: A table is emptied after so many calls that it could not answer.
MOST_MISSES = 2**14
#: It is given up then, unless it has answered so many calls for each of those.
_LEAST_HITS = 2
#: The most bytes of an argument and its result.
_ENTRY_BYTES = 256
_MISSING = object()
_LOOPS = frozenset({ast.For, ast.While, ast.comprehension})


def is_worth_remembering(definition: ast.AST) -> bool:
    """Tell whether a function surely takes longer than a look-up of its argument."""
    kinds = list(map(type, ast.walk(definition)))
    return kinds.count(ast.Call) > 1 or not _LOOPS.isdisjoint(kinds)


class Remembering:
    """Its ``call`` does what a pure function of one argument does.

    Only strings and ints are looked up, since equal values of other types may give other results.
    Only results that cannot change are kept, and no NaN, which Python finds by identity.
    """

    call: Callable[[Any], Any]

    def __init__(self, function: Callable[[Any], Any]) -> None:
        results: dict[str | int, Any] = {}
        get, hits, misses = results.get, 0, 0
        # In a cycle, the results would outlast their task, since the collector is seldom run.
        table = weakref.proxy(self)

        def call(argument: Any) -> Any:
            nonlocal hits, misses
            is_key = type(argument) is str or type(argument) is int
            if is_key and (result := get(argument, _MISSING)) is not _MISSING:
                hits += 1
                return result
            if (misses := misses + 1) > MOST_MISSES:
                if hits < _LEAST_HITS * MOST_MISSES:
                    table.call = function
                hits = misses = 0
                results.clear()
            result = function(argument)
            is_fixed = is_key and type(result) in ATOMS and result == result
            if is_fixed and argument.__sizeof__() + result.__sizeof__() <= _ENTRY_BYTES:
                results[argument] = result
            return result

        self.call = call


#: The one table of each helper, from wherever it is called. A method has one for each instance.
Tables: TypeAlias = dict[Callable[[Any], Any], Remembering]
