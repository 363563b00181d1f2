"""How many tasks and buckets a stage gets, and which shuffle it uses."""

from __future__ import annotations

from daskmr.core.classes import lazy_dataclass
from daskmr.plan.operators import CallOnBatches, ReadColumns, Write, WriteShuffle
from daskmr.plan.stages import Stage
from daskmr.plan.steps import Reduce, Step, Top

MB = 2**20

#: Combined results up to this size are gathered in one place, by ``foldby``.
FOLDBY_BYTES = 8 * MB
#: The other source of a join goes whole to every task if it is no larger than this.
LOOKUP_BYTES = 8 * MB
#: Mappers are compiled for an input of this size, which repays importing numpy in each worker.
#: The lightest jobs lose a little at this size, but those with loops gain seconds.
COMPILE_BYTES = 2 * MB
#: What a partition of a Dask collection is taken to hold until it has been computed.
UNKNOWN_PARTITION_BYTES = 32 * MB
#: Each task of ``foldby``'s tree merges the partial results of this many others.
FOLDBY_BRANCH = 16
#: Tasks grow with the data, up to this size, while each slot has at least so many of them.
_LARGEST_TASK_BYTES, _TASKS_FOR_A_SLOT = 512 * MB, 16
#: About how many references to blocks one lane of a shuffle should carry.
_LANE_BLOCKS = 100_000
#: With no more than so many, the ten tasks of a second lane would be much of a job's time.
_FEW_BLOCKS = 64


def uses_foldby(step: Step, combined: bool, size: int) -> bool:
    """Tell whether the ``size`` bytes that ``step`` shuffles are few enough to gather."""
    return isinstance(step, Top) or (combined and size <= FOLDBY_BYTES)


def _rounded_up(count: int, multiple: int) -> int:
    return max(1, -(-count // multiple)) * multiple


@lazy_dataclass(frozen=True)
class Sizing:
    """The resources of a run, and the choices that follow from them."""

    #: How many tasks run at once.
    slots: int
    #: The bytes of memory for each of them.
    budget: int
    #: The ``partitions=`` option.
    partitions: int | None
    #: Whether blocks wait in files. If not, each task's input and output must fit in memory.
    on_disk: bool
    #: Whether workers may come and go, as on a cluster.
    is_elastic: bool = False
    #: Whether the output is a partitioned table, in each of whose folders a task leaves a file.
    writes_table: bool = False

    @property
    def is_local(self) -> bool:
        """Whether every task sees the driver's files."""
        return self.on_disk and not self.is_elastic

    @property
    def task_bytes(self) -> int:
        """The most data that a task should take in or give out, where blocks are in memory."""
        return min(32 * MB, max(MB, self.budget // 12))

    def wants_large_tasks(self, stage: Stage) -> bool:
        """Tell whether each task merges its own pairs, so that fewer leave less to merge."""
        # Columns are grouped or sorted, which saves work but no space.
        in_columns = isinstance(stage.reader, ReadColumns) and self.on_disk
        return stage.combines or (in_columns and isinstance(stage.writer, WriteShuffle))

    def reading_tasks(self, size: int, stage: Stage | None = None) -> int:
        """Return how many tasks of ``stage`` should read ``size`` bytes."""
        if self.partitions:
            return self.partitions
        if self.is_local and self.slots == 1:
            return 1
        each = 32 * MB if self.on_disk else self.task_bytes
        leaves_files = self.writes_table and (stage is None or isinstance(stage.writer, Write))
        # A program starts several times for each cut of a file.
        starts_programs = stage and isinstance(stage.operators[1], CallOnBatches) and self.on_disk
        if leaves_files or starts_programs or (stage and self.wants_large_tasks(stage)):
            each *= 4
        if self.on_disk:
            each = max(each, min(_LARGEST_TASK_BYTES, size // (_TASKS_FOR_A_SLOT * self.slots)))
        return _rounded_up(-(-size // each), self.slots)

    def receiving_tasks(self, step: Step, size: int) -> tuple[int, bool]:
        """Return how many tasks should receive ``size`` bytes, and whether that is binding."""
        if isinstance(step, Top):
            return 1, True
        wanted = (isinstance(step, Reduce) and step.partitions) or self.partitions
        if wanted:
            return wanted, True
        count = self.reading_tasks(size)
        # Tasks stream their input from files, so more of them would only make a larger graph.
        return min(count, 8 * self.slots) if self.on_disk else count, False

    def lanes(self, blocks: int) -> int:
        """Return how many partitions ``groupby`` needs, to move references to so many blocks."""
        least = min(2, self.slots) if blocks > _FEW_BLOCKS else 1
        return max(least, min(-(-blocks // _LANE_BLOCKS), 4 * self.slots))

    def merges(self, senders: int, largest: int) -> bool:
        """Tell whether to merge the combined outputs of ``senders``, of up to ``largest`` bytes."""
        is_one_process = self.is_local and self.slots == 1
        return senders >= FOLDBY_BRANCH and largest <= FOLDBY_BYTES and not is_one_process

    def filters(self, left: int, right: int) -> bool:
        """Tell whether a join's ``left`` bytes go to the tasks that read its ``right`` bytes."""
        return left <= LOOKUP_BYTES and 4 * left < right and self.fits_in_every_task(left)

    def bucket_bits(self, stage: Stage, size: int) -> int:
        """Return how many bits of the hash should choose a bucket, for ``size`` bytes of input."""
        step = stage.writer.step
        tasks = max(self.slots, self.receiving_tasks(step, size)[0])
        # A bucket that fits in the CPU's cache is grouped fastest, but dealing to many is slower.
        # That matters less to a task that sends each key once, or deals whole columns.
        large = self.wants_large_tasks(stage)
        most = 9 if large and not stage.combines and isinstance(step, Reduce) else 8
        sent = size // 8 if stage.combines else size  # Each frame has a fixed cost, however small.
        for_cache = min(most, (sent // (4 * MB)).bit_length())
        if size >> for_cache > self.budget // 16 and not stage.combines:
            for_cache = 6  # Receivers must cut their buckets again anyway, so few are quickest.
        for_balance = min(4 * tasks, max(2 * tasks, 256))
        return min(16, max(for_cache, (for_balance - 1).bit_length(), 5))

    def holds_any_group(self, size: int) -> bool:
        """Tell whether even a hot key is unlikely to spill, in a job that reads ``size`` bytes."""
        return size <= self.budget // 16

    def fits_in_every_task(self, size: int) -> bool:
        """Tell whether the other source of a join fits in the budget as a lookup table."""
        return size <= self.budget // 32
