"""Adding values for ``agg.sum``, ``agg.mean`` and ``agg.variance``.

A sum is made by ``start_sum``, grows by ``add_to`` and is read by ``finish_sum``. An unfinished
sum may itself be added to another. These do what ``+`` does, except where that goes wrong:

- NumPy's integers wrap around, and its narrow floats stop growing. So its scalars are added as
  Python's numbers, and its arrays in 64 bits, or as Python's ints when 64 bits are too few.
- Lists and Counters would be copied at every step. Here one copy of the first grows in place.
- Counters would lose a negative count at every step, so the answer would depend on the split.
- Text and tuples would be joined end to end, which is never what a sum was meant to do.
"""

from __future__ import annotations

import sys
from collections import Counter
from collections.abc import Collection, Iterable
from contextlib import suppress
from functools import lru_cache, reduce
from typing import Any

from daskmr.errors import shorten

#: The types that need none of this care.
PLAIN_NUMBERS = frozenset({int, float, bool})

_CONTAINERS: dict[Any, type] = {kind.__add__: kind for kind in (list, tuple, Counter)}
_PLAIN_TYPES = {"b": int, "i": int, "u": int, "f": float}
_WIDEST = {"b": "int64", "i": "int64", "u": "int64", "f": "float64", "c": "complex128"}
#: Below the limit of int64 by more than a float's rounding.
_NEAR_OVERFLOW = 2.0**63 * 0.999


def _adds_like(value: Any) -> type | None:
    """Return ``list``, ``tuple`` or ``Counter`` if ``value`` has the ``+`` of that type."""
    return _CONTAINERS.get(getattr(type(value), "__add__", None))


def _numpy_kind(value: Any) -> str | None:
    """Return the letter of a NumPy dtype, if ``value`` has one, as an array or a Series does."""
    dtype = getattr(value, "dtype", None)
    is_numpy = dtype is not None and type(dtype).__module__.startswith("numpy")
    return dtype.kind if is_numpy else None  # type: ignore[union-attr]


@lru_cache(maxsize=256)
def _plain_type(cls: type) -> type | None:
    """Return ``int`` or ``float`` for a type of NumPy scalar that converts to it exactly."""
    if cls.__module__ != "numpy" or not issubclass(cls, sys.modules["numpy"].generic):
        return None
    dtype = sys.modules["numpy"].dtype(cls)
    return _PLAIN_TYPES.get(dtype.kind) if dtype.itemsize <= 8 else None


def widened(value: Any) -> Any:
    """Return a NumPy scalar as a Python number, an array in 64 bits, and anything else as it is."""
    if plain := _plain_type(type(value)):  # type: ignore[arg-type]
        return plain(value)
    kind = _numpy_kind(value)
    if kind not in _WIDEST:
        return value
    if not value.ndim and type(value).__module__ == "numpy":
        return value.item()
    if kind == "u" and value.dtype.itemsize == 8 and (value >= 2**63).any():
        return value.astype(object)
    is_wide = kind != "u" and value.dtype.itemsize >= (16 if kind == "c" else 8)
    return value if is_wide else value.astype(_WIDEST[kind])


def as_numbers(values: Collection[Any]) -> Iterable[Any] | None:
    """Return ``values`` as plain numbers if that is quick, and otherwise None."""
    kinds = set(map(type, values))
    if kinds <= PLAIN_NUMBERS:
        return values
    plain = len(kinds) == 1 and _plain_type(*kinds)
    return map(plain, values) if plain else None


def start_sum(first: Any) -> Any:
    """Return the sum of one value: ``0 + first`` as in Python, or the value if it has no zero."""
    container = _adds_like(first)
    if container is tuple:
        raise TypeError(
            f"cannot sum the tuple {shorten(first)}, since + would join tuples end to end. To sum "
            "each field, yield a NumPy array in its place, or use "
            "reduce(lambda key, rows: [(key, tuple(map(sum, zip(*rows))))])"
        )
    if first is None or isinstance(first, str | bytes):
        raise TypeError(f"cannot sum {shorten(first)}; convert it first, as with int() or float()")
    if container:
        return container(first)
    first = widened(first)
    if _numpy_kind(first):
        return first
    try:
        return 0 + first
    except TypeError:
        return first


def add_to(total: Any, value: Any) -> Any:
    """Return an unfinished sum with one more value. It may change ``total``, but not ``value``."""
    if type(total) is list and _adds_like(value) is list:
        total.extend(value)
        return total
    if type(total) is Counter and _adds_like(value) is Counter:
        total.update(value)
        return total
    value = widened(value)
    result = total + value
    kind = None if type(result) in PLAIN_NUMBERS else _numpy_kind(result)
    if kind not in ("i", "m"):
        return result
    # Dividing by one gives floats, which do not wrap around. A duration's one has its unit.
    one = sys.modules["numpy"].ones((), result.dtype)
    if not (abs(total / one + value / one) > _NEAR_OVERFLOW).any():
        return result
    if kind == "m":
        raise OverflowError(f"the sum is too large for {result.dtype}; use a coarser unit")
    return total.astype(object) + value if _numpy_kind(total) else total + value.astype(object)


def _is_array_of_python_ints(total: Any) -> bool:
    return _numpy_kind(total) == "O" and set(map(type, sys.modules["numpy"].ravel(total))) == {int}


def finish_sum(total: Any) -> Any:
    """Return the answer for an unfinished sum."""
    if type(total) is Counter:
        # As `+` does, this keeps only the positive counts.
        return +total
    if _is_array_of_python_ints(total):
        # Whether 64 bits were too few along the way depends on the split, but the answer must not.
        with suppress(OverflowError):
            return total.astype("int64")
    return total


def sum_of(values: Collection[Any]) -> Any:
    """Return the unfinished sum of one or more values."""
    if "numpy" not in sys.modules and type(next(iter(values))) in PLAIN_NUMBERS:
        return sum(values)  # After a plain number, only NumPy's values need care.
    numbers = as_numbers(values)
    return sum(numbers) if numbers else add_up(values)


def add_up(values: Iterable[Any]) -> Any:
    """Do what ``sum_of`` does, in one pass and with no quick way for numbers."""
    rest = iter(values)
    return reduce(add_to, rest, start_sum(next(rest)))


def divided(total: Any, count: int) -> Any:
    """Return an unfinished sum divided by ``count``."""
    if type(total) not in PLAIN_NUMBERS and _is_array_of_python_ints(total):
        return (total / count).astype("float64")
    return total / count
