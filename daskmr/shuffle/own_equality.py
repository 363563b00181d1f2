"""Routing the keys of a class whose ``==`` daskmr does not know.

Such keys all go to one task, where a dict groups them. But one of them may also equal a plain key,
as a case-blind string equals its lower case, and that key goes wherever its own hash sends it. So
a key that has such a *plain twin* is routed as the twin is.

A dict finds two keys the same only if their ``hash`` is equal too. The twin is therefore the value
that the class's ``__hash__`` passes to ``hash``, and a call of a copy of that method reveals it.
"""

from __future__ import annotations

import pickle
from collections.abc import Callable
from contextlib import suppress
from types import FunctionType
from typing import Any

from daskmr.core.equality import BadKey, equality_owner, has_own_equality
from daskmr.errors import shorten
from daskmr.serialize import dump_data

_PLAIN_TYPES = (str, bytes, int, float, tuple)


class _Hash(int):
    """Stands in for the built-in ``hash``, and remembers what was hashed."""

    hashed: Any

    def __new__(cls, hashed: Any) -> _Hash:
        number = super().__new__(cls, hash(hashed))
        number.hashed = hashed
        return number


def _revealing(method: FunctionType) -> Callable[[Any], Any]:
    """Return a copy of a ``__hash__`` method that calls ``_Hash`` in place of ``hash``."""
    names = {**method.__globals__, "hash": _Hash}
    return FunctionType(method.__code__, names, None, method.__defaults__, method.__closure__)


def _names_in(method: object) -> set[str]:
    return set(method.__code__.co_names) if isinstance(method, FunctionType) else set()


class UnknownClass:
    """What can be found out about a class of keys whose ``==`` is unknown."""

    def __init__(self, cls: Any) -> None:
        self._cls = cls
        owners = (owner for owner in map(equality_owner, cls.__mro__) if owner is not cls)
        #: The nearest base class whose ``==`` is known, such as ``str``, or else ``object``.
        self.base: Any = next((owner for owner in owners if not has_own_equality(owner)), object)
        delegates = _names_in(cls.__hash__) <= {"super", "__hash__", self.base.__name__}
        self._may_inherit_hash = delegates and self.base is not object and self.base.__hash__
        methods = [vars(owner).get("__hash__") for owner in cls.__mro__]
        self._hashes = [_revealing(fn) for fn in methods if isinstance(fn, FunctionType)]
        # An `==` that compares hashes accepts any twin, even one that differs between processes.
        self._compares_hashes = bool(_names_in(cls.__eq__) & {"hash", "__hash__"})
        self._survives_pickling = False

    def hashes_as_its_base(self, key: Any) -> bool:
        """Tell whether the class leaves ``hash`` to its base, and so can be routed as that is."""
        return bool(self._may_inherit_hash and hash(key) == self.base.__hash__(key))

    def plain_twin(self, key: Any) -> list[Any]:
        """Return a list of the one value as which ``key`` must be routed, or an empty list.

        Raises:
            BadKey: there is no way to make ``key`` meet the keys that it equals.
        """
        self._check_pickling(key)
        if self._compares_hashes:
            return []
        number = hash(key)
        for revealing in self._hashes:
            with suppress(Exception):
                found = revealing(key)
                if type(found) is _Hash and found == number:
                    is_twin = type(found.hashed) is self.base or self._accepts(key, found.hashed)
                    return [found.hashed] if is_twin else []
        # An int is its own hash.
        if self._accepts(key, number):
            return [number]
        self._refuse_hidden_twin(key)
        return []

    def _accepts(self, key: Any, other: Any) -> bool:
        """Ask the class's own ``__eq__``, which may fail on a type that it did not expect."""
        try:
            answer = self._cls.__eq__(key, other)
            return answer is not NotImplemented and bool(answer)
        except Exception:
            return False

    def _refuse_hidden_twin(self, key: Any) -> None:
        """Refuse a key that equals the plain value that it extends, or one that it holds."""
        held = [v for v in getattr(key, "__dict__", {}).values() if type(v) in _PLAIN_TYPES]
        extended = vars(self.base)["__getnewargs__"](key) if self.base in _PLAIN_TYPES else ()
        twins = [plain for plain in extended if self._accepts(key, plain)]
        with suppress(Exception):
            twins += [plain for plain in (*extended, *held) if plain in {key}]
        if twins:
            raise BadKey(
                f"the key {shorten(key)} is a {self._cls.__name__}, which can equal a plain "
                f"{type(twins[0]).__name__}, and its __hash__ does not show which one. Use that "
                "plain value as the key, or end __hash__ with: return hash(the_plain_value)"
            )

    def _check_pickling(self, key: Any) -> None:
        """Refuse a class that compares by identity inside its ``==``. Its first key shows that."""
        if self._survives_pickling:
            return
        is_found = True
        # The shuffle has a better message for a key that cannot be pickled at all.
        with suppress(Exception):
            is_found = pickle.loads(dump_data(key)) in {key}
        if not is_found:
            raise BadKey(
                f"the key {shorten(key)} is not equal to a copy of itself, so its copies in other "
                "processes would never meet; use a tuple of its fields"
            )
        self._survives_pickling = True
