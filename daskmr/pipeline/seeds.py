"""Seed functions: making records of them, and whether they must take turns with the first mapper.

A seed cannot be run twice, so this is decided before it starts. They take turns if they have a
variable in common, and either has code of the kind that changes things. If neither has, the seed is
read to its end, and what they have in common is observed in case it changes after all.
"""

from __future__ import annotations

import inspect
import io
import types
from collections import deque
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from daskmr.errors import DaskmrError
from daskmr.job import name_of
from daskmr.plan.steps import Step
from daskmr.serialize.state.reach import (
    changeable_objects,
    is_assigned,
    looks_like_a_change,
    overlapping,
)
from daskmr.serialize.state.variables import Variables

#: A seed that gives so many empty strings in a row is taken never to end.
_ENDLESS = 1_000_000


def records_of(seed: Callable[[], Any]) -> Iterator[Any]:
    """Yield the records of a seed that is a function."""
    owner = getattr(seed, "__self__", None)
    if inspect.isgeneratorfunction(seed):
        yield from seed()
    # The next two never return None: one ends in empty lines, and the other in an error.
    elif isinstance(owner, io.IOBase) and name_of(seed) == "readline":
        yield from owner
    elif isinstance(owner, list | deque | set) and name_of(seed) in ("pop", "popleft"):
        yield from _until_none(lambda: seed() if owner else None)
    else:
        yield from _until_none(seed)


def _until_none(seed: Callable[[], Any]) -> Iterator[Any]:
    empty = 0
    # Not `iter(seed, None)`, which compares each record with `==`, and so fails on an array.
    while (record := seed()) is not None:
        empty = empty + 1 if type(record) in (str, bytes) and not record else 0
        if empty == _ENDLESS:
            raise DaskmrError(
                f"the seed returned {record!r} {empty:,} times in a row, as readline() does at the"
                " end of a file; end it with None, as in: file.readline() or None"
            )
        yield record


def _as_callable(seed: Any) -> Any:
    """Return a function that reaches what a generator object does."""
    if not isinstance(seed, types.GeneratorType) or seed.gi_frame is None:
        return seed
    code, held = seed.gi_code, dict(seed.gi_frame.f_locals)
    cells = tuple(types.CellType(held.pop(name, None)) for name in code.co_freevars)
    return partial(types.FunctionType(code, seed.gi_frame.f_globals, closure=cells), **held)


class SharedWithSeed:
    """What a seed and a mapper have in common. ``reason`` says why they must take turns, if so."""

    def __init__(self, seed: Any, mapper: Step) -> None:
        seed_name, mapper_name = name_of(seed), mapper.name
        ours = Variables([_as_callable(seed)], only_named=True)
        self._variables = theirs = Variables([mapper], only_named=True)
        self._both = f"{seed_name}() and {mapper_name}()"
        self._common = overlapping(ours.all, theirs.all)
        # A generator object does not show its cells, so those are matched by name.
        cells = seed.gi_code.co_freevars if isinstance(seed, types.GeneratorType) else ()
        self._common += [variable for variable in theirs.all if variable.name in cells]
        self.reason: str | None = None
        for variable in reversed(self._common):
            if is_assigned(variable, ours):
                self.reason = f"{seed_name}() changes {variable.name!r}"
            elif is_assigned(variable, theirs):
                self.reason = f"{mapper_name}() changes {variable.name!r}"
            elif changeable_objects(variable) and any(map(looks_like_a_change, (ours, theirs))):
                self.reason = f"{self._both} share {variable.name!r}, and may change it"

    def confirm(self) -> None:
        """Refuse the answer of a run without turns, if it needed them."""
        for variable in self._variables.changed() if self._common and not self.reason else ():
            if variable in self._common:
                raise DaskmrError(
                    f"{self._both} share {variable.name!r}, which changed while the pipeline ran; "
                    "put what the mapper needs in each record"
                )
