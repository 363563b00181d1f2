"""Saved work is not used once a file that a callback read has changed."""

import functools
import logging
import os
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pyarrow as pa
import pytest
import yaml

from daskmr import Job, per_worker, read_csv
from daskmr.mrjob.job import MRJob
from daskmr.serialize.look_ups import paths_among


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


@pytest.mark.parametrize("most", [1, 2, 1000])
@pytest.mark.parametrize(
    ("ask", "name", "old", "new"),
    [
        (os.path.exists, "more", False, True),
        (lambda path: Path(path).is_file(), "more", False, True),
        (lambda path: os.access(path, os.R_OK), "more", False, True),
        (os.path.getsize, "table", 3, 5),
    ],
)
def test_a_file_that_was_only_asked_about(ask, name, old, new, most, data, run, monkeypatch):
    monkeypatch.setattr("daskmr.serialize.look_ups.MANY", most)
    hidden, stat = os.fsencode(data), os.stat

    def look_up():
        folder = os.fsdecode(hidden)
        os.path.exists(f"{folder}/a"), os.path.exists(f"{folder}/b")
        return ask(f"{folder}/{name}")

    assert [run(look_up), run(look_up)] == [({old}, 2), ({old}, 0)]
    (data / name).write_text("newer")
    assert run(look_up) == ({new}, 2) and os.stat is stat


def test_what_is_made_because_it_was_missing_does_not_count(data, run):
    hidden = os.fsencode(data)

    def look_up():
        os.makedirs(hidden + b"/made/here", exist_ok=True)
        if not os.path.exists(copy := hidden + b"/made/table"):
            os.rename(shutil.copy2(hidden + b"/table", copy + b"~", follow_symlinks=False), copy)
        return os.path.getsize(copy)

    assert [run(look_up), run(look_up)] == [({3}, 2), ({3}, 0)]


def test_a_file_on_the_command_line_of_a_program(data, run):
    hidden = os.fsencode(data / "table")

    def look_up():
        program = "import sys; print(open(sys.argv[1]).read(), end='')"
        return subprocess.check_output([sys.executable, "-Sc", program, hidden])

    assert [run(look_up), run(look_up)] == [({b"old"}, 2), ({b"old"}, 0)]
    (data / "table").write_text("newer")
    assert run(look_up) == ({b"newer"}, 2)


@pytest.mark.parametrize("is_csv", [False, True])
def test_a_file_that_a_record_names_may_be_opened_in_c(is_csv, data, witness, work, where):
    (data / "list.csv").write_text(f"n,path\n1,{data}/table\n")

    def mapper(index, record):
        witness.call("map", index)
        with pa.OSFile(record["path"]) as file:
            yield 0, file.read()

    def run():
        records = read_csv(data / "list.csv") if is_csv else [{"path": str(data / "table")}]
        result = Job().map(mapper).run(records, checkpoint=work, **where)
        return result.to_dict()[0], witness.calls()

    assert [run(), run()] == [(b"old", {"map": 1}), (b"old", {})]
    (data / "table").write_text("newer")
    assert run() == (b"newer", {"map": 1})


@pytest.mark.parametrize("workers", [1, 2])
def test_a_variable_that_a_library_reads_counts_unless_it_is_a_secret(
    workers, run, said, project, tmp_path, monkeypatch
):
    source = "import os\ndef ask(): return os.getenv('OWN_KEY') and os.environ['OWN_MAX_TOKENS']"
    project(**{"site-packages_dot_own_client": source})
    monkeypatch.syspath_prepend(tmp_path / "site-packages")
    from own_client import ask

    for key, model, calls in ("a", "small", 2), ("b", "small", 0), ("b", "large", 2):
        monkeypatch.setenv("OWN_KEY", key)
        monkeypatch.setenv("OWN_MAX_TOKENS", model)
        assert run(ask, workers=workers) == ({model}, calls)
    assert said() == [line("the environment variable OWN_MAX_TOKENS")]


def test_the_scripts_log_and_a_renewed_secret_do_not_count(data, run, monkeypatch):
    monkeypatch.chdir(data.parent)
    monkeypatch.setattr(yaml, "api_key", None, raising=False)
    with closing(handler := logging.FileHandler(data / "log")):
        monkeypatch.setattr(logging.getLogger(__name__), "handlers", [handler])
        for key, calls in ("a", 2), ("b", 0):
            yaml.api_key = key
            logging.getLogger(__name__).error("starting")
            assert run(lambda: yaml.safe_load("data")) == ({"data"}, calls)


def test_the_folders_of_the_system_are_not_taken_for_look_ups(data):
    assert paths_among(["/usr", "/dev/", "~", "~/.", str(data)], ()) == (str(data),)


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
    monkeypatch.setattr("daskmr.serialize.look_ups.MANY", 5)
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
