"""What tasks hand to each other through Dask. It holds bytes and numbers, never user objects."""

from __future__ import annotations

import pickle
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from operator import attrgetter
from typing import Any

from daskmr.core.classes import lazy_dataclass
from daskmr.core.metrics import TaskMetrics
from daskmr.core.parts import Part, Rest
from daskmr.memory.blocks import Block, BlockFile, Store, Stored, decode, fetch
from daskmr.serialize import RemoteError
from daskmr.serialize.state.rules import Findings

#: The outputs of a stage's tasks list about this many blocks in all. Past that, each task's index
#: goes in its file, so the driver and the scheduler see nothing of it.
_LISTED_BLOCKS = 20_000
#: A longer index is pickled. Dask moves an output several times, and is slow with each object.
_FEW_SEGMENTS = 16

_length, _nbytes = attrgetter("length"), attrgetter("nbytes")


@dataclass(slots=True)
class Segment:
    """Blocks of one task that belong together: a hash bucket, a sorted run, or plain output."""

    #: The origin of the task that made it, which puts it in input order.
    origin: int
    #: The number of the bucket, or of the run within its task.
    slot: int
    blocks: list[Block]
    #: 1 for the other source of a join.
    side: int = 0
    #: For a sorted run, the two bounds between which its items are wanted, pickled.
    marks: bytes = b""
    #: For a bucket that several tasks of a join share: the start and the end of this task's part.
    share: tuple[int, int] | None = None
    #: Whether the task that made it had columns, which its blocks may then hold.
    has_columns: bool = False

    def __reduce__(self) -> tuple[Any, ...]:
        # A stage may have millions, and the usual way with slots takes several times as long.
        rest = self.side, self.marks, self.share, self.has_columns
        return Segment, (self.origin, self.slot, self.blocks, *rest)

    def moved(self, move: Callable[[Stored], Stored]) -> Segment:
        """Return a copy whose blocks are where ``move`` has put them."""
        return replace(self, blocks=[b._replace(data=move(b.data)) for b in self.blocks])

    @property
    def nbytes(self) -> int:
        return sum(map(_nbytes, self.blocks))

    def __sizeof__(self) -> int:
        # Dask decides by this when to move results to disk. Blocks that hold their own bytes, as
        # those of `to_bag` do, would by their true size leave a task no room for its budget.
        held = sum(block.nbytes for block in self.blocks if isinstance(block.data, bytes))
        return 4 * held + len(self.marks) + 200 * (1 + len(self.blocks))


def are_unlisted(blocks: int, tasks: int) -> bool:
    """Tell whether a task with so many ``blocks``, one of so many ``tasks``, stores its index."""
    return blocks * tasks > _LISTED_BLOCKS


def blocks_of(segments: Iterable[Segment]) -> list[Block]:
    """Return the blocks of ``segments`` in input order."""
    ordered = sorted(segments, key=lambda segment: (segment.origin, segment.slot))
    return [block for segment in ordered for block in segment.blocks]


@lazy_dataclass
class Summary:
    """What the driver learns of a finished task."""

    metrics: TaskMetrics
    #: The input that it covered, and if it stopped early, what it knows of the rest.
    part: Part = field(default_factory=lambda: Part.whole(0))
    rest: Rest | None = None
    #: Its error, if an earlier part of its partition may yet fail first.
    failure: RemoteError | None = None
    #: The bytes and the pairs in each of its segments, by slot.
    sizes: Counter[int] = field(default_factory=Counter)
    lengths: Counter[int] = field(default_factory=Counter)
    #: The bytes and the number of all its blocks.
    nbytes: int = 0
    blocks: int = 0
    #: Evenly spaced ranks from its sorted runs, each with its task and the bytes it stands for.
    samples: list[tuple[Any, int, int]] = field(default_factory=list)
    receipt: Any = None
    #: A random name for this attempt's work, if that is in a checkpoint.
    saved_as: str = ""
    #: The file or folder whose change kept its saved work from being used.
    changed_look_up: str = ""
    #: False if the pairs went to the job's output and were too many to keep as well.
    kept: bool = True
    #: Whether any block of its plain output is in columns.
    has_columns: bool = False
    #: What it saw of the variables that its callbacks change, and any error that must wait.
    findings: Findings = field(default_factory=Findings)

    def note(self, segments: list[Segment]) -> None:
        """Measure the task's output."""
        self.sizes = Counter({segment.slot: segment.nbytes for segment in segments})
        self.lengths = Counter({each.slot: sum(map(_length, each.blocks)) for each in segments})
        self.nbytes = self.sizes.total()
        self.blocks = sum(len(segment.blocks) for segment in segments)

    def take_sizes(self, other: Summary) -> None:
        """Add the sizes of ``other`` to its own, since routing needs only a stage's totals."""
        self.sizes.update(other.sizes)
        self.lengths.update(other.lengths)
        other.sizes, other.lengths = Counter(), Counter()


@dataclass(slots=True)
class Output:
    """The result of one task."""

    #: Its segments or, if they are many, that list as it is stored.
    index: list[Segment] | Stored
    pickled_summary: bytes = b""
    #: The file that has its blocks, unless they all hold their own bytes.
    file: BlockFile | None = None
    #: What the task learned of its input files. If it runs again, it must find the same.
    findings: dict[str, int] = field(default_factory=dict)

    @classmethod
    def of(cls, segments: list[Segment], store: Store, tasks: int) -> Output:
        """Return the output of one of so many ``tasks``, whose blocks are in ``store``."""
        index: list[Segment] | Stored = segments
        if store.has_folder and are_unlisted(sum(len(each.blocks) for each in segments), tasks):
            index = store.keep(pickle.dumps(segments, 5))
        elif store.has_folder and len(segments) > _FEW_SEGMENTS:
            index = pickle.dumps(segments, 5)
        return cls(index, file=store.file)

    @property
    def segments(self) -> list[Segment]:
        return self.index if isinstance(self.index, list) else decode(fetch(self.index))

    @property
    def summary(self) -> Summary:
        summary: Summary = decode(self.pickled_summary)
        return summary

    def __sizeof__(self) -> int:
        if isinstance(self.index, bytes):
            return len(self.pickled_summary) + len(self.index)
        listed = self.index if isinstance(self.index, list) else ()
        return len(self.pickled_summary) + sum(segment.__sizeof__() for segment in listed)


def pickled_summary(partition: list[Output]) -> bytes:
    """Return the summary in a partition of a stage's Bag."""
    return partition[0].pickled_summary
