"""Recognising whatever is passed as a source."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping

from daskmr.core.records import Source
from daskmr.errors import PlanError, shorten
from daskmr.io.sources.memory import Collection, Items

Input = Source | Items | Collection


def as_input(source: object) -> Input:
    """Return ``source`` as one of the three kinds of input that the engine takes."""
    if isinstance(source, Input):
        return source
    if isinstance(source, str | os.PathLike):
        from daskmr.io.formats.text import read_text

        return read_text(source)
    # By attribute, since asking pandas or Dask would mean importing them.
    is_frame = hasattr(type(source), "iloc") and hasattr(type(source), "columns")
    if hasattr(source, "__dask_graph__") and (is_frame or hasattr(source, "foldby")):
        return Collection(source, numbered=not is_frame)
    if is_frame:
        from daskmr.io.sources.frames import from_frame

        return from_frame(source)  # type: ignore[arg-type]
    if isinstance(source, Mapping):
        return Items(source.items(), numbered=False)
    if isinstance(source, Iterable) and not isinstance(source, bytes):
        return Items(source, numbered=True)
    hint = "; did you mean to call it?" if callable(source) else ""
    raise PlanError(
        "a source is a path, a reader such as read_csv(...), an iterable, a dict, a DataFrame, "
        f"a Bag or a Result; got {shorten(source)}{hint}"
    )
