"""Naming the record whose key a shuffle cannot group, with no work for each record."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from daskmr.core.equality import BadKey, groupable
from daskmr.core.records import Pair
from daskmr.errors import JobError
from daskmr.plan.steps import Step
from daskmr.runtime.calls import Locate, failure
from daskmr.shuffle.hashing import stable_hash


@contextmanager
def locating_bad_keys(
    step: Step, batches: Iterable[list[Pair]], locate: Locate
) -> Iterator[Iterator[list[Pair]]]:
    """Hand on ``batches``, and add a place to the error if the block meets a bad key in them.

    A shuffle takes a whole batch, so only the record of its last pair is still known. Usually all
    keys are of one kind, and then the last is bad too. If not, the error says "at or before".
    """
    latest: list[Pair] = []

    def watched() -> Iterator[list[Pair]]:
        nonlocal latest
        for latest in batches:  # noqa: UP028
            yield latest

    try:
        yield watched()
    except BadKey as error:
        last_error = _error_of(latest[-1][0]) if isinstance(latest, list) and latest else None
        located = failure(step, last_error or error, place=locate())
        assert isinstance(located, JobError)
        located.read_ahead = last_error is None
        raise located from None


def _error_of(key: object) -> BadKey | None:
    try:
        stable_hash(groupable(key))
    except BadKey as error:
        return error
    return None
