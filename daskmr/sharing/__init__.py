"""Find out, without running them, whether callbacks change variables that they share.

Workers get copies of what a callback captures, so a job that counts in a global, a closure
variable or a class attribute has another answer in parallel than in one process. The front ends
whose users expect one process ask here first::

    reason = shared_change(mapper, reducer)
    if reason:
        announce(reason)
        options["workers"] = 1

The callbacks' bytecode is followed with the real objects that it can reach, through aliases,
containers and the user's own functions and classes. Libraries are judged by the name of what is
called. In doubt the answer is that there is a change, which costs time but never the result.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from typing import Any

from daskmr.sharing.effects import Effects
from daskmr.sharing.values import Change, Part

__all__ = ["announce", "change_seen_by", "changes_its_data", "kept_state", "shared_change"]

Function = Callable[..., Any]


def shared_change(*callbacks: Function | None, own: object = None) -> str | None:
    """Say which shared variable the callbacks change, or return ``None`` if they change none.

    A class stands for making an instance and calling each of its methods. ``own`` is an object
    that every task makes afresh, so that its attributes are not shared; give its methods in the
    order in which a task calls them, ``__init__`` first.

    >>> seen = set()
    >>> def first_sight(key, word):
    ...     seen.add(word)
    >>> shared_change(first_sight)
    "first_sight() changes 'seen'"
    """
    functions = [fn for fn in callbacks if fn is not None]

    def follow(effects: Effects) -> None:
        for function in functions:
            effects.follow(function)

    return _first_change(follow, functions, own)


def kept_state(callback: Function, *, own: object, setup: Sequence[Function] = ()) -> str | None:
    """Say what ``callback`` changes that its next call can see, or return ``None``.

    Unlike in ``shared_change``, the attributes of ``own`` count, and whatever ``setup`` made.
    """

    def follow(effects: Effects) -> None:
        for function in setup:
            effects.follow(function)
        effects.follow(callback, lasting=True)

    return _first_change(follow, [*setup, callback], own)


def change_seen_by(reader: Function, writer: Function) -> str | None:
    """Say what ``reader`` changes, or else what ``writer`` changes of all that ``reader`` reads."""

    def follow(effects: Effects) -> None:
        effects.follow(reader)
        effects.only = frozenset(effects.heap.names)
        effects.follow(writer)

    return _first_change(follow, [reader, writer])


def changes_its_data(callback: Function, *, grouped: bool) -> bool:
    """Tell whether ``callback`` may change a key or a value. A ``grouped`` one owns its list."""

    def follow(effects: Effects) -> None:
        effects.only = frozenset(["its data"])
        data = effects.heap.shared(Part(), "its data")
        effects.follow(callback, data, frozenset([effects.heap.made(0, data)]) if grouped else data)

    return _first_change(follow, [callback]) is not None


def announce(reason: str) -> None:
    """Write the one line that tells the user why the job does not run in parallel."""
    print(f"daskmr: running in one process, because {reason}", file=sys.stderr)


def _first_change(
    follow: Callable[[Effects], None], functions: list[Function], own: object = None
) -> str | None:
    try:
        follow(Effects(functions, own))
    except Change as change:
        return str(change)
    except RecursionError:
        return "the callbacks make too many nested calls to tell what they change"
    except Exception as error:  # A proxy or a lazy object may raise anything when it is looked at.
        return f"a variable of the callbacks cannot be inspected ({type(error).__name__}: {error})"
    return None
