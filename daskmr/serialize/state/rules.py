"""What the driver tells each task about shared state, and what the task reports back."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import field
from enum import IntEnum
from typing import NamedTuple

from daskmr.core.classes import lazy_dataclass
from daskmr.serialize import RemoteError


class Use(IntEnum):
    """The harmless ways to use a variable that changes, in the order in which they are tried."""

    #: A dict of results, each of which is looked up, computed if it is missing, and stored.
    MEMO = 1
    #: A value that is loaded on first use, or the working state of a library's object.
    CACHE = 2
    #: Something that is added to and never read.
    COLLECTOR = 3


class Guess(NamedTuple):
    """How a variable that has been seen to change is taken to be used."""

    use: Use
    #: Says who changes it, in words that follow "because".
    reason: str


@lazy_dataclass(frozen=True)
class Rules:
    """How the tasks of one stage treat the variables of their callbacks."""

    #: Identifies the run, for which a worker keeps cached results.
    run: str = field(default_factory=lambda: os.urandom(16).hex())
    #: Whether the script expects to see the changes afterwards, as the front ends promise.
    script_reads: bool = False
    #: What earlier tasks have found, by the variable's name.
    guesses: Mapping[str, Guess] = field(default_factory=dict)
    #: A fingerprint of each of the script's module-level random generators, by module.
    seeds: Mapping[str, int] = field(default_factory=dict)
    #: Whether a driver reads the findings. The tasks of a lazy Bag have none.
    has_driver: bool = False
    #: Without a driver: the names that the job's code uses in more than one place.
    repeated_names: frozenset[str] = frozenset()


@lazy_dataclass
class Finding:
    """How one task used one variable."""

    guess: Guess
    #: Whether the task's copy is a cache that has been filled.
    is_filled: bool = False
    #: Whether two different records were seen to fill it alike, with more than a scalar.
    is_proven: bool = False
    #: Fingerprints of cached values by their keys, on which all tasks must agree.
    entries: dict[int, int] = field(default_factory=dict)


@lazy_dataclass
class Findings:
    """What one task observed."""

    variables: dict[str, Finding] = field(default_factory=dict)
    #: Whether it was its stage's only task, and so changed them with no guards.
    was_alone: bool = False
    #: The module-level generators that it drew from, with ``""`` for any captured one.
    drew: set[str] = field(default_factory=set)
    #: The pickled states in which it left those, for the next part of its partition.
    random_states: bytes = b""
    #: What its callbacks did with ``os.environ``.
    environment: set[tuple[str, ...]] = field(default_factory=set)
    #: Its error, if that must wait until the tasks before it are known to have changed nothing.
    failure: RemoteError | None = None


class WrongGuess(BaseException):
    """The task must start again with a new guess. No handler in a callback may catch this."""
