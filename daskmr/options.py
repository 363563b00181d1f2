"""The options of one run."""

from __future__ import annotations

import os
from dataclasses import field
from numbers import Integral, Real
from typing import Any, TypedDict

from daskmr.core.classes import lazy_dataclass
from daskmr.core.records import Sink
from daskmr.errors import PlanError, shorten

#: How many records ``check`` takes from its sample, unless it is told otherwise.
SAMPLE = 1000


def whole_number(name: str, value: Any, least: int = 0, most: int | None = None) -> int:
    """Return ``value`` as an int, or refuse it as the argument ``name``."""
    is_whole = isinstance(value, Integral) and not isinstance(value, bool)
    if is_whole and least <= value and (most is None or value <= most):
        return int(value)
    limits = f"from {least}" if most is None else f"from {least} to {most:,}"
    raise PlanError(f"{name} must be a whole number {limits}, got {shorten(value)}")


def _count_or_share(allowed: object) -> int | float:
    if isinstance(allowed, Integral):
        if not isinstance(allowed, bool) and int(allowed) >= 0:
            return int(allowed)
    elif isinstance(allowed, Real) and 0 <= float(allowed) <= 1:
        return float(allowed)
    raise PlanError(
        "skip_errors must be a whole number from 0, or a share of the records from 0.0 to 1.0, "
        f"got {shorten(allowed)}"
    )


def count_or_share(text: str) -> int | float:
    """Return the ``skip_errors`` that a command line spells as ``10``, ``0.01`` or ``1%``."""
    try:
        if text.endswith("%"):
            return _count_or_share(float(f"{text[:-1]}e-2"))
        return _count_or_share(int(text) if text.isdigit() else float(text))
    except ValueError:
        raise PlanError(f"{text!r} is neither a count nor a share, such as 0.01 or 1%") from None


@lazy_dataclass
class FrontEndOptions:
    """What a front end asks of a run, chiefly about callbacks that change shared variables.

    All the jobs of one call of a front end have the same object.
    """

    #: Whether the script expects to see such changes afterwards.
    script_reads: bool = False
    #: Whether, in one process, each step must end before the next one starts.
    stepwise: bool = False
    #: Why the job must run in one process, once that is known.
    reason: str | None = None
    #: Whether the user need not be told that, or has been.
    is_told: bool = False
    #: Whether the user asked to see only errors.
    quiet: bool = False
    #: How many of the call's jobs have run. A checkpoint tells them apart by this.
    jobs_before: int = 0
    #: Its modules that tasks need, which new workers import while they wait for the first.
    modules: tuple[str, ...] = ()


class CallOptions(TypedDict, total=False):
    """The keyword arguments of ``Job.map``."""

    retries: int
    timeout: float | None
    concurrency: int | None


class RunOptions(TypedDict, total=False):
    """The keyword arguments of ``Job.run``, for functions that pass them on."""

    output: str | os.PathLike[str] | Sink | None
    client: Any
    workers: int | None
    partitions: int | None
    memory: int | str | None
    scratch: str | os.PathLike[str] | None
    checkpoint: str | os.PathLike[str] | None
    skip_errors: int | float
    rejects: str | os.PathLike[str] | Sink | None
    limit: int | None
    trace: Any
    progress: bool | None
    dashboard: bool
    compile: bool
    #: For front ends.
    front_end: FrontEndOptions
    #: For the command line: options for every mapper, in place of its own.
    every_map: CallOptions | None


@lazy_dataclass(frozen=True, kw_only=True)
class Options:
    """The checked options, with their defaults. ``Job.run`` says what each means."""

    output: str | os.PathLike[str] | Sink | None = None
    client: Any = None
    workers: int | None = None
    partitions: int | None = None
    memory: int | str | None = None
    scratch: str | os.PathLike[str] | None = None
    checkpoint: str | os.PathLike[str] | None = None
    #: A count, or if it is a float a share of the records.
    skip_errors: int | float = 0
    rejects: str | os.PathLike[str] | Sink | None = None
    limit: int | None = None
    trace: Any = False
    progress: bool | None = None
    dashboard: bool = False
    compile: bool = True
    #: Set if ``compile`` is off only because callbacks share variables, which loops do not mind.
    may_splice: bool = False
    front_end: FrontEndOptions = field(default_factory=FrontEndOptions)
    every_map: CallOptions | None = None

    def __post_init__(self) -> None:
        for name, least in ("workers", 1), ("partitions", 1), ("limit", 0):
            if (value := getattr(self, name)) is not None:
                object.__setattr__(self, name, whole_number(name, value, least))
        object.__setattr__(self, "skip_errors", _count_or_share(self.skip_errors))
        if self.rejects is not None and not (
            isinstance(self.rejects, str | os.PathLike | Sink) and self.rejects
        ):
            raise PlanError(f"rejects must be a path or a URL, got {shorten(self.rejects)}")
        for name in "scratch", "checkpoint":
            place = getattr(self, name)
            if place is not None and not (isinstance(place, str | os.PathLike) and place):
                raise PlanError(f"{name} must be a folder or a URL, got {shorten(place)}")
        if self.checkpoint is not None and self.traces:
            raise PlanError(
                "a trace shows every call, and checkpoint= skips those that are saved; give only "
                "one of them. A MapReduceTask traces unless it has verbose=False"
            )
        if self.client is not None and self.workers is not None:
            raise PlanError(
                "workers= counts local processes, and a cluster has its own; "
                "give either workers= or client="
            )

    @property
    def traces(self) -> bool:
        return self.trace is not False and self.trace is not None

    def scratch_place(self) -> str | None:
        """Return ``scratch`` as a URL or an absolute path."""
        if self.scratch is None:
            return None
        place = os.fspath(self.scratch).removeprefix("file://")
        if "://" in place:
            return place.rstrip("/")
        # Windows would put a drive before a folder that is named as a cluster's workers name it.
        return place if place.startswith("/") else os.path.abspath(os.path.expanduser(place))

    @classmethod
    def of(cls, given: RunOptions) -> Options:
        """Check the keyword arguments of a run."""
        for name in given.keys() - RunOptions.__annotations__.keys():
            hidden = "front_end", "every_map"
            known = ", ".join(name for name in RunOptions.__annotations__ if name not in hidden)
            raise PlanError(f"there is no option {name!r}; the options are {known}")
        return cls(**given)
