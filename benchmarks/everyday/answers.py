"""Read an everyday answer, whose keys and values may be nested and may hold floats anywhere."""

import json
import math
from collections.abc import Iterable
from typing import Any

WORDS = {"": None, "None": None, "True": True, "False": False, "nan": math.nan, "inf": math.inf}


def _cell(text: str) -> Any:
    """An MRJob writes all as JSON, and the others only collections, so `"7"` and `7` are alike."""
    if text in WORDS:
        return WORDS[text]
    try:
        value = json.loads(text)
    except ValueError:
        return text
    return _cell(value) if isinstance(value, str) else value


def _shape(value: Any, floats: list[float]) -> Any:
    """The value with its dicts in order and its floats moved to the list."""
    if isinstance(value, list):
        return [_shape(item, floats) for item in value]
    if isinstance(value, dict):
        return {name: _shape(value[name], floats) for name in sorted(value)}
    if isinstance(value, float) and math.isfinite(value):
        floats.append(value)
        return ...
    return value


def entries(lines: Iterable[bytes], ordered: bool) -> list[tuple[bytes, float]]:
    """For each pair, all that must match exactly, and then each of its value's floats."""
    pairs = []
    for line in lines:
        key, value = map(_cell, line.decode().split("\t", 1))
        floats: list[float] = []
        pairs.append((repr((key, _shape(value, floats))).encode(), floats))
    if not ordered:
        pairs.sort()
    return [(exact, number) for exact, floats in pairs for number in floats or [0]]
