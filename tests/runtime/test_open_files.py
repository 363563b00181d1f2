"""A task closes its input, however it ends."""

import psutil
import pytest

from daskmr import JobError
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
