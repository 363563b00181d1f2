"""Copying nested lists and dicts as a trip through JSON would, without the text."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

#: The types that come back from JSON as they were.
JSON_SCALARS = frozenset[type]({str, int, float, bool, type(None)})
_ONLY_TEXT = frozenset({str})
#: About how many bytes these take, apart from their members and characters.
_CONTAINER_BYTES, _MEMBER_BYTES, _TEXT_BYTES = 120, 40, 56
#: A value that is nested more deeply may contain itself.
_DEEPEST = 16


class NotPlain(Exception):
    """A value has a part that JSON would spell in another way, or refuse."""


def json_copy(container: Any, depth: int = _DEEPEST) -> tuple[Any, int]:
    """Return ``json.loads(json.dumps(container))`` and its weight, or raise ``NotPlain``."""
    kind = type(container)
    members: Iterable[tuple[Any, Any]]
    if kind is list or kind is tuple:
        new, members, weight = list(container), enumerate(container), _CONTAINER_BYTES
    elif kind is dict and _ONLY_TEXT.issuperset(map(type, container)):
        new, members = container.copy(), container.items()
        weight = _CONTAINER_BYTES + len("".join(container))
    else:
        raise NotPlain
    for place, member in members:
        if type(member) is str:
            weight += _TEXT_BYTES + len(member)
        elif type(member) not in JSON_SCALARS:
            if not depth:
                raise NotPlain
            new[place], inner = json_copy(member, depth - 1)
            weight += inner
    return new, weight + _MEMBER_BYTES * len(new)
