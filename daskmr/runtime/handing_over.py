"""Handing one callback's pairs straight to the next, which must not see what others do to them.

A callback may yield one object twice, or change it afterwards. Columns, retries and shuffles all
give the next callback a copy, so rows do too, unless that callback could not tell.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any

from daskmr.core.records import ATOMS, Pair
from daskmr.memory.copying import Copier
from daskmr.memory.spilled import SpilledValues
from daskmr.plan.steps import Map, Step
from daskmr.runtime.effects import only_reads
from daskmr.runtime.spec import Attempt
from daskmr.runtime.streams import Stream
from daskmr.serialize.state.fingerprints import objects_in
from daskmr.serialize.state.variables import Variables


class _PairCopier(Copier):
    """Leaves as it is a group on disk, and a captured object that is equal only to itself."""

    def __init__(self, steps: Sequence[Step]) -> None:
        super().__init__()
        self._steps = steps

    @cached_property
    def _captured(self) -> dict[int, object]:
        return objects_in([each.value for each in Variables(self._steps, shallow=True).all])

    def _stays(self, obj: Any) -> bool:
        kind: Any = type(obj)
        by_identity = kind.__eq__ is object.__eq__
        return isinstance(obj, SpilledValues) or (by_identity and id(obj) in self._captured)

    def _copy_if_flat(self, obj: Any, storage: Any) -> Any:
        return obj if self._stays(obj) else super()._copy_if_flat(obj, storage)

    def _rebuilt(self, obj: Any, memo: dict[int, Any]) -> Any:
        return obj if self._stays(obj) else super()._rebuilt(obj, memo)

    def _hidden_weight(self, obj: Any) -> int:
        return 0  # Nothing holds these copies, so no trial need weigh them.

    def batch(self, pairs: Iterable[Pair]) -> Iterable[Pair]:
        if isinstance(pairs, list):  # A stream's lists share nothing.
            return pairs
        copy = self.copy
        return (
            (key if type(key) in ATOMS else copy(key), item if type(item) in ATOMS else copy(item))
            for key, item in pairs
        )


def unshared(stream: Stream, taker: Step, attempt: Attempt) -> Stream:
    """Return the pairs of ``stream``, as copies if the step ``taker`` may change or keep them."""
    if (key := ("copier", id(taker))) not in attempt.made:
        is_harmless = isinstance(taker, Map) and only_reads(taker)
        attempt.made[key] = None if is_harmless else _PairCopier(attempt.steps)
    copier = attempt.made[key]
    return Stream(map(copier.batch, stream.rows()), stream.locate) if copier else stream
