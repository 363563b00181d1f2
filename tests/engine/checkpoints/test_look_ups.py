"""Saved work is not used once a file that a callback read has changed."""

import functools
import os
import sqlite3
from contextlib import closing
from pathlib import Path

import pyarrow as pa
import pytest

from daskmr import Job, per_worker
from daskmr.mrjob.job import MRJob


def plain(folder):
    return lambda: Path(os.fsdecode(folder), "table").read_text()


def cached(folder):
    return functools.cache(plain(folder))


def loaded(folder):
    return per_worker(plain(folder))


def line(what):
    return f"stage 1 and any later ones run again, because {what} has changed"


@pytest.fixture
def data(tmp_path):
    (folder := tmp_path / "data").mkdir()
    (folder / "table").write_text("old")
    return folder


@pytest.fixture
def run(witness, work):
    def run(look_up, **options):
        def mapper(index, _):
            witness.call("map", index, stops=True)
            yield index, look_up()

        result = Job().map(mapper).run(range(2), checkpoint=work, **options or {"workers": 1})
        return {value for _, value in result}, witness.calls().get("map", 0)

    return run


@pytest.mark.parametrize(("way", "workers"), [(plain, 1), (cached, 1), (loaded, 1), (loaded, 2)])
def test_a_file_that_a_task_or_an_earlier_one_has_read(way, workers, data, run, said):
    look_up = way(os.fsencode(data))  # So no string names it.
    assert run(look_up, workers=workers) == ({"old"}, 2)
    (data / "table").write_text("old")
    assert run(look_up, workers=workers) == ({"old"}, 0)
    (data / "table").write_text("new")
    assert run(look_up, workers=workers) == ({"new"}, 2)
    assert said() == [line(f"the file {data}/table")]
    assert run(look_up, workers=workers) == ({"new"}, 0)


@pytest.mark.parametrize("name", ["data/table", "data"])
def test_what_a_string_names_may_be_opened_in_c(name, data, run, monkeypatch):
    def look_up():
        with pa.OSFile(name + "/table"[: 10 - len(name)]) as file:
            return file.read()

    monkeypatch.chdir(data.parent)
    assert [run(look_up), run(look_up)] == [({b"old"}, 2), ({b"old"}, 0)]
    (data / "table").write_text("newer")
    assert run(look_up) == ({b"newer"}, 2)


def test_a_listing_and_a_file_that_was_missing(data, run):
    hidden = os.fsencode(data)

    def listed():
        return len(os.listdir(hidden))

    def tried():
        try:
            return Path(os.fsdecode(hidden), "more").read_text()
        except FileNotFoundError:
            return 1

    for look_up, new in (listed, 2), (tried, "here"):
        assert [run(look_up), run(look_up)] == [({1}, 2), ({1}, 0)]
        (data / "more").write_text("here")
        assert run(look_up) == ({new}, 2)
        (data / "more").unlink()


def test_a_database_counts_unless_the_job_writes_to_it(data, run):
    def ask(statement):
        with closing(sqlite3.connect(data / "db")) as connection, connection:
            return connection.execute(statement).fetchone()

    ask("create table t (n)")
    count = functools.partial(ask, "select count(*) from t")
    insert = functools.partial(ask, "insert into t values (zeroblob(9999))")
    assert [run(count), run(count)] == [({(0,)}, 2), ({(0,)}, 0)]
    insert()
    assert run(count) == ({(1,)}, 2)
    assert [run(insert), run(insert)] == [({None}, 2), ({None}, 0)]


@pytest.mark.parametrize("mode", ["a", "a+"])
def test_what_the_job_writes_does_not_count(mode, data, run):
    log, scratch = str(data / "table"), data / "scratch"

    def look_up():
        with open(log, mode) as file:
            file.write("called")
        scratch.write_bytes(os.urandom(8))
        return len(scratch.read_bytes())

    assert [run(look_up), run(look_up)] == [({8}, 2), ({8}, 0)]


def test_many_files_are_stamped_by_their_folder(data, run, said, monkeypatch):
    monkeypatch.setattr("daskmr.runtime.look_ups.MANY", 5)
    paths = [os.fsencode(data / str(number)) for number in range(20)]
    for path in paths:
        Path(os.fsdecode(path)).write_text("a")

    def look_up():
        return sum(len(Path(os.fsdecode(path)).read_text()) for path in paths)

    assert [run(look_up), run(look_up)] == [({20}, 2), ({20}, 0)]
    (data / "19").write_text("ab")
    assert run(look_up) == ({21}, 2)
    assert said() == [line(f"the folder {data}")]


class Labels(MRJob):
    def reducer_init(self):
        self.label = Path(os.environ["LABELS"][1:]).read_text()

    def reducer(self, _, lines):
        yield self.label, len(list(lines))


def test_the_init_of_an_mrjob(data, work, monkeypatch):
    monkeypatch.setenv("LABELS", f"={data}/table")
    (data / "input").write_text("a\n")
    for label in "old", "new":
        (data / "table").write_text(label)
        job = Labels([str(data / "input"), "--checkpoint", str(work), "-r", "inline"])
        with job.make_runner() as runner:
            runner.run()
            assert list(job.parse_output(runner.cat_output())) == [(label, 1)]
