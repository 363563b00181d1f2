"""Running a job as its reader would: each step over before the next starts, on data of its own."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from daskmr.options import RunOptions
from daskmr.plan import Barrier, Callback, Combine, Map, MapPartitions, Reduce, Step
from daskmr.records import ATOMS

#: Compiled code is off because it would read a shared variable once, before any step changed it.
IN_ONE_PROCESS: RunOptions = {
    "workers": 1,
    "client": None,
    "partitions": 1,
    "dashboard": False,
    "compile": False,
}


@dataclass(frozen=True)
class Seed(MapPartitions):
    """Makes the job's records, each when the next step asks for it."""

    role = "seed"


def one_at_a_time(steps: Sequence[Step]) -> tuple[Step, ...]:
    """Return ``steps`` with a ``Barrier`` wherever two of them could otherwise overlap."""
    spaced = list(steps[:1])
    for step in steps[1:]:
        if not isinstance(step, Reduce | Barrier) and not isinstance(spaced[-1], Barrier | Seed):
            spaced.append(Barrier(number=step.number))
        spaced.append(step)
    return tuple(spaced)


def on_copies(step: Step, function: Callable[..., Any]) -> Step:
    """Return ``step``, made to copy each value first if the user's ``function`` may change one.

    Several pairs may hold one object, and whether they still do depends on how they travelled.
    """
    from daskmr.sharing import changes_its_data

    assert isinstance(step, Map | Combine | Reduce) and callable(step.fn)
    grouped = not isinstance(step, Map)
    if not changes_its_data(function, grouped=grouped):
        return step
    return replace(step, fn=partial(_on_copied_values if grouped else _on_copied_value, step.fn))


def _on_copied_value(fn: Callback, key: Any, value: Any) -> Any:
    return fn(key, deep_copy(value))


def _on_copied_values(fn: Callback, key: Any, values: Any) -> Any:
    # Values that are not in a list are read from disk, and may not fit in memory.
    return fn(key, list(map(deep_copy, values)) if type(values) is list else values)


def deep_copy(value: Any) -> Any:
    """Return ``deepcopy(value)``, several times sooner if it is flat."""
    kind = type(value)
    if kind is tuple or kind is list or kind is dict:
        if ATOMS.issuperset(map(type, value.values() if kind is dict else value)):
            return value if kind is tuple else value.copy()
    elif kind in ATOMS:
        return value
    return deepcopy(value)


def shares_state(functions: Sequence[Callable[..., Any]], options: RunOptions) -> bool:
    """Tell whether ``functions`` change shared variables, and say so if that costs any cores."""
    from daskmr.sharing import shared_change

    return _told(shared_change(*functions), options)


def reads_from_seed(
    mapper: Callable[..., Any], seed: Callable[[], Any], options: RunOptions
) -> bool:
    """Like ``shares_state``, for a variable that ``seed`` changes and ``mapper`` reads."""
    from daskmr.sharing import change_seen_by

    return _told(change_seen_by(mapper, seed), options)


def _told(reason: str | None, options: RunOptions) -> bool:
    from daskmr.sharing import announce

    if reason and options.get("workers") != 1 and options.get("trace") is not True:
        announce(reason)
    return reason is not None
