"""The exceptions that daskmr raises."""

from __future__ import annotations

import os
import re
import reprlib
from collections.abc import Callable
from itertools import islice
from typing import Any

_SECRET = (
    r"(?i)(://[^/:@\s]*:)[^/\s]+(?=@)"
    r"|(https?://)[^/:@\s]+(?=@)"  # A token in the place of a user's name.
    r"|([?&][\w-]{,80}(?:sig|token|key|secret|credential|passw|pwd|jwt|auth(?!ors?=))"
    r"[\w-]{,80}=)[^&\s]+"
)
#: Of a longer text, only so much of each end is searched for the URL that a message would cut.
_URL_CHARACTERS = 4000


class _Short(reprlib.Repr):
    def repr_dict(self, x: dict[Any, Any], level: int) -> str:
        # In its own order, which for a record is that of the file's columns.
        shown = islice(x.items(), self.maxdict if level > 0 else 0)
        items = [f"{self.repr1(k, level - 1)}: {self.repr1(v, level - 1)}" for k, v in shown]
        return "{" + ", ".join(items + ["..."] * (len(x) > len(items))) + "}"

    def repr_str(self, x: Any, level: int) -> str:
        # Once it is cut in the middle, a URL's secret may no longer be known for one.
        if type(x) is str and len(x) > self.maxstring - 2:
            is_long = len(x) > 2 * _URL_CHARACTERS
            x = redact(x[:_URL_CHARACTERS] + x[-_URL_CHARACTERS:] if is_long else x)
        return super().repr_str(x, level)

    def repr_bytes(self, x: Any, level: int) -> str:
        return self.repr_str(x, level)  # This spells out only the ends.

    def repr_int(self, x: int, level: int) -> str:
        # Python refuses to spell an int of thousands of digits.
        bits = x.bit_length()
        return super().repr_int(x, level) if bits < 2000 else f"<an int of {bits:,} bits>"


_SHORT = _Short()
_SHORT.maxstring = _SHORT.maxother = 160
_SHORT.maxdict = _SHORT.maxlist = _SHORT.maxtuple = 10


def shorten(value: object) -> str:
    """Return a ``repr`` that is short enough for a message."""
    return as_written(_SHORT.repr(value))


def described(error: BaseException) -> str:
    """Return the type and the message of ``error``, or the type alone if it can give no message."""
    try:
        return f"{type(error).__name__}: {error}".removesuffix(": ")
    except Exception:
        return type(error).__name__


def redact(text: str) -> str:
    """Hide the password or the signature of a URL, which would reach keys, logs and reports."""
    return re.sub(_SECRET, r"\1\2\3***", text) if "://" in text else text


def as_written(spelt: str) -> str:
    """Undo a ``repr``'s escapes of the characters that are part of ordinary writing.

    They are the joiners and the marks of direction of Persian and of emoji, the full-width space
    of Japanese, and the tags of some flags.
    """
    if "\\" not in spelt:
        return spelt
    escape = r"\\\\|\\u(200[c-f]|3000)|\\U(000e00[2-7][0-9a-f])"
    return re.sub(escape, lambda it: chr(int(it[0][2:], 16)) if it.lastindex else it[0], spelt)


class DaskmrError(Exception):
    """The base of every error that daskmr raises."""


class PlanError(DaskmrError, ValueError):
    """The job or its options make no sense. Raised before any data is read."""


class OutputError(DaskmrError):
    """The output, or a spill file, cannot be written."""

    @classmethod
    def closed_stdout(cls) -> OutputError:
        """Return the error for a process that was started without a standard output."""
        return cls(f"standard output is closed; to discard it, send it to {os.devnull}")

    @classmethod
    def no_temporary_space(cls, folder: str, error: OSError) -> OutputError:
        """Return the error for a temporary folder that is full or cannot be written."""
        return cls(
            f"cannot write temporary data in {folder}: {error.strerror}. Free some space, or "
            "choose another folder with Dask's temporary-directory setting "
            "(the environment variable DASK_TEMPORARY_DIRECTORY) or, for the data between "
            "stages, with scratch="
        )


class ClusterError(DaskmrError):
    """The cluster cannot run the job."""


class CheckError(DaskmrError, AssertionError):
    """``check`` found that a job's answer depends on how the work is shared out, or on chance."""


class JobError(DaskmrError):
    """A job failed on its data. The user's own exception, if there is one, is ``__cause__``.

    Attributes:
        problem: what went wrong.
        step: the number of the step, from 1.
        role: what the function was called as, such as ``"map"`` or ``"combine"``.
        function: the name of the function.
        place: ``file:line``, or another description of where the record came from.
        arguments: what the function was called with: ``(key, value)`` or ``(key, values)``.
    """

    def __init__(
        self,
        problem: str,
        *,
        step: int | None = None,
        role: str | None = None,
        function: str | None = None,
        place: str | None = None,
        arguments: tuple[Any, Any] | None = None,
    ) -> None:
        super().__init__(problem)
        self.problem = problem
        self.step = step
        self.role = role
        self.function = function
        self.place = place
        self.arguments = arguments
        self.callback: Callable[[Any, Any], object] | None = None
        #: Whether a fold failed on accumulators, after the shuffle, rather than on values.
        self.merging = False
        #: Whether the function may have read ahead, so that the cause may lie before ``place``.
        self.read_ahead = False

    @property
    def key(self) -> Any:
        """The key of the failing record or group."""
        return self.arguments[0] if self.arguments else None

    @property
    def record(self) -> Any:
        """The failing value, or the values of the failing group."""
        return self.arguments[1] if self.arguments else None

    def replay(self) -> object:
        """Call the function on the failing record or group again, in this process.

        It raises the function's own exception, with frames that a debugger can enter. If the
        function does not fail this time, it returns what the function gave.
        """
        if self.callback is None or self.arguments is None:
            raise DaskmrError(
                "this failure was not in one call on one record or group that can be made again; "
                "run the job with workers=1, where a debugger can reach the failure itself"
            )
        return self.callback(*self.arguments)

    def __str__(self) -> str:
        if self.step is None:
            text = f"{self.place}: {self.problem}" if self.place else self.problem
        else:
            what = f"{self.role} {self.function!r}" if self.function else self.role
            at = "at or before" if self.read_ahead else "at"
            where = f" {at} {self.place}" if self.place else ""
            text = f"step {self.step} ({what}) failed{where}: {self.problem}"
        if self.arguments:
            label = "values" if self.role in ("combine", "reduce", "fold") else "record"
            text += f"\n  key: {shorten(self.key)}\n  {label}: {shorten(self.record)}"
        return text

    def __reduce__(self) -> tuple[Any, ...]:
        # The callback is for this process, and may be a lambda.
        return type(self), (self.problem,), {**vars(self), "callback": None}


class InputError(JobError):
    """The input cannot be read. ``place`` names the file, and the line where there is one."""


class MissingInputError(InputError, FileNotFoundError):
    """An input path does not exist, or a pattern matches nothing."""
