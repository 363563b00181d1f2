"""The options of ``map`` that say how its function is called."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from dataclasses import replace
from numbers import Real
from typing import Any, NamedTuple

from daskmr.errors import PlanError, shorten
from daskmr.options import CallOptions, whole_number
from daskmr.plan.steps import Map, Step

#: How many calls of an ``async`` mapper are in flight in each task, unless the job says.
ASYNC_CONCURRENCY = 16
MOST_CONCURRENCY = 10_000


class CallPolicy(NamedTuple):
    """How a mapper is called, if that is not just once for each record, in turn."""

    retries: int = 0
    timeout: float | None = None
    #: None leaves it to the kind of function.
    concurrency: int | None = None
    is_async: bool = False
    #: A trace's wrapper, ``(fn, key, value)``. It sees only the try that counts, in input order.
    traced: Callable[[Any, Any, Any], Iterable[Any]] | None = None

    @property
    def in_flight(self) -> int:
        """How many calls one task may make at once."""
        return self.concurrency or (ASYNC_CONCURRENCY if self.is_async else 1)

    def __str__(self) -> str:
        parts = [
            self.is_async and "is async",
            self.in_flight > 1 and f"has up to {self.in_flight:,} calls in flight in each task",
            self.retries and f"tries each record up to {self.retries + 1:,} times",
            self.timeout and f"stops a call after {self.timeout:g} s",
        ]
        return "; ".join(part for part in parts if isinstance(part, str))


def policy_for(is_async: bool, options: CallOptions) -> CallPolicy | None:
    """Check the options of a mapper. Return None if it needs only plain calls."""
    for name in options.keys() - (known := CallOptions.__annotations__).keys():
        raise PlanError(f"map has no option {name!r}; the options are {', '.join(known)}")
    retries = whole_number("retries", options.get("retries", 0))
    if (timeout := options.get("timeout")) is not None:
        if not isinstance(timeout, Real) or isinstance(timeout, bool) or not 0 < timeout < math.inf:
            raise PlanError(f"timeout must be a number of seconds above 0, got {shorten(timeout)}")
        timeout = float(timeout)
    if (concurrency := options.get("concurrency")) is not None:
        concurrency = whole_number("concurrency", concurrency, 1, MOST_CONCURRENCY)
    policy = CallPolicy(retries, timeout, concurrency, is_async)
    return policy if str(policy) else None


def overridden(step: Step, options: CallOptions) -> Step:
    """Return ``step`` with ``options`` in place of its own, if it is a mapper."""
    if type(step) is not Map:
        return step
    retries, timeout, concurrency, is_async, _ = step.policy or CallPolicy()
    own = CallOptions(retries=retries, timeout=timeout, concurrency=concurrency)
    return replace(step, policy=policy_for(is_async, own | options))
