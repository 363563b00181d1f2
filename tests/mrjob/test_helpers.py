"""mrjob's configuration, ``runner.fs`` and small functions, compared with the real mrjob."""

import bz2
import gzip
import io
import itertools
import os
import subprocess
import sys
import tarfile
import zipfile
from collections.abc import Iterator
from datetime import timedelta
from importlib import import_module
from pathlib import Path

import pytest

from daskmr import PlanError
from daskmr.mrjob import conf, parse, util
from daskmr.mrjob.job import MRJob
from tests.mrjob.both_libraries import load, run

LIBRARIES = "mrjob", "daskmr.mrjob"

JOB = """
import os
from mrjob.conf import json
from mrjob.job import MRJob

class Report(MRJob):
    def mapper(self, _, line):
        if line == "files":
            yield line, sorted(name for name in os.listdir() if name.endswith(".txt"))
        else:
            yield line, json.dumps(os.environ.get(line))
"""
CONFIGURATIONS = {
    "base.conf": """
runners:
  inline:
    cmdenv: {A: base, B: base, SOME_PATH: /base, OTHER_PATH: /base}
    jobconf: {one: base, two: base}
    upload_files: [a.txt]
    cleanup: ALL
""",
    "other.conf": "runners: {inline: {cmdenv: {A: other}}}",
    "cleared.conf": """
include: base.conf
runners:
  inline:
    cmdenv:
      B: !clear null
      SOME_PATH: /mine
      !clear OTHER_PATH: /mine
    jobconf: !clear
      two: 2
    upload_files: !clear [!clear "b*.txt"]
""",
    "twice.conf": "include: [base.conf, other.conf, base.conf, twice.conf]",
    "empty.conf": "",
}


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """A current folder with a job, its configurations and a few files."""
    files = {"job.py": JOB, "a.txt": "a\n", "b1.txt": "b\n", "b2.txt": "c", **CONFIGURATIONS}
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    monkeypatch.chdir(tmp_path)
    return tmp_path


def outcome(function, *args):
    try:
        result = function(*args)
        return list(result) if isinstance(result, Iterator) else result
    except (OSError, ValueError, TypeError) as error:
        return next(kind for kind in (OSError, ValueError, TypeError) if isinstance(error, kind))


@pytest.mark.parametrize("name", ["cleared.conf", "twice.conf", "empty.conf"])
def test_a_configuration_gives_tasks_what_mrjob_does(folder, name, flags):
    lines = b"A\nB\nSOME_PATH\nOTHER_PATH\none\ntwo\nfiles\n"
    theirs, _ = run(load(folder / "job.py", "mrjob").Report, "-c", name, stdin=lines)
    # Only the section of the inline runner is written, and that applies without -r too.
    ours, _ = run(load(folder / "job.py", "daskmr.mrjob").Report, "-c", name, *flags, stdin=lines)
    assert ours == theirs
    assert name != "cleared.conf" or b'["b1.txt", "b2.txt"]' in ours


@pytest.mark.parametrize(
    "paths", [[], ["cleared.conf"], ["twice.conf"], ["base.conf", "empty.conf", "cleared.conf"]]
)
def test_configurations_load_alike(folder, paths):
    theirs = import_module("mrjob.conf").load_opts_from_mrjob_confs("inline", paths)
    ours = conf.load_opts_from_mrjob_confs("inline", paths)
    assert repr(ours).replace("(value=", "(") == repr(theirs)


def test_a_written_configuration_loads_in_both(folder):
    cleared = conf.ClearedValue
    options = {"a": cleared(None), "b": cleared([1, "x"]), "c": {"d": cleared(2)}, "e": "3"}
    with open("new.conf", "w") as file:
        conf.dump_mrjob_conf({"runners": {"local": options}}, file)
    assert conf.load_opts_from_mrjob_conf("local", "new.conf") == [("new.conf", options)]
    [(_, theirs)] = import_module("mrjob.conf").load_opts_from_mrjob_conf("local", "new.conf")
    assert repr(theirs) == repr(options).replace("(value=", "(")


@pytest.mark.parametrize("text", ["runners: !!python/name:os.getcwd", "[1]", "runners: [1]"])
def test_a_bad_configuration_is_named(folder, text):
    Path("bad.conf").write_text(text)
    with pytest.raises(PlanError, match=r"bad\.conf"):
        MRJob(["-c", "bad.conf"]).make_runner()


def test_the_last_cleanup_option_wins(folder):
    job = load(folder / "job.py", "daskmr.mrjob").Report
    args = "-rinline", "-c", "base.conf", "--cleanup=NONE", "--local-tmp-dir=tmp", "a.txt"
    with job(args).make_runner() as runner:
        runner.run()
        output = runner.get_output_dir()
    assert os.listdir(output) == ["part-00000"]


def calls(cleared):
    environments = {"A_PATH": "a", "B_PATH": "b", "C": "c"}, None, {"A_PATH": "x", "C": "y"}
    return [
        ("conf.combine_lists", [1], None, "ab", 2, {"k": 1}, (3,), ""),
        ("conf.combine_cmds", "a", "b 'c d'", None),
        ("conf.combine_cmds", None),
        ("conf.combine_cmds", ("a", "b")),
        ("conf.combine_dicts", {1: 1, 2: 2}, {1: cleared(None), 2: cleared(3), 3: None}),
        ("conf.combine_envs", *environments, {"B_PATH": cleared("z"), "C": cleared(None)}),
        ("conf.combine_local_envs", *environments),
        ("conf.combine_paths", "a", "~/b", None),
        ("conf.combine_path_lists", ["b*.txt", "s3://b/*"], "~/a", None),
        ("conf.combine_opts", {"a": max}, {"a": [9], "b": 1}, {"a": cleared([1, 2])}, {"b": None}),
        *(
            (f"parse.{name}", text)
            for name in ("is_uri", "is_s3_uri", "parse_s3_uri", "urlparse")
            for text in ("s3://b/k/#f", "s3a://b/", "s3://b", "a:b", "://", "../é f/", "")
        ),
        ("parse.parse_mr_job_stderr", b"reporter:counter:a,b,1\r\nx\ry\nreporter:status:ok"),
        ("py2.pathname2url", "a b"),
        ("util.strip_microseconds", timedelta(seconds=-1.5)),
        ("util.unique", "abcab"),
        ("util.which", Path(sys.executable).name, str(Path(sys.executable).parent)),
        ("util.unarchive", "a.txt", "out"),
        ("util.zip_dir", "a.txt", "out.zip"),
        ("cat.is_compressed", "a.gz"),
        ("cat.is_compressed", "a.txt"),
        ("cat.to_chunks", io.BytesIO(b"abcde"), 2),
        ("cat.to_chunks", [b"a", b"b"]),
        ("cat.decompress", io.BytesIO(b"a\nb"), "a.txt"),
        ("cat.decompress", io.BytesIO(gzip.compress(b"a\nb")), "a.gz"),
        ("cat.gunzip_stream", io.BytesIO(gzip.compress(b"a\nb"))),
        ("cat.bunzip2_stream", io.BytesIO(bz2.compress(b"a\nb"))),
    ]


def test_functions_give_what_mrjobs_give(folder):
    def outcomes(library):
        for name, *args in calls(import_module(f"{library}.conf").ClearedValue):
            module, function = name.split(".")
            yield name, outcome(getattr(import_module(f"{library}.{module}"), function), *args)

    assert list(outcomes("daskmr.mrjob")) == list(outcomes("mrjob"))
    # mrjob's own gives "file:/" from Python 3.14 on, which its is_uri() then denies.
    assert parse.to_uri("a b") == f"{folder.as_uri()}/a%20b"
    assert parse.to_uri("s3://b/k") == "s3://b/k"
    assert next(util.unique(itertools.count())) == 0


@pytest.mark.parametrize("library", LIBRARIES)
def test_what_is_saved_comes_back_after_a_failure(folder, library, monkeypatch):
    def state():
        return os.getcwd(), dict(os.environ), list(sys.path), sys.stdin, sys.stdout

    monkeypatch.setenv("REMOVED", "1")
    saving, before = import_module(f"{library}.util"), state()
    with (
        pytest.raises(KeyError),
        saving.save_cwd(),
        saving.save_current_environment(),
        saving.save_sys_path(),
        saving.save_sys_std(),
    ):
        os.chdir("..")
        os.environ["ADDED"] = os.environ.pop("REMOVED")
        sys.path.append("more")
        sys.stdin = sys.stdout = None
        raise KeyError
    assert state() == before


@pytest.mark.parametrize("library", LIBRARIES)
def test_archives(folder, library):
    archiving = import_module(f"{library}.util")
    os.makedirs("tree/deep")
    for name in "tree/a.py", "tree/deep/b.py", "tree/c.pyc":
        Path(name).write_text(name)
    archiving.zip_dir("tree", "tree.zip", lambda path: path.endswith(".py"), "top")
    with zipfile.ZipFile("tree.zip") as archive:
        assert sorted(archive.namelist()) == ["top/a.py", "top/deep/b.py"]
    with tarfile.open("outer.tar", "w") as tar:
        tar.add("tree.zip")
    archiving.unarchive("outer.tar", "outer")
    archiving.unarchive("outer/tree.zip", "inner")
    assert Path("inner/top/deep/b.py").read_text() == "tree/deep/b.py"


def test_a_task_gets_a_tar_file_that_holds_a_zip_file(folder, flags):
    class Listing(MRJob):
        def mapper(self, _, line):
            yield line, os.listdir("outer.tar")

    with zipfile.ZipFile("inner.zip", "w") as archive:
        archive.write("a.txt")
    with tarfile.open("outer.tar", "w") as tar:
        tar.add("inner.zip")
    assert run(Listing, "--archives=outer.tar", "a.txt", *flags)[0] == b'"a"\t["inner.zip"]\n'


def test_the_file_system_of_a_runner(folder):
    def outcomes(library):
        fs = load(folder / "job.py", library).Report(["--no-conf"]).make_runner().fs
        fs.mkdir("d/e")
        fs.mkdir("d/e")
        fs.put("a.txt", "d/e/copy")
        fs.touchz("d/.empty")
        Path("d/z.gz").write_bytes(gzip.compress(b"z\n"))
        uri = f"{folder.as_uri()}/d"
        for path in "d", "d/*", "d/e/copy", uri, "missing*", "s3://bucket/key":
            yield outcome(lambda path: sorted(fs.ls(path)), path)
            yield outcome(lambda path: sorted(fs.cat(path)), path)
            yield outcome(fs.du, path), outcome(fs.exists, path), fs.can_handle_path(path)
        yield fs.md5sum("a.txt"), outcome(fs.touchz, "a.txt"), Path("a.txt").read_text()
        yield [fs.join(*parts) for parts in ("ab", ["a", "/b"], ["a", "s3://b", "c", "d"])]
        fs.rm("d/*")
        yield os.listdir("d")
        fs.rm(uri)
        yield os.path.exists("d")

    assert list(outcomes("daskmr.mrjob")) == list(outcomes("mrjob"))


@pytest.mark.parametrize("output", [[], ["-o", "out"]])
def test_the_output_can_be_read_through_the_file_system(folder, output):
    job = load(folder / "job.py", "daskmr.mrjob").Report(["-rinline", "a.txt", "b1.txt", *output])
    with job.make_runner() as runner:
        runner.run()
        chunks = runner.fs.cat(runner.get_output_dir())
        assert list(job.parse_output(chunks)) == [("a", "null"), ("b", "null")]


def test_every_module_can_be_imported_through_the_alias():
    script = (
        "import daskmr.mrjob.alias as alias; alias.install(); import mrjob\n"
        "for name in mrjob.MODULES: __import__(f'mrjob.{name}')\n"
        "from mrjob.fs.local import LocalFilesystem as theirs\n"
        "from daskmr.mrjob.fs.local import LocalFilesystem as ours; assert ours is theirs"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
