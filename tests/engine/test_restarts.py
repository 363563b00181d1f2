"""A job that starts again still has all its inputs."""

import os

import pytest

from daskmr import Job, agg


@pytest.mark.skipif(os.name == "nt", reason="Windows has no time of a status change")
def test_a_joined_dict_outlives_a_restart_for_a_touched_file(tmp_path, capsys):
    log = tmp_path / "log"
    # Only the ends of so large and old a file have a checksum at first.
    log.write_text("first\n" + ("x" * 9999 + "\n") * 500)
    os.utime(log, (10**9, 10**9))

    def mapper(_, line):
        if line == "first":
            before = log.stat()
            while log.stat().st_ctime_ns == before.st_ctime_ns:
                os.utime(log, ns=(before.st_atime_ns, before.st_mtime_ns))
        yield len(line), 1

    table = {n: bytes(100_000) + b"%d" % n for n in range(20)}  # It is too large to stay in memory.
    job = Job().map(mapper).fold(agg.sum).join(table)
    assert job.run(log, workers=1).to_dict() == {5: (1, table[5])}
    assert "log was touched" in capsys.readouterr().err
