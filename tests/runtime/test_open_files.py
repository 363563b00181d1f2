"""A task closes its input however it ends, and keeps few other files open."""

import asyncio

import psutil
import pytest

from daskmr import Job, JobError
from daskmr.mrjob.job import MRJob


def test_a_failed_task_leaves_no_file_open(tmp_path):
    class NoPairs(MRJob):
        def mapper(self, _, line):
            yield "ab"

    (tmp_path / "in.txt").write_text("a\nb\n")
    with pytest.raises(JobError) as caught:
        NoPairs([]).to_job().run(tmp_path / "in.txt", workers=1)
    # The error is still held, and with it the frames of the task.
    assert caught.value.place.endswith("in.txt:1")
    assert not [file for file in psutil.Process().open_files() if file.path.endswith("in.txt")]


def test_calls_that_wait_for_their_turn_keep_no_file_open():
    """Each of these spills its pairs, and macOS allows a process only 256 open files."""
    finished = []

    async def fetch(_, number):
        while number == 0 and len(finished) < 19:
            await asyncio.sleep(0.01)
        if number == 0:
            yield "open", sum("daskmr-spill" in one.path for one in psutil.Process().open_files())
        for letter in "ab":
            yield number, letter * 30_000
        finished.append(number)

    result = Job().map(fetch, concurrency=20).run(range(20), workers=1, memory="8MB")
    pairs = [(number, letter * 30_000) for number in range(20) for letter in "ab"]
    assert list(result) == [("open", 0), *pairs]
    assert sum(task.bytes_spilled for task in result.figures.tasks()) > 20 * 60_000
