"""What tasks hand to each other through Dask. It holds bytes and numbers, never user objects."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import Any

from daskmr.core.metrics import TaskMetrics
from daskmr.memory.blocks import Block, Stored, decode
from daskmr.serialize.state.rules import Findings


@dataclass(slots=True)
class Segment:
    """Blocks of one task that belong together: a hash bucket, a sorted run, or plain output."""

    #: The number of the task that made it.
    origin: int
    #: The number of the bucket, or of the run within its task.
    slot: int
    blocks: list[Block]
    #: 1 for the other source of a join.
    side: int = 0
    #: For a sorted run, the two bounds between which its items are wanted, pickled.
    marks: bytes = b""
    #: Its place among the parts of one segment that was too large to travel whole.
    part: int = 0
    #: Whether the task that made it had columns, which its blocks may then hold.
    has_columns: bool = False

    def moved(self, move: Callable[[Stored], Stored]) -> Segment:
        """Return a copy whose blocks are where ``move`` has put them."""
        return replace(self, blocks=[b._replace(data=move(b.data)) for b in self.blocks])

    @property
    def nbytes(self) -> int:
        return sum(block.nbytes for block in self.blocks)

    def __sizeof__(self) -> int:
        # Dask decides by this when to move task results to disk. By the true size it would fill
        # most of a worker with them, and leave no room for a task's budget or for transfers.
        return 4 * (self.nbytes + len(self.marks) + 200 * (1 + len(self.blocks)))


def blocks_of(segments: Iterable[Segment]) -> list[Block]:
    """Return the blocks of ``segments`` in input order."""
    ordered = sorted(segments, key=lambda segment: (segment.origin, segment.slot, segment.part))
    return [block for segment in ordered for block in segment.blocks]


@dataclass
class Summary:
    """What the driver learns of a finished task."""

    metrics: TaskMetrics
    #: The bytes in each of its segments, by slot.
    sizes: dict[int, int] = field(default_factory=dict)
    #: Evenly spaced ranks from its sorted runs, each with its task and the bytes it stands for.
    samples: list[tuple[Any, int, int]] = field(default_factory=list)
    receipt: Any = None
    #: False if the pairs went to the job's output and were too many to keep as well.
    kept: bool = True
    #: Whether any block of its plain output is in columns.
    has_columns: bool = False
    #: What it saw of the variables that its callbacks change, and any error that must wait.
    findings: Findings = field(default_factory=Findings)


@dataclass(slots=True)
class Output:
    """The result of one task."""

    segments: list[Segment]
    pickled_summary: bytes

    @property
    def summary(self) -> Summary:
        summary: Summary = decode(self.pickled_summary)
        return summary

    def __sizeof__(self) -> int:
        return len(self.pickled_summary) + sum(segment.__sizeof__() for segment in self.segments)


def pickled_summary(partition: list[Output]) -> bytes:
    """Return the summary in a partition of a stage's Bag."""
    return partition[0].pickled_summary
