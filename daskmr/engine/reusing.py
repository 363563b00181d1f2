"""What one job leaves with a ``Result`` on this machine, so that the next has less to do.

An iterative job reads the same ``Result`` in every round. If that is large and stored as rows, it
is stored again as columns when it is read for the second time. If it is a side of a hash join, it
keeps its buckets. Neither changes the pairs or their order, and both go when the ``Result`` does.
"""

from __future__ import annotations

import os
from collections.abc import Hashable, Mapping
from weakref import WeakKeyDictionary

from daskmr.core.classes import lazy_dataclass
from daskmr.core.records import Source
from daskmr.engine.runner import Outputs, StageOutput
from daskmr.io.objects import Blocks
from daskmr.memory.folders import Folder
from daskmr.plan import operators as ops
from daskmr.plan.sizing import Sizing
from daskmr.plan.stages import Stage
from daskmr.plan.steps import Join, Step
from daskmr.shuffle.segments import Output, Segment


class _Storing(Step):
    role = "store"


#: Its pairs become columns as those of any large job do, if they can.
TO_COLUMNS = Stage(0, (ops.Read(), ops.Write(after=_Storing())))


@lazy_dataclass
class Kept:
    """The other forms of one ``Result``."""

    #: How many jobs have been given it.
    uses: int = 0
    in_columns: Blocks | None = None
    #: Its latest shuffle as a side of a join, with the settings that it was made for.
    shuffled: tuple[Hashable, StageOutput] | None = None


_kept: WeakKeyDictionary[Blocks, Kept] = WeakKeyDictionary()


def kept_with(result: Blocks) -> Kept:
    """Return what is kept for as long as ``result`` lives."""
    kept = _kept.setdefault(result, Kept())
    if kept.in_columns and _is_gone(kept.in_columns.owner):
        kept.in_columns = None
    if kept.shuffled and _is_gone(kept.shuffled[1].folder):
        kept.shuffled = None
    return kept


def _is_gone(folder: object) -> bool:
    """Tell whether a folder was removed, as it is with the ``scratch=`` of the job that made it."""
    return isinstance(folder, Folder) and not os.path.isdir(folder.path)


def join_side(stage: Stage, sources: Mapping[int, Source], sizing: Sizing) -> Blocks | None:
    """Return the ``Result`` that ``stage`` hands to a join unchanged, if that is all it does."""
    reader, writer = stage.reader, stage.writer
    # The workers of a cluster, or of a Bag, may not see this machine's files.
    if not sizing.is_local:
        return None
    if type(reader) is not ops.Read or reader.limit is not None:
        return None
    # A semi or an anti join would drop the values first, but it never looks at those of a table.
    is_table = reader.source != ops.MAIN_SOURCE and isinstance(writer, ops.Write)
    if len(stage.operators) > 2 and not is_table:
        return None
    source, step = sources[reader.source], getattr(writer, "after", writer.step)
    if isinstance(source, Blocks) and source in _kept and isinstance(step, Join):
        return source
    return None


def as_table(result: Blocks) -> StageOutput:
    """Return the blocks of ``result`` as the output of a stage that would only copy them."""
    output = Output([Segment(0, 0, list(result.blocks))])
    return StageOutput(Outputs([output]), [], result.size(), None, 0)
