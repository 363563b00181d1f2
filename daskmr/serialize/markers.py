"""Markers: captured objects that mean something only by their identity, as ``MISSING = object()``.

A pickled copy would not be ``MISSING`` any more. So the driver gives each marker a token, code
carries the tokens of its own copies, and a marker in the data is written as its token.

A NaN is a marker too, since ``is`` and ``in`` find no NaN but the very same object. Pickle asks
about floats only through ``persistent_id``, which is slow. So that is used only in a job whose code
has a NaN, and only for data in whose pickle the bytes of a NaN are found.
"""

from __future__ import annotations

import os
import pickle
import pkgutil
import struct
import sys
import threading
from collections.abc import Iterable
from numbers import Number
from typing import Any

from daskmr.core.records import ATOMS
from daskmr.serialize.inspection import is_written_in_c

#: A captured list or dict that is longer than this is not searched for markers.
_LONGEST_TABLE = 1000


def attributes(obj: object) -> dict[str, Any]:
    """Return all that a marker holds."""
    return dict(getattr(obj, "__dict__", ()))


def _is_marker(obj: object) -> bool:
    """Tell whether ``obj`` is compared by identity, and holds no more than a name or the like."""
    kind = type(obj)
    methods = "__eq__", "__reduce__", "__reduce_ex__"
    if callable(obj) or any(getattr(kind, name) is not getattr(object, name) for name in methods):
        return False
    if is_written_in_c(kind) or any(vars(base).get("__slots__") for base in kind.__mro__):
        return False
    return ATOMS.issuperset(map(type, attributes(obj).values()))


def _is_nan(obj: object) -> bool:
    try:
        return issubclass(type(obj), Number) and bool(obj != obj)
    except ArithmeticError:  # A signalling NaN refuses to be compared.
        return True


class Markers:
    """Some markers and their tokens."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self.by_token: dict[bytes, object] = {}
        #: By its id: the token of each marker, and the attributes that it had when it got that.
        self.by_id: dict[int, tuple[bytes, dict[str, Any]]] = {}

    def add(self, marker: object, token: bytes | None = None) -> object:
        """Give ``marker`` that token, or else a new one. Return the first object to have had it."""
        token = token or self.token_of(marker) or os.urandom(12)
        with self._lock:
            if self.by_token.setdefault(token, marker) is marker:
                self.by_id[id(marker)] = token, attributes(marker)
            return self.by_token[token]

    def drop_unused(self) -> None:
        """Let go of the markers that nothing else holds, and so nothing can be compared with."""
        # A plain object has no weak references. So its count is compared with that of a new one.
        with self._lock:
            held = {b"": object(), **self.by_token}
            counts = {token: sys.getrefcount(held[token]) for token in held}
            for token, count in counts.items():
                if token and count <= counts[b""] + 1:  # The other reference is this table's.
                    self.by_id.pop(id(self.by_token.pop(token)), None)

    def token_of(self, obj: object) -> bytes | None:
        """Return the token of ``obj``, unless it has none or has been changed like a record."""
        known = self.by_id.get(id(obj))
        return known[0] if known and known[1] == attributes(obj) else None


#: The script's own markers. A NaN cannot change, so all the tasks of a worker share theirs here.
originals = Markers()


def keep_identities(values: Iterable[Any]) -> bool:
    """Have the markers among ``values`` stay themselves. Tell whether one is a float NaN."""
    originals.drop_unused()
    has_nan = False
    for value in values:
        held = value.values() if type(value) is dict else value
        is_table = type(value) in (dict, list, tuple, set) and len(held) <= _LONGEST_TABLE
        for item in held if is_table else [value]:
            is_nan = _is_nan(item)
            has_nan |= is_nan and type(item) is float
            # In a table, an object with attributes is more likely to be a record than a marker.
            if is_nan or type(item) is object or (not is_table and _is_marker(item)):
                originals.add(item)
    return has_nan


def nan_id(obj: object) -> str | tuple[bytes, bytes] | None:
    """Return a NaN's persistent id: its name in a library, or else its bytes and its token."""
    if type(obj) is not float or obj == obj:
        return None
    for library in "math", "cmath", "numpy":
        if obj is getattr(sys.modules.get(library), "nan", None):
            return f"{library}:nan"
    token = originals.token_of(obj)
    return (struct.pack(">d", obj), token) if token else None


class Unpickler(pickle.Unpickler):
    """Reads what was pickled with ``nan_id``."""

    def persistent_load(self, pid: Any) -> Any:
        if isinstance(pid, str):
            return pkgutil.resolve_name(pid)
        return originals.add(struct.unpack(">d", pid[0])[0], pid[1])
