"""Saving a task's work in a checkpoint, and taking it from there in place of doing it again.

A task that has finished writes up to three files, which are named after the part that it covered:
its blocks, its bad records, and last the file that describes those. A task that is given just that
part looks there first. It copies the blocks to where it would have written them, and writes its
pairs to the job's output if it has one. So the rest of the engine cannot tell it from a task that
ran, and workers check the files side by side. If a file is damaged, the task simply runs.

Pickled records name the user's classes and markers by random tokens, which differ from one process
to the next. Tokens of a kind have one length, so the copy is patched in place.

A task that is due to stop first waits for the records that it has begun, which are up to three
times its ``concurrency=``.
"""

from __future__ import annotations

import hashlib
import mmap
import os
import pickle
import re
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import field, replace
from functools import partial
from typing import Any, NamedTuple, cast

from daskmr.core.classes import lazy_dataclass
from daskmr.core.context import TaskContext, own_task
from daskmr.core.metrics import TaskMetrics
from daskmr.core.parts import Part
from daskmr.core.records import Sink
from daskmr.io.files.sealed import Damaged, SealedFolder
from daskmr.memory.blocks import Block, BlockFile, Store, Stored, decode, fetch, inlined, load
from daskmr.memory.budget import INLINE_BYTES, TaskMemory
from daskmr.plan.stages import Stage
from daskmr.runtime.spec import TaskSpec
from daskmr.runtime.writing import KEPT_BYTES
from daskmr.serialize import dump_data
from daskmr.serialize.look_ups import LookUps, Scope
from daskmr.serialize.state.copies import Copy
from daskmr.serialize.state.rules import Use
from daskmr.shuffle.segments import Output, Segment, Summary, blocks_of

TASK, PAIRS, REJECTS = ".task", ".pairs", ".rejects"

#: The tokens of each class and marker, by a name that is the same in every process.
Tokens = Mapping[str, tuple[bytes, ...]]
#: Runs the task with the given spec.
RunTask = Callable[[TaskSpec], list[Output]]


class Heading(NamedTuple):
    """What the driver needs of a saved task, to tell whether this run may use it."""

    part: Part
    tokens: Tokens
    #: How it used the variables that it changed, and whether it wrote to the environment.
    uses: dict[str, Use]
    changed_environment: bool
    #: The position of NumPy's generator in the script, if the task drew from that.
    numpy_seed: int | None
    #: The ``Saving.leniency`` of its run, if it set any record aside.
    leniency: str | None
    #: How many records it set aside, and how many it took in.
    skipped: int
    records: int
    #: The paths that the job names, and that it was seen to write to.
    outputs: frozenset[str]


class _Outdated(Exception):
    """A look-up of a saved task has changed. The message names it."""


class _Saved(NamedTuple):
    """Some segments, and the seal of the file that has their blocks, if they need one."""

    segments: list[Segment]
    seal: tuple[int, int] | None


def name_of(part: Part) -> str:
    """Return the name of the files of the task that covers ``part``."""
    return f"{part.partition}-{hashlib.sha256(repr(part).encode()).hexdigest()[:24]}"


def translation(then: Tokens, now: Tokens) -> dict[bytes, bytes] | None:
    """Return the present token for each earlier one that differs, or None if they do not fit."""
    pairs = {pair for name in then.keys() & now.keys() for pair in zip(then[name], now[name])}
    if len(dict(pairs)) < len(pairs) or any(len(old) != len(new) for old, new in pairs):
        return None
    return {old: new for old, new in pairs if old != new}


@lazy_dataclass(frozen=True)
class Saving:
    """Where and how the tasks of one stage are saved."""

    folder: SealedFolder
    tokens: Tokens
    #: Stands for the options that decide which records are set aside, and where they go.
    leniency: str
    scope: Scope
    #: In the script's own process, tells whether its variables are as they were at the start.
    is_unchanged: Callable[[], bool] | None = None

    def run(self, run: RunTask, code: Stage | Stored, spec: TaskSpec, spill: str | None) -> Output:
        """Return the output of a task: the saved one, or else a new one, which is then saved."""
        if not self._may_go_on():
            return run(spec)[0]
        with ExitStack() as cleanup:
            parent = spill or spec.shared_folder
            private = cleanup.enter_context(tempfile.TemporaryDirectory(dir=parent))

            def new_store(inline: int = 0) -> Store:
                return cleanup.enter_context(closing(Store(lambda: private, inline)))

            changed = ""
            if spec.part and spec.part.is_exact:
                try:
                    with suppress(Damaged):
                        return self._restore(code, spec, new_store, private)
                except _Outdated as outdated:
                    changed = str(outdated)
            sink, rejects = (
                _Copying(to, new_store(INLINE_BYTES)) for to in (spec.sink, spec.rejects)
            )
            copying = {"sink": spec.sink and sink, "rejects": spec.rejects and rejects}
            with (look_ups := LookUps.of(self.scope)).watching():
                [output] = run(replace(spec, look_ups=look_ups, **cast(Any, copying)))
            return self._save(output, spec, sink, rejects, changed)

    def _may_go_on(self) -> bool:
        return self.is_unchanged is None or self.is_unchanged()

    def _save(
        self, output: Output, spec: TaskSpec, sink: _Copying, rejects: _Copying, changed: str
    ) -> Output:
        summary, segments, file = output.summary, output.segments, output.file
        findings, name = summary.findings, name_of(summary.part)
        if summary.failure or findings.failure or not self._may_go_on():
            return output
        if spec.sink:
            segments, file = [replace(segments[0], blocks=sink.blocks)], sink.store.file
        pairs = self._kept(name + PAIRS, segments, file)
        bad = self._kept(name + REJECTS, [Segment(0, 0, rejects.blocks)], rejects.store.file)
        drew = spec.rules and "numpy.random" in findings.drew
        stamps, outputs = LookUps.of(self.scope).so_far()
        heading = Heading(
            summary.part,
            self.tokens,
            {variable: finding.guess.use for variable, finding in findings.variables.items()},
            any(how == "write" for _, how, *_ in findings.environment),
            spec.rules.seeds["numpy.random"] if spec.rules and drew else None,
            self.leniency if summary.metrics.skipped else None,
            summary.metrics.skipped,
            summary.metrics.records_in,
            outputs,
        )
        summary.saved_as = os.urandom(12).hex()
        lasting = replace(summary, receipt=None, metrics=replace(summary.metrics, rejects=[]))
        body = pickle.dumps((pairs, bad, dump_data(lasting)), 5)
        self.folder.write(name + TASK, pickle.dumps(heading, 5), pickle.dumps(stamps, 5), body)
        summary.changed_look_up = changed
        return replace(output, pickled_summary=dump_data(summary))

    def _kept(self, name: str, segments: list[Segment], file: BlockFile | None) -> _Saved:
        def move(data: Stored) -> Stored:
            is_in_file = not isinstance(data, bytes) and data[0] == file
            return (BlockFile(""), *data[1:]) if is_in_file else fetch(data)  # type: ignore[return-value]

        seal = self.folder.take(name, file.path) if file else None
        return _Saved([segment.moved(move) for segment in segments], seal)

    def _restore(
        self, code: Stage | Stored, spec: TaskSpec, new_store: Callable[[], Store], private: str
    ) -> Output:
        assert spec.part
        name, started = name_of(spec.part), time.time()
        first, stamps, body = self.folder.read(name + TASK, 3)
        if changed := LookUps.of(self.scope).first_change(pickle.loads(stamps)):
            raise _Outdated(changed)
        changes = translation(pickle.loads(first).tokens, self.tokens)
        if changes is None:
            raise Damaged
        _patch(patched := bytearray(body), changes)
        pairs, bad, pickled_summary = pickle.loads(patched)
        rejected = blocks_of(self._copied(name + REJECTS, bad, new_store(), changes))
        shared = None if spec.sink else spec.shared_folder
        with closing(Store(lambda: shared, 0, spec.holder) if shared else new_store()) as store:
            segments = self._copied(name + PAIRS, pairs, store, changes)
            output = Output.of(segments, store, spec.partitions) if shared else Output([])
        with _with_the_jobs_classes(code, spec):
            summary: Summary = decode(pickled_summary)
            metrics, blocks = summary.metrics, blocks_of(segments)
            summary.kept = not spec.sink or sum(block.nbytes for block in blocks) <= KEPT_BYTES
            with own_task(task := TaskContext(TaskMetrics(metrics.partition))):
                memory = TaskMemory(task, spec.budget, private, None)
                if spec.sink:
                    summary.receipt = spec.sink.write(
                        spec.part.partition, map(_load, blocks), memory
                    )
                if spec.rejects and rejected:
                    metrics.rejects = spec.rejects.write(spec.part.partition, map(_load, rejected))
            if not shared:
                kept = list(map(inlined, blocks)) if summary.kept else []
                output = Output(segments := [replace(segments[0], blocks=kept)])
                summary.note(segments)
            metrics.tallies |= task.metrics.tallies
            metrics.resumed, metrics.started, metrics.finished = True, started, time.time()
            return replace(output, pickled_summary=dump_data(summary))

    def _copied(
        self, name: str, saved: _Saved, store: Store, changes: dict[bytes, bytes]
    ) -> list[Segment]:
        """Copy a file to ``store``, and return its segments as they lie there."""
        if saved.seal is None:
            return saved.segments
        try:
            for data in self.folder.give(name, saved.seal):
                store.keep(data)
        except Damaged:
            store.discard()
            raise
        file = store.file
        assert file is not None
        if changes:
            with open(file.path, "r+b") as opened, mmap.mmap(opened.fileno(), 0) as mapped:
                _patch(mapped, changes)

        def move(data: Stored) -> Stored:
            return data if isinstance(data, bytes) else (file, *data[1:])

        return [segment.moved(move) for segment in saved.segments]


def _patch(data: bytearray | mmap.mmap, changes: dict[bytes, bytes]) -> None:
    # All are found before any is replaced, since one class may now have the token of another.
    found = [
        (at.span(), changes[old]) for old in changes for at in re.finditer(re.escape(old), data)
    ]
    for (start, stop), new in found:
        data[start:stop] = new


@contextmanager
def _with_the_jobs_classes(code: Stage | Stored, spec: TaskSpec) -> Iterator[None]:
    """Have the stage's code loaded, so that records are not given the classes of another job."""
    if isinstance(code, Stage) or spec.rules is None:
        yield
        return
    copy = Copy.take(partial(fetch, code), spec.rules, spec.stage)
    try:
        yield
    finally:
        copy.leave(succeeded=True)


def _load(block: Block) -> Any:
    if not block.in_columns:
        return load(block)
    from daskmr.columnar.shuffling.storing import load_columns

    return load_columns(block)


@lazy_dataclass
class _Copying:
    """Takes the place of a task's sink, and keeps in ``store`` all that is written to that."""

    sink: Sink | None
    store: Store
    blocks: list[Block] = field(default_factory=list)

    def write(self, partition: int, batches: Iterable[Any], *memory: Any) -> Any:
        assert self.sink
        return self.sink.write(partition, map(self._keep, batches), *memory)

    def _keep(self, batch: Sequence[Any]) -> Any:
        if isinstance(batch, list):
            self.blocks.append(self.store.put(batch))
        else:
            from daskmr.columnar.shuffling.storing import put_columns, row_weights

            columns: Any = batch
            self.blocks.append(put_columns(self.store, columns, int(row_weights(columns).sum())))
        return batch
