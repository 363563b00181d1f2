"""Comparing answers, without regard to the order of pairs or to the rounding of floats.

Each pair is taken apart into a ``Shape``: its numbers, and a text that spells out all the rest.
Equal shapes are matched by counting. Each one that is left over must then find a partner with the
same text, whose numbers are close to its own.
"""

from __future__ import annotations

import math
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Set
from functools import cached_property
from numbers import Complex, Number, Rational
from typing import Any, NamedTuple

from daskmr.core.records import Pair
from daskmr.errors import JobError

_RELATIVE = 1e-9
_SINGLE_PRECISION = 1e-4
#: When the terms of a sum cancel out, up to this share of the largest term may be left.
_RESIDUE = 1e-12
_DECIMALS = re.compile(r"(-?\d+\.\d+(?:e[-+]?\d+)?|-?\d+e[-+]\d+)")
_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+")


class Rounded(NamedTuple):
    """A number that arithmetic in another order may change, by a ``relative`` amount."""

    value: float
    relative: float = _RELATIVE


class Shape(NamedTuple):
    """A value as plain data that means the same in every process: its numbers, and all the rest."""

    outline: str
    numbers: tuple[Any, ...]


def shape_of(value: Any, within: tuple[int, ...] = ()) -> Shape:
    """Take ``value`` apart. ``within`` has the ids of the objects that hold it, to end a cycle."""
    numbers: list[Any] = []
    return Shape(_outline(value, numbers, within), tuple(numbers))


def _outline(value: Any, numbers: list[Any], within: tuple[int, ...]) -> str:
    if type(value) is int:
        numbers.append(value)
        return "#"
    if isinstance(value, str | bytes):
        return _text(value, numbers)
    # NumPy counts its durations among the integers.
    if isinstance(value, Number) and type(value).__name__ != "timedelta64":
        return _number(value, numbers)
    if value is None or isinstance(value, type):
        return repr(value)
    if id(value) in within:
        return "..."
    within = (*within, id(value))
    if isinstance(value, Mapping | Set):
        members = value.items() if isinstance(value, Mapping) else value
        found = sorted((shape_of(member, within) for member in members), key=_rank)
        numbers += [number for _, own in found for number in own]
        return "{" + ",".join(outline for outline, _ in found) + "}"
    if isinstance(value, tuple | list):
        inside = ",".join([_outline(member, numbers, within) for member in value])
        return f"({inside})" if isinstance(value, tuple) else f"[{inside}]"
    parts = _parts(value)
    if parts is None:
        return _ADDRESS.sub("", repr(value))
    return type(value).__name__ + _outline(parts, numbers, within)


def _text(text: str | bytes, numbers: list[Any]) -> str:
    """Floats are often formatted before they are yielded, so those in text count as numbers."""
    is_bytes = isinstance(text, bytes)
    parts = _DECIMALS.split(text.decode("latin-1") if isinstance(text, bytes) else text)
    numbers += [Rounded(float(part)) for part in parts[1::2]]
    return "b" * is_bytes + "#".join(map(repr, parts[::2]))


def _number(number: Any, numbers: list[Any]) -> str:
    if isinstance(number, Rational):
        numbers.append(int(number.numerator) if number.denominator == 1 else number)
    elif isinstance(number, Complex) and number.imag:
        return f"{_number(number.real, numbers)}+{_number(number.imag, numbers)}j"
    elif not math.isfinite(number.real):
        return repr(float(number.real))
    else:
        is_single = getattr(number, "itemsize", 8) < 8
        numbers.append(Rounded(float(number.real), _SINGLE_PRECISION if is_single else _RELATIVE))
    return "#"


def _parts(value: Any) -> Any:
    """Return what an object of any other kind is made of."""
    if hasattr(value, "iloc"):
        return value.index.tolist(), list(getattr(value, "columns", ())), value.to_numpy()
    if hasattr(value, "dtype") and hasattr(value, "tolist"):
        # An array's own scalars say how precise they are. An index or a tensor has no `flat`.
        items = value.flat if hasattr(value, "flat") else [value.tolist()]
        return [value.shape, *items] if value.ndim else [str(value)]
    try:
        reduced = value.__reduce_ex__(2)
    except TypeError:
        return None
    if isinstance(reduced, str):
        return None
    return [list(part) if isinstance(part, Iterator) else part for part in reduced[1:]]


def _plain(number: Any) -> Any:
    return number.value if isinstance(number, Rounded) else number


def _rank(shape: Shape) -> tuple[str, list[Any]]:
    return shape.outline, list(map(_plain, shape.numbers))


def magnitude(value: Any) -> float:
    """Return the size of the largest float in ``value``."""
    floats = (number for number in shape_of(value).numbers if isinstance(number, Rounded))
    return max((abs(n.value) for n in floats if math.isfinite(n.value)), default=0.0)


def _close(one: Shape, other: Shape, scale: float) -> bool:
    for a, b in zip(one.numbers, other.numbers):
        slack = max((n.relative for n in (a, b) if isinstance(n, Rounded)), default=0)
        residue = scale * _RESIDUE * slack / _RELATIVE
        if a != b and not (
            slack and math.isclose(_plain(a), _plain(b), rel_tol=slack, abs_tol=residue)
        ):
            return False
    return True


def same(ones: Iterable[Shape], others: Iterable[Shape], scale: float = 0.0) -> bool:
    """Tell whether two collections hold the same values, given the ``scale`` of their inputs."""
    left, right = Counter(ones), Counter(others)
    if left.total() != right.total():
        return False
    unmatched: dict[str, list[Shape]] = defaultdict(list)
    for shape in sorted((right - left).elements(), key=_rank):
        unmatched[shape.outline].append(shape)
    for shape in sorted((left - right).elements(), key=_rank):
        alike = unmatched[shape.outline]
        match = next((other for other in alike if _close(shape, other, scale)), None)
        if match is None:
            return False
        alike.remove(match)
    return True


def nudged(value: Any, factor: float) -> Any:
    """Return ``value`` with the floats in its tuples, lists and dicts multiplied by ``factor``."""
    if isinstance(value, float):
        return value * factor
    if type(value) in (tuple, list):
        return type(value)(nudged(member, factor) for member in value)
    if type(value) is dict:
        return {name: nudged(member, factor) for name, member in value.items()}
    return value


class Answer:
    """The pairs that ``run(*arguments)`` gives, or its failure. ``how`` describes that run."""

    def __init__(self, how: str, run: Callable[..., list[Pair]], *arguments: Any) -> None:
        self.how = how
        self.pairs: list[Pair] = []
        self.failure: str | None = None
        try:
            self.pairs = run(*arguments)
        except JobError as error:
            self.failure = f"a failure in step {error.step} ({error.role}): {error.problem}"

    @cached_property
    def shapes(self) -> list[Shape]:
        """The pairs, ready to be compared."""
        return list(map(shape_of, self.pairs))

    def agrees_with(self, other: Answer, scale: float = 0.0) -> bool:
        """Tell whether both fail, or have the same pairs but for order and rounding."""
        if self.failure or other.failure:
            return bool(self.failure and other.failure)
        return same(self.shapes, other.shapes, scale)
