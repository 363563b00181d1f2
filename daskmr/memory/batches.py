"""Batches of records that each take a small share of the budget, and their weights in bytes.

Numbers and short texts pass into a batch as they are, and are weighed by a sample. Anything else
is copied and weighed as it comes, so a batch ends in time however suddenly its records grow.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from sys import getsizeof
from typing import Any, TypeVar

from daskmr.core.records import Pair
from daskmr.memory.copying import SCALARS, Copier, footprint

T = TypeVar("T")

#: Text of fewer characters than this is not weighed by itself.
SHORT = 1024
#: A dict's cost for each key, beyond the key and the value, with room for it to grow.
ENTRY_BYTES = 100
POINTER_BYTES = 8
_PAIR_BYTES = POINTER_BYTES + getsizeof((None, None))
# Batches this short stay in the CPU's cache: word count is a sixth slower with 2,000.
# The length is prime, so that the samples drift through any pattern in the data.
BATCH_LENGTH = 499


class Weighed(list[T]):
    """A list of records whose weight is known."""

    weight = 0
    #: False if it is known that nothing in the records can change.
    changeable = True
    #: Whether a record could not be copied, and so may fail to travel as well.
    doubtful = False


def with_weight(items: Iterable[T], weight: int) -> Weighed[T]:
    """Return ``items`` as a list that is known to take about ``weight`` bytes."""
    batch = Weighed(items)
    batch.weight = weight
    return batch


def _sample(items: Sequence[T]) -> Sequence[T]:
    # An odd stride, so that items of two alternating kinds are both seen.
    return items[:: len(items) // 3 | 1]


def weigh(items: Sequence[Any]) -> int:
    """Estimate the bytes that a list of records takes in memory."""
    if type(items) is Weighed:
        return items.weight
    sample = _sample(items)
    return len(items) * (POINTER_BYTES + sum(map(footprint, sample)) // (len(sample) or 1))


def is_flat(items: Sequence[Any]) -> bool:
    """Tell whether a batch is known to hold only small records in which nothing can change."""
    return type(items) is Weighed and not items.changeable and items.weight < SHORT * len(items)


def part_of(items: list[T], start: int, length: int) -> Weighed[T]:
    """Return a slice of ``items``, with its share of their weight."""
    part = items[start : start + length]
    return with_weight(part, 1 + weigh(items) * len(part) // len(items))


def plain_weight(obj: Any) -> int:
    """Return the weight of a number or a short text, and 0 for what is weighed by its copy."""
    kind = type(obj)
    if kind is int and -5 <= obj <= 256:
        return 0
    return getsizeof(obj) if kind in SCALARS or (kind is str and len(obj) < SHORT) else 0


def batch_weight(budget: int) -> int:
    """Return the weight at which a batch ends."""
    return min(budget // 32, 2**21)


def copied_pairs(pairs: Iterable[Pair], copier: Copier, limit: int) -> list[Pair]:
    """Return ``pairs`` as each is when it comes, or fewer if ``copier`` passes ``limit`` bytes."""
    # This is the one loop that every pair passes, and local names make it a tenth faster.
    batch, kind, size, text, number, short = [], type, len, str, int, SHORT
    for pair in pairs:
        key, value = pair
        if size(key) < short if kind(key) is text else kind(key) in SCALARS:
            value_kind = kind(value)
            if value_kind is number or (
                size(value) < short if value_kind is text else value_kind in SCALARS
            ):
                batch.append(pair)
                continue
        else:
            key = copier.copy(key)
        batch.append((key, copier.copy(value)))
        if copier.weight > limit:
            break
    return batch


def _copied_items(items: Iterable[Any], copier: Copier, limit: int) -> list[Any]:
    batch = []
    for item in items:
        if (type(item) is str and len(item) < SHORT) or type(item) in SCALARS:
            batch.append(item)
        else:
            batch.append(copier.copy(item))
            if copier.weight > limit:
                break
    return batch


def batched(items: Iterable[Any], budget: int, are_pairs: bool = False) -> Iterator[list[Any]]:
    """Cut ``items`` into lists, none empty, that each take a small share of ``budget``.

    The lists hold each item as it was when it came, and no two items share what can change.
    They start short, and grow as long as the weight of the last one allows.
    """
    take = copied_pairs if are_pairs else _copied_items
    length, target = 8, batch_weight(budget)
    rest = iter(items)
    while batch := Weighed(take(islice(rest, length), copier := Copier(), target)):
        sample = _sample(batch)
        plain = sum(map(plain_weight, chain(*sample) if are_pairs else sample)) // len(sample)
        each = plain + (_PAIR_BYTES if are_pairs else POINTER_BYTES)
        batch.weight = copier.weight + each * len(batch)
        batch.changeable, batch.doubtful = copier.changeable, copier.failed
        length = max(1, min(BATCH_LENGTH, 8 * length, target * len(batch) // batch.weight))
        yield batch


def batched_pairs(pairs: Iterable[Pair], budget: int) -> Iterator[list[Pair]]:
    """Do what ``batched`` does, but faster, for items that are all pairs."""
    return batched(pairs, budget, are_pairs=True)
