"""A worker's traceback as plain data, and as a traceback again.

tblib does this too, but loses the columns, so that Python underlines the wrong part of each line.
"""

from __future__ import annotations

import ast
import traceback
from types import FunctionType, TracebackType
from typing import NamedTuple


class Frame(NamedTuple):
    """Where one call had got to."""

    file: str
    function: str
    first_line: int
    #: The position of the failing expression, as the attributes of a syntax node.
    span: dict[str, int]


def frames_of(calls: TracebackType | None) -> list[Frame]:
    """Return the frames of a traceback, outermost first."""
    frames = []
    for (frame, _), at in zip(traceback.walk_tb(calls), traceback.extract_tb(calls)):
        code, line = frame.f_code, at.lineno or 1
        span = {"lineno": line, "end_lineno": at.end_lineno or line}
        span |= {"col_offset": at.colno or 0, "end_col_offset": at.end_colno or 0}
        frames.append(Frame(code.co_filename, code.co_name, code.co_firstlineno, span))
    return frames


def as_traceback(frames: list[Frame]) -> TracebackType | None:
    """Return a traceback that prints as the one with ``frames`` did. It has no variables."""
    calls = None
    for frame in reversed(frames):
        tree = ast.parse("def stand_in(): raise LookupError")
        definition, *inside = ast.walk(tree.body[0])
        vars(definition).update(lineno=frame.first_line, end_lineno=frame.first_line)
        for node in inside:
            vars(node).update(frame.span)
        code = compile(tree, frame.file, "exec").co_consts[0]
        try:
            FunctionType(code.replace(co_name=frame.function, co_qualname=frame.function), {})()
        except LookupError as error:
            assert error.__traceback__ and error.__traceback__.tb_next
            error.__traceback__.tb_next.tb_next, calls = calls, error.__traceback__.tb_next
    return calls
