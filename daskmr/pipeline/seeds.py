"""Whether the function that makes a pipeline's records has to take turns with its first mapper.

A seed cannot be run twice, so this is decided before it starts. They take turns if they have a
variable in common, and either has code of the kind that changes things. If neither has, the seed is
read to its end, and what they have in common is observed in case it changes after all.
"""

from __future__ import annotations

import types
from functools import partial
from typing import Any

from daskmr.errors import DaskmrError
from daskmr.serialize.state.reach import (
    changeable_objects,
    is_assigned,
    looks_like_a_change,
    overlapping,
)
from daskmr.serialize.state.variables import Variables


def _as_callable(seed: Any) -> Any:
    """Return a function that reaches what a generator object does."""
    if not isinstance(seed, types.GeneratorType) or seed.gi_frame is None:
        return seed
    code, held = seed.gi_code, dict(seed.gi_frame.f_locals)
    cells = tuple(types.CellType(held.pop(name, None)) for name in code.co_freevars)
    return partial(types.FunctionType(code, seed.gi_frame.f_globals, closure=cells), **held)


class SharedWithSeed:
    """What a seed and a mapper have in common. ``reason`` says why they must take turns, if so."""

    def __init__(self, seed: Any, seed_name: str, mapper: Any, mapper_name: str) -> None:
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
