"""Telling from a program whether a value that it yields could hold one object in two places.

On rows, ``yield key, (items, items)`` reaches the reducer as one list twice. Columns would give it
two lists. Only a callback that changes one of them, or uses ``is``, can tell.
"""

from __future__ import annotations

import json
import operator

from daskmr.columnar.compiler import ir
from daskmr.columnar.compiler.operations.registry import Member

#: What takes a part out of its first operand, or passes that on.
_SELECTORS = ("guard", "item", "fitted", "sequence", operator.getitem, Member("get"))


def may_share(body: ir.Block) -> bool:
    """Tell whether a yielded value could, if it proves to have several lists or dicts."""
    return any(_sources(pair.args[1]) > 1 for pair in ir.emitted(body))


def _sources(node: ir.Node) -> int:
    """Count the parts of a value that could have an object in common. Two stands for more."""
    if node.kind in ir.SCALARS:
        return 0
    if node.op in ("tuple", "dict"):
        return max(sum(map(_sources, node.args)), node.kind is not tuple)
    while (node.params[0] if node.op == "call" else node.op) in _SELECTORS:
        if node.op == "call" and any(arg.kind not in ir.SCALARS for arg in node.args[2:]):
            return 2  # The default may be taken.
        node = node.args[0]
    is_parsed = node.op == "call" and node.params[0] is json.loads
    return 1 if is_parsed or node.op == "value" else 2
