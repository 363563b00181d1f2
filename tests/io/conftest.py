"""Drives sources and sinks through their contracts, as the engine does, in an empty folder."""

import pickle
from pathlib import Path

import cloudpickle
import pytest

from daskmr.core.context import TaskContext, running
from daskmr.core.metrics import TaskMetrics
from daskmr.core.records import BATCH_BYTES
from daskmr.io.formats import as_sink


class Files:
    """The steps that the engine takes with files, with no job in between."""

    def make(self, name, content=b""):
        path = Path(name)
        path.parent.mkdir(parents=True, exist_ok=True)
        # To empty a file before writing it makes some file systems wait for the disk.
        with open(path, "r+b" if path.exists() else "wb") as file:
            file.write(content.encode() if isinstance(content, str) else content)
            file.truncate()
        return name

    def batches(self, source, count=1, size=BATCH_BYTES):
        for split in pickle.loads(cloudpickle.dumps(source.splits(count))):
            yield from split.batches(size)

    def pairs(self, source, count=1, size=BATCH_BYTES):
        batches = self.batches(source, count, size)
        return [pair for batch in batches for pair in batch.pairs(iter(batch.records()))]

    def records(self, source, count=1, size=BATCH_BYTES):
        return [record for _, record in self.pairs(source, count, size)]

    def audit(self, source, count=1, size=BATCH_BYTES):
        """Return every record with its place, and the records that were set aside."""
        task = TaskContext(TaskMetrics(0), skip_errors=10**6)
        token = running.set(task)
        try:
            placed = [
                (batch.place(index), record)
                for batch in self.batches(source, count, size)
                for index, record in enumerate(batch.records())
            ]
        finally:
            running.reset(token)
        return placed, task.metrics.rejected

    def stage(self, output, *partitions, inputs=()):
        """Stage partitions, two pairs to a batch. Return the sink and the receipts."""
        sink = as_sink(output)
        sink.prepare(inputs)
        remote = pickle.loads(pickle.dumps(sink))
        try:
            return sink, [
                remote.write(number, (pairs[at : at + 2] for at in range(0, len(pairs), 2)))
                for number, pairs in enumerate(partitions)
            ]
        except BaseException:
            sink.abort()
            raise

    def write(self, output, *partitions, inputs=()):
        sink, receipts = self.stage(output, *partitions, inputs=inputs)
        try:
            sink.commit(receipts)
        except BaseException:
            sink.abort()
            raise

    def tree(self, folder="."):
        """Return the content of each file below ``folder``, and ``None`` for each folder."""
        return {
            path.relative_to(folder).as_posix(): path.read_bytes() if path.is_file() else None
            for path in sorted(Path(folder).rglob("*"))
        }


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Files()
