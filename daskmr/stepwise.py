"""Running a job as a reader would: in this process, with each step over before the next starts."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from daskmr.options import RunOptions
from daskmr.plan import Barrier, Reduce, Step

#: Compiled code is off because it would read a shared variable once, before any step changed it.
IN_ONE_PROCESS: RunOptions = {
    "workers": 1,
    "client": None,
    "partitions": 1,
    "dashboard": False,
    "compile": False,
}


def one_at_a_time(steps: Sequence[Step]) -> tuple[Step, ...]:
    """Return ``steps`` with a ``Barrier`` wherever two of them could otherwise overlap."""
    spaced = list(steps[:1])
    for step in steps[1:]:
        if not isinstance(step, Reduce | Barrier) and not isinstance(spaced[-1], Barrier):
            spaced.append(Barrier(number=step.number))
        spaced.append(step)
    return tuple(spaced)


def shares_state(functions: Sequence[Callable[..., Any]], options: RunOptions) -> bool:
    """Tell whether ``functions`` change shared variables, and say so if that costs any cores."""
    from daskmr.sharing import announce, shared_change

    reason = shared_change(*functions)
    if reason and options.get("workers") != 1 and options.get("trace") is not True:
        announce(reason)
    return reason is not None
