"""Giving each step of a front end values of its own, as if the step before had finished."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

from daskmr.memory.copying import copy_of
from daskmr.plan.steps import Callback, Map, PlainForm, Step


@dataclass(frozen=True)
class _OnCopies:
    fn: Callback

    def __call__(self, key: Any, value: Any) -> Any:
        return self.fn(key, copy_of(value))

    def plain(self) -> Callback:
        return self.fn


def on_copies(steps: Sequence[Step]) -> tuple[Step, ...]:
    """Return ``steps``, with each mapper that follows another made to copy its value first.

    One mapper hands its objects straight to the next, and several pairs may hold the same one.
    Everywhere else the engine has copied them already.
    """
    copying = list(steps[:1])
    for before, step in pairwise(steps):
        if isinstance(before, Map) and isinstance(step, Map) and callable(step.fn):
            fn = _OnCopies(step.fn)
            step = replace(step, fn=fn, like=step.like or PlainForm(fn.plain))
        copying.append(step)
    return tuple(copying)
