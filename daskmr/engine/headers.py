"""The header of a result that has no pairs, which only its job and its source can tell."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any

from daskmr.agg import Several
from daskmr.core.context import own_task
from daskmr.core.records import Source
from daskmr.engine.partitions import Partitions
from daskmr.errors import DaskmrError
from daskmr.plan.steps import Aggregate, Step

_FIRST_BYTES = 2**12


def expected_fields(steps: Sequence[Step], source: Source) -> tuple[str, ...]:
    """Return the fields that the job's values would have had, or none if a callback decides."""
    for step in reversed(steps):
        if isinstance(step, Aggregate) and isinstance(step.fold, Several):
            return _names(step.fold.named)
        if not step.keeps_values:
            return ()
    # As a task of no job, so that nothing is counted twice.
    with own_task(), suppress(DaskmrError):
        return tuple(dict.fromkeys(name for one in source.sources() for name in _fields_in(one)))
    return ()


def _fields_in(source: Source) -> tuple[str, ...]:
    """Return the fields of the first record or, if there is none, the source's header."""
    for _, value in _pairs_in(source):
        return _names(value) if type(value) is dict else ()
    return _names(source.header())


def _pairs_in(source: Source) -> Iterator[Any]:
    if isinstance(source, Partitions):  # It is on a cluster, and is fetched as it is read.
        yield from enumerate(source) if source.numbered else source
        return
    for batch in source.splits(1)[0].batches(_FIRST_BYTES):
        yield from batch.pairs(iter(batch.records()))


def _names(fields: Iterable[Any]) -> tuple[str, ...]:
    return tuple(fields) if all(isinstance(field, str) for field in fields) else ()
