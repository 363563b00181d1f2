"""Python's operations, each made for a whole column.

- Values: ``strings``, ``splitting``, ``formatting``, ``numbers``, ``times`` and ``containers``.
- Notations: ``csv_lines``, ``json_records``, ``json_text``, ``urls``, ``time_parsing`` with
  ``time_formats``, and ``regexes`` with ``patterns``, ``matching`` and ``match_objects``.
- The records of Arrow's tables: ``tables``.
"""

from importlib import import_module
from importlib.util import find_spec
from typing import Any


def __getattr__(name: str) -> Any:
    """Import a module of kernels when one of the compiler's operations first uses it."""
    if name.startswith("_") or not find_spec(f"{__name__}.{name}"):
        raise AttributeError(name)
    return import_module(f"{__name__}.{name}")
