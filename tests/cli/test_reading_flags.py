"""The flags that choose a reader and its options, and the same sources in the other front ends."""

import sys
import zipfile
from pathlib import Path

import pytest

from daskmr import MapReduceTask, emit, process, read_json, union
from daskmr.cli import main
from daskmr.mrjob.job import MRJob


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sys.argv", ["daskmr"])
    monkeypatch.setattr("sys.path", list(sys.path))
    Path("unchanged.py").write_text("from daskmr import Job\njob = Job()")
    Path("a.json").write_text('[{"k": "x", "n": 1}]')
    Path("b.jsonl").write_text('{"k": "y"}')
    Path("c.txt").write_bytes(b"1\n\n\xff")
    with zipfile.ZipFile("d.zip", "w") as archive:
        archive.writestr("d.csv", "k:n\nz:2")


@pytest.mark.parametrize(
    ("flags", "lines"),
    [
        ("a.json", ['a.json\t[{"k": "x", "n": 1}]']),
        ("a.json --format json", ['a.json\t{"k":"x","n":1}']),
        ("a.json --key k --key n", ['["x",1]\t{"k":"x","n":1}']),
        ("a.json b.jsonl --key k", ['x\t{"k":"x","n":1}', 'y\t{"k":"y"}']),
        (r"c.txt --delimiter \n\n --errors replace", ["c.txt\t1", "c.txt\t\ufffd"]),
        ("c.txt --format files --encoding latin-1", ["c.txt\t1\\n\\n\xff"]),
        ("d.zip --delimiter : --key k", ['z\t{"k":"z","n":"2"}']),
    ],
)
def test_flags_reach_the_reader(flags, lines):
    main(["run", "unchanged.py", *flags.split(), "--workers", "1", "-o", "out.tsv"])
    assert Path("out.tsv").read_text("utf-8").splitlines() == lines


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("c.txt --key k", "--key does not apply to the format text"),
        ("c.txt d.zip", "several formats"),
    ],
)
def test_flags_that_do_not_fit_the_inputs_are_refused(flags, message, capfd):
    with pytest.raises(SystemExit):
        main(["run", "unchanged.py", *flags.split()])
    assert message in capfd.readouterr().err


def test_the_other_front_ends_get_the_keys():
    source, task = union(read_json("a.json", key="k"), {"y": {"n": 2}}), MapReduceTask(workers=1)
    task.map(lambda key, record: [(key, record["n"])])
    assert list(task(source)) == [("x", 1), ("y", 2)]
    pipeline = process(workers=1)
    pipeline.map(lambda key, record: emit(key, record["n"]))
    assert list(pipeline.run(source)) == [("x", 1), ("y", 2)]


def test_an_mrjob_reads_an_archive():
    class Lines(MRJob):
        def mapper(self, _, line):
            yield line, 1

    job = Lines(["d.zip", "-r", "inline", "--no-conf"])
    with job.make_runner() as runner:
        runner.run()
        assert sorted(job.parse_output(runner.cat_output())) == [("k:n", 1), ("z:2", 1)]
