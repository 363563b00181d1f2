"""Columns of any type. They never change, so they may share their arrays.

``shapes``, ``text``, ``moments``, ``words``, ``instances`` and ``json_lines`` have the types. Text
lies in a ``buffer``, which is scanned for ``alphabets``. ``queries`` asks things of any column,
``stacking`` joins them, and ``converting`` makes them of Python's values. ``producing`` has
``Columns``, which is a batch of pairs. ``arrays`` adds some operations to NumPy's.
"""

from daskmr.columnar.columns.converting import (
    for_stream,
    from_values,
    repeated,
)
from daskmr.columnar.columns.instances import Instances
from daskmr.columnar.columns.json_lines import JsonLines
from daskmr.columnar.columns.moments import Moments
from daskmr.columnar.columns.queries import (
    changeables,
    compacted,
    equals,
    has_nan,
    is_none,
    is_uniform,
    nbytes,
    truth,
    variants,
)
from daskmr.columnar.columns.shapes import (
    Coded,
    Column,
    Composite,
    Dicts,
    Lists,
    Maps,
    Mixed,
    Nones,
    Nullable,
    Objects,
    Tuples,
    narrowed,
    sliced,
    type_of,
)
from daskmr.columnar.columns.stacking import as_lists, as_maps, interleaved, merged, stacked
from daskmr.columnar.columns.words import Words, as_text, as_words, holds, replaced

__all__ = [
    "Coded", "Column", "Composite", "Dicts", "Instances", "JsonLines", "Lists", "Maps", "Mixed",
    "Moments", "Nones", "Nullable", "Objects", "Tuples", "Words", "as_lists", "as_maps", "as_text",
    "as_words", "changeables", "compacted", "equals", "for_stream", "from_values", "has_nan",
    "holds", "interleaved", "is_none", "is_uniform", "merged", "narrowed", "nbytes",
    "repeated", "replaced", "sliced", "stacked", "truth", "type_of", "variants",
]  # fmt: skip
