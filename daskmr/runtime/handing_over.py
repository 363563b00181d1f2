"""Handing one callback's pairs straight to the next, which must not see what others do to them.

A callback may yield one object twice, or change it afterwards. Columns, retries and shuffles all
give the next callback a copy, so rows do too, unless that callback could not tell: its code only
reads, and the pair is of types that reading leaves as they are.
"""

from __future__ import annotations

import gc
import sys
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cached_property, lru_cache
from typing import Any

from daskmr.core.records import ATOMS, Pair
from daskmr.memory.copying import Copier, is_constant
from daskmr.memory.spilled import SpilledValues
from daskmr.plan.steps import Map, Step
from daskmr.runtime.compiled.effects import only_reads
from daskmr.runtime.spec import Attempt
from daskmr.runtime.streams import Stream
from daskmr.serialize.arrays import array_class
from daskmr.serialize.inspection import CachedFunction
from daskmr.serialize.settings.script import PER_WORKER
from daskmr.serialize.state.fingerprints import DEFINITIONS, fingerprint, objects_in
from daskmr.serialize.state.variables import Variables

#: An object that weighs more than this would take too long to copy for every pair.
_LARGE_BYTES = 16 * 1024
#: A container with fewer members than this cannot be large, since its strings are not copied.
_FEW = 100
#: So many of the parts of loaded values are known at each depth.
_MOST_PARTS = 10_000
#: A value with more parts is not searched but copied, which tells if it is a captured table.
_MOST_SEARCHED = 1000
#: Any other object may change as it is read, as a ``defaultdict`` does.
_PLAIN = frozenset({*ATOMS, tuple, list, dict, set, frozenset, Counter})


@lru_cache(maxsize=256)
def _is_handle(kind: Any) -> bool:
    """Tell whether a class is that of a file, an iterator, a lock or the like."""
    is_used_up = any(hasattr(kind, name) for name in ("__next__", "__exit__", "__aexit__"))
    is_owner = hasattr(kind, "__del__") or issubclass(kind, SpilledValues)
    return is_owner or (is_used_up and kind.__eq__ is object.__eq__)


def _is_plain(obj: object) -> bool:
    """Tell whether an object is small, and it and all its parts stay the same as they are read."""
    level, room = [obj], _MOST_SEARCHED
    while (room := room - len(level)) > 0:
        if not _PLAIN.issuperset(map(type, level)):
            level = [each for each in level if not _has_no_parts(each)]
            if not _PLAIN.issuperset(map(type, level)):
                return False
        if not (level := gc.get_referents(*level)):
            return True
    return False


def _has_no_parts(obj: Any) -> bool:
    kind: type = type(obj)
    is_array = kind is array_class()
    return not obj.dtype.hasobject if is_array else is_constant(kind)


class _PairCopier(Copier):
    """Copies data, and leaves as they are the objects for which a copy would not do.

    Those are handles, and what callbacks have captured or loaded if it is a large table or is equal
    only to itself. A change to one of those is shared state, as is any change to a variable.
    """

    def __init__(self, steps: Sequence[Step], is_needed: bool) -> None:
        super().__init__()
        self._is_needed = is_needed
        self._steps, self._handles, self._questions = steps, 0, 0
        #: By their ids: the objects that are never copied, and the loaded values with their parts.
        self._staying: dict[int, object] = {}
        self._loaded: dict[int, object] = {}
        self._first_copies: dict[int, tuple[object, int] | None] = {}

    @cached_property
    def _variables(self) -> list[object]:
        return [each.value for each in Variables(self._steps, shallow=True).all]

    @cached_property
    def _captured(self) -> dict[int, object]:
        return objects_in(self._variables)

    def _is_held(self, obj: object) -> bool:
        """Tell whether the callbacks have captured ``obj``, or have loaded it to use again."""
        self._questions += 1
        if self._questions.bit_count() == 1:  # More may have been loaded, but to look takes time.
            level = [each for each in self._variables if type(each) is CachedFunction]
            level += sys.modules[PER_WORKER].values() if PER_WORKER in sys.modules else ()
            for _ in range(4):
                self._loaded |= {id(each): each for each in level}
                parts = gc.get_referents(*level)[:_MOST_PARTS]
                level = [each for each in parts if not issubclass(type(each), DEFINITIONS)]
        return id(obj) in self._loaded or id(obj) in self._captured

    def _is_a_table(self, obj: object, copy: object) -> bool:
        """Tell whether a large object is held, and neither it nor its first copy has changed."""
        if id(obj) in self._first_copies:
            first = self._first_copies[id(obj)]
            self._first_copies[id(obj)] = None  # One that has changed is copied every time.
            return first is not None and first[1] == fingerprint((obj, first[0]))
        if self._is_held(obj):
            self._first_copies[id(obj)] = copy, fingerprint((obj, copy))
        return False

    def copy(self, obj: Any, memo: dict[int, Any] | None = None) -> Any:
        kind: Any = type(obj)
        if kind is self._array and memo is None:  # noqa: SIM102
            if obj.nbytes < _LARGE_BYTES // 2 and not obj.dtype.hasobject:
                return obj.copy("K")
        is_plain = kind in (dict, list, tuple)
        is_small_record = is_plain and memo is None and len(obj) < _FEW
        if is_small_record and ATOMS.issuperset(map(type, obj.values() if kind is dict else obj)):
            return obj if kind is tuple else obj.copy()
        if id(obj) in self._staying or (not is_plain and is_constant(kind)):
            return obj
        if not is_plain and _is_handle(kind):
            self._handles += 1
            return obj
        by_identity = not is_plain and kind.__eq__ is object.__eq__
        if not (by_identity and self._is_held(obj)):
            weight, handles = self.weight, self._handles
            new = Copier.copy(self, obj, memo)
            if by_identity and self._handles > handles:  # It is a wrapper of a handle.
                new = (memo or {})[id(obj)] = obj
            if self.weight - weight < _LARGE_BYTES or not self._is_a_table(obj, new):
                return new
        return self._staying.setdefault(id(obj), obj)

    _copy_inner_dict = copy

    def _hidden_weight(self, obj: Any) -> int:
        return 0  # Nothing holds these copies, so no trial need weigh them.

    def _copy_unless_plain(self, obj: Any) -> Any:
        """Copy the first object that reading might change, and then all."""
        self._is_needed = self._is_needed or not _is_plain(obj)
        return self.copy(obj) if self._is_needed else obj

    def batch(self, pairs: Iterable[Pair]) -> Iterable[Pair]:
        if isinstance(pairs, list):  # A stream's lists share nothing.
            return pairs
        copy = self.copy if self._is_needed else self._copy_unless_plain
        return (
            (key if type(key) in ATOMS else copy(key), item if type(item) in ATOMS else copy(item))
            for key, item in pairs
        )


def unshared(stream: Stream, taker: Step, attempt: Attempt) -> Stream:
    """Return the pairs of ``stream``, as copies if the step ``taker`` may change or keep them."""
    if (key := ("copier", id(taker))) not in attempt.made:
        is_harmless = isinstance(taker, Map) and only_reads(taker)
        attempt.made[key] = _PairCopier(attempt.steps, is_needed=not is_harmless)
    return Stream(map(attempt.made[key].batch, stream.rows()), stream.locate)
