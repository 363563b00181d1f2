"""The guards of caches, and the probe that tells a cache from state.

A cache leaves the answers alone: a record gives the same pairs whether the cache is full or empty,
and a value is the same whichever record caused it to be computed. The probe tests both, by running
a record twice more, once with the task's caches as they are and once with them emptied. A set of
keys seen fails the first test, and "the first value of each key" fails the second.
"""

from __future__ import annotations

import copy
import io
import sys
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence, Sized
from contextlib import ExitStack, contextmanager, suppress
from itertools import islice
from typing import Any, NamedTuple

from daskmr.core.context import running
from daskmr.core.records import Pair
from daskmr.serialize.state.fingerprints import fingerprint, fingerprint_of_contents, is_scalar
from daskmr.serialize.state.places import Variable
from daskmr.serialize.state.variables import is_library_object, is_unset

#: How many of a memo's first entries probes compare with what they compute again.
_FOLLOWED_ENTRIES = 100


class Entry(NamedTuple):
    """A cached value, as it was when the record that filled it had been done."""

    value: Any
    fingerprint: int
    filler: Pair | None


class Cache(ABC):
    """Guards one variable that is taken for a cache."""

    def __init__(self, variable: Variable, initial: Any) -> None:
        assert variable.write is not None
        self.variable, self._write, self._initial = variable, variable.write, initial
        self.entries: dict[Any, Entry] = {}
        #: Whether a probe has filled it, and whether two different records gave it the same value.
        self.probed = self.proven = False
        #: Whether the same record fills it with values that pickle differently, as by an address.
        self.is_erratic = False

    def digest(self, value: Any) -> int:
        """Return a value's fingerprint. A library's object is judged by its answers alone."""
        return fingerprint_of_contents(value, is_library_object)

    @abstractmethod
    def note(self, record: Pair | None) -> bool:
        """Look at what ``record`` has just done, and tell whether it may have used the cache."""

    @abstractmethod
    def filled(self) -> dict[Any, Any]:
        """Return the first of the values that have been cached, by their keys."""

    @abstractmethod
    def _empty(self) -> Any:
        """Return a new value for the variable, like the one that the script gave it."""

    @abstractmethod
    def is_misused(self) -> bool:
        """Tell whether the callbacks have done anything to it that a cache would not need."""

    @contextmanager
    def emptied(self) -> Iterator[None]:
        """Have the variable be as the script left it, for the length of the block."""
        held = self.variable.read()
        self._write(self._empty())
        try:
            yield
        finally:
            self._write(held)

    def compared_entries(self) -> dict[int, int]:
        """Return the fingerprints on which other tasks must agree."""
        return {
            fingerprint_of_contents(key): entry.fingerprint
            for key, entry in self.entries.items()
            if not self.is_erratic and (is_scalar(entry.value) or not self.proven)
        }

    def _note_entries(self, record: Pair | None) -> None:
        for key, value in self.filled().items():
            if key not in self.entries:
                self.entries[key] = Entry(value, self.digest(value), record)


class LazyValue(Cache):
    """A variable that is set on first use, and after that changes only inside a library's object.

    If the script ``reads`` it afterwards, it must be a value that only the callbacks would want.
    """

    def __init__(self, variable: Variable, initial: Any, reads: bool) -> None:
        self._is_unset = is_unset(initial)
        super().__init__(variable, initial if self._is_unset else copy.deepcopy(initial))
        self._script_reads = reads
        self._unfilled = fingerprint(initial)

    def digest(self, value: Any) -> int:
        if self._script_reads and not self._is_unset:
            # An object that the script made may be collecting for it, so all of it counts.
            return fingerprint_of_contents(value)
        if isinstance(value, Collection) and not isinstance(value, Mapping):
            # A library's list or graph that grows is holding data. A mapping may be its cache.
            with suppress(TypeError):
                value = len(value), value
        return super().digest(value)

    def note(self, record: Pair | None) -> bool:
        if not self.entries:
            self._note_entries(record)
        return bool(self.entries)

    def filled(self) -> dict[Any, Any]:
        value = self.variable.read()
        if self._is_unset:
            return {} if value is self._initial else {None: value}
        return {} if fingerprint(value) == self._unfilled else {None: value}

    def is_misused(self) -> bool:
        if not self.entries:
            return False
        value = self.variable.read()
        if self._script_reads and (is_scalar(value) or _is_resource(value)):
            return True  # A flag, a total or a file is something that the script may look at.
        return self.digest(value) != self.entries[None].fingerprint

    def _empty(self) -> Any:
        return self._initial if self._is_unset else copy.deepcopy(self._initial)


def _is_resource(value: Any) -> bool:
    """Tell whether ``value`` is the like of an open file, whose changes cannot be seen."""
    if type(value).__module__.partition(".")[0] not in sys.stdlib_module_names:
        return False
    try:
        return isinstance(value, io.IOBase) or not (callable(value) or copy.copy(value) is not None)
    except TypeError:
        return True


class _WatchedDict(dict[Any, Any]):
    """A dict that notes any use other than to look a key up, and store it if it is missing."""

    is_misused = was_used = gave_a_value = False

    def __init__(self, initial: dict[Any, Any]) -> None:
        super().__init__(initial)
        #: Each key with the context that missed it, since calls that overlap may all miss one.
        self.missed: set[tuple[object, Any]] = set()
        #: The values that have been stored since the guard last looked.
        self.stored: list[Any] = []

    def __contains__(self, key: object) -> bool:
        self.was_used = True
        if dict.__contains__(self, key):
            return True
        self.missed.add((running.get(), key))
        return False

    def __getitem__(self, key: Any) -> Any:
        self.was_used = self.gave_a_value = True
        return dict.__getitem__(self, key)

    def __missing__(self, key: Any) -> Any:
        self.missed.add((running.get(), key))
        raise KeyError(key)

    def __setitem__(self, key: Any, value: Any) -> None:
        self.is_misused |= (miss := (running.get(), key)) not in self.missed
        self.missed.discard(miss)
        self.stored.append(value)
        dict.__setitem__(self, key, value)

    def get(self, key: Any, default: Any = None) -> Any:
        return self[key] if key in self else default  # noqa: SIM401

    def setdefault(self, key: Any, default: Any = None) -> Any:
        if key not in self:
            self[key] = default
        return self[key]


def _misuse(name: str) -> Callable[..., Any]:
    def method(self: _WatchedDict, /, *arguments: Any, **named: Any) -> Any:
        self.is_misused = True
        return getattr(dict, name)(self, *arguments, **named)

    return method


for _name in (
    *("keys", "values", "items", "copy", "update", "pop", "popitem", "clear", "__delitem__"),
    *("__len__", "__iter__", "__reversed__", "__eq__", "__ne__", "__repr__", "__or__", "__ior__"),
):
    setattr(_WatchedDict, _name, _misuse(_name))


class _WatchedDefaults(_WatchedDict):
    """Stands in for a ``defaultdict`` that is only indexed, so that its new keys cannot matter."""

    def __init__(self, initial: defaultdict[Any, Any]) -> None:
        super().__init__(initial)
        self._initial = initial

    def __contains__(self, key: object) -> bool:
        self.is_misused |= key not in self._initial
        return super().__contains__(key)

    def __missing__(self, key: Any) -> Any:
        if self._initial.default_factory is None:
            raise KeyError(key)
        return dict.setdefault(self, key, self._initial.default_factory())

    def has_filled_a_default(self) -> bool:
        """Tell whether any default that it gave, such as an empty list, now holds something."""
        defaults = islice(dict.values(self), len(self._initial), None)
        return any(not is_scalar(v) and (not isinstance(v, Sized) or len(v)) for v in defaults)


class Memo(Cache):
    """A dict in which every key that is missed is then stored, and no entry ever changes."""

    def __init__(self, variable: Variable) -> None:
        super().__init__(variable, variable.read())
        self._given = fingerprint(self._initial)
        #: Each stored value that could be changed in place, with its fingerprint.
        self._changeable: list[tuple[Any, int]] = []
        self._dict = self._empty()
        self._write(self._dict)

    def note(self, record: Pair | None) -> bool:
        watched = self._dict
        if not watched.was_used:
            return False
        watched.was_used = False
        if watched.missed:
            watched.is_misused |= not all(dict.__contains__(watched, k) for _, k in watched.missed)
        if watched.stored:
            self._changeable += [(v, self.digest(v)) for v in watched.stored if not is_scalar(v)]
            watched.stored.clear()
        if len(self.entries) < min(_FOLLOWED_ENTRIES, dict.__len__(watched) - len(self._initial)):
            self._note_entries(record)
        return True

    def filled(self) -> dict[Any, Any]:
        start = len(self._initial)
        return dict(islice(dict.items(self.variable.read()), start, start + _FOLLOWED_ENTRIES))

    def is_misused(self) -> bool:
        if self._dict.is_misused or self.variable.read() is not self._dict:
            return True
        if isinstance(self._dict, _WatchedDefaults) and self._dict.has_filled_a_default():
            return True
        if fingerprint(self._initial) != self._given:
            return True  # The entries that the script put there are the same objects in both dicts.
        return any(self.digest(value) != before for value, before in self._changeable)

    def compared_entries(self) -> dict[int, int]:
        if self.proven:
            return super().compared_entries()
        # Keys may repeat so rarely that only another task can show a value to be its record's.
        added = islice(dict.items(self._dict), len(self._initial), None)
        return {fingerprint_of_contents(key): self.digest(value) for key, value in added}

    def only_holds_keys(self) -> bool:
        """Tell whether no value has ever been taken from it."""
        return not self._dict.gave_a_value

    def remove(self) -> None:
        """Put back what the script gave the variable."""
        if self.variable.read() is self._dict:
            self._write(self._initial)

    def _empty(self) -> _WatchedDict:
        has_defaults = isinstance(self._initial, defaultdict)
        return (_WatchedDefaults if has_defaults else _WatchedDict)(self._initial)


#: Runs one record through the stage, and returns a fingerprint of its pairs and of its counts.
Answer = Callable[[Pair], tuple[int, int]]


def _when_emptied(
    caches: Sequence[Cache], answer: Answer, record: Pair
) -> tuple[tuple[int, int], list[dict[Any, int]]]:
    """Return the record's answer with empty caches, and what it puts in each of them."""
    with ExitStack() as stack:
        for cache in caches:
            stack.enter_context(cache.emptied())
        given = answer(record)
        return given, [
            {key: cache.digest(value) for key, value in cache.filled().items()} for cache in caches
        ]


def probe(caches: Sequence[Cache], answer: Answer, record: Pair) -> Cache | None:
    """Test the caches with ``record``, and return one that turns out not to be a cache.

    The record must give the same pairs with the caches full and empty. Then each value that it
    computes afresh must equal the cached one. If another record cached that, the cache is *proven*
    not to depend on the record. If the two differ, and the first record cannot repeat its own value
    either, the cache is *erratic*, and is judged by its answers alone.
    """
    pairs, counts = answer(record)
    (fresh_pairs, fresh_counts), made = _when_emptied(caches, answer, record)
    used = [cache for cache, values in zip(caches, made) if values]
    # Callbacks may count their loads and their misses, but not the keys that they have seen.
    counts_matter = any(isinstance(cache, Memo) and cache.only_holds_keys() for cache in used)
    if pairs != fresh_pairs or (counts_matter and counts != fresh_counts):
        return (used or [cache for cache in caches if cache.entries] or caches)[0]
    for position, (cache, values) in enumerate(zip(caches, made)):
        cache.probed |= bool(values)
        for key in values.keys() & cache.entries.keys() if not cache.is_erratic else ():
            entry = cache.entries[key]
            filler = entry.filler or record
            is_another = fingerprint_of_contents(filler[1]) != fingerprint_of_contents(record[1])
            if values[key] == entry.fingerprint:
                cache.proven |= is_another
                continue
            if entry.filler is None or is_scalar(entry.value):
                return cache
            if filler is not record:
                # The difference is this record's doing only if the first one repeats its own value.
                again = _when_emptied(caches, answer, filler)[1][position]
                if again.get(key, entry.fingerprint) == entry.fingerprint:
                    return cache
            cache.proven = cache.is_erratic = True
            break
    return None
