import importlib
import os
import shutil
import sys
from pathlib import Path
from types import SimpleNamespace

import dask
import pytest

from daskmr import ClusterError, InputError, Job, JobError, PlanError, side_file
from daskmr.core import mounts
from daskmr.engine.cluster import paths
from daskmr.io.files.fingerprints import Fingerprint
from daskmr.serialize import side_files


def test_imports_inside_callbacks_reach_the_workers_and_stay_current(cluster, project):
    def scaled(index, n):
        from own_package.deep import scale

        yield n, scale.apply(n) + importlib.import_module("own_offset").OFFSET

    project(
        own_package_dot___init__="",
        own_package_dot_factor="FACTOR = 10",
        own_package_dot_deep_dot_scale="from ..factor import FACTOR\napply = FACTOR.__mul__",
        own_offset="OFFSET = 1",
    )
    assert list(Job().map(scaled).run([1, 2], client=cluster)) == [(1, 11), (2, 21)]
    assert "own_package" not in sys.modules
    project(own_package_dot_factor="FACTOR = 100")
    assert list(Job().map(scaled).run([1, 2], client=cluster)) == [(1, 101), (2, 201)]


@pytest.fixture
def on_one_worker(cluster):
    with dask.annotate(workers=[min(cluster.nthreads())]):
        yield lambda fn: [value for _, value in Job().map(fn).run([1], client=cluster)]


def test_a_worker_keeps_no_module_of_an_earlier_job_alive(on_one_worker, project, tmp_path):
    def inner(index, n):
        try:
            from own_inner import X
        except ImportError:
            X = None
        yield n, X

    def outer(index, n):
        from own_outer import X

        yield n, X

    project(own_inner="X = 1", own_outer="from own_inner import X")
    assert on_one_worker(outer) == [1]
    project(own_inner="X = 22")
    assert on_one_worker(inner) + on_one_worker(outer) == [22, 22]
    (tmp_path / "own_inner.py").unlink()
    project()
    assert on_one_worker(inner) == [None]


def test_one_runs_modules_are_hidden_from_the_next(on_one_worker, project):
    def bring(index, n):
        import own_private

        yield n, own_private.X

    project(own_private="X = 1")
    assert on_one_worker(bring) == [1]
    assert on_one_worker(lambda _, n: [(n, importlib.util.find_spec("own_private"))]) == [None]


def test_a_module_that_workers_import_may_make_side_files(
    on_one_worker, project, tmp_path, monkeypatch
):
    source = """
from pathlib import Path
from daskmr import side_file
words = side_file("words")
def read(index, n, default=side_file("words")):
    import own_helper
    yield n, Path(words).read_text() + Path(default).read_text()
"""
    monkeypatch.chdir(tmp_path)
    Path("words").touch()
    project(own_script=source, own_helper="")
    read = importlib.import_module("own_script").read
    for text in "aab":
        Path("words").write_text(text)
        assert on_one_worker(read) == [2 * text]


def test_a_module_that_cannot_be_pickled_is_imported_there(cluster, project):
    source = """
import threading, own_unit
lock = threading.Lock()
def guarded(index, n):
    with lock:
        yield n, own_unit.UNIT // n
"""
    project(own_locked=source, own_unit="UNIT = 6")
    job = Job().map(importlib.import_module("own_locked").guarded)
    assert list(job.run([1, 2], client=cluster)) == [(1, 6), (2, 3)]
    with pytest.raises(JobError, match="by zero"):
        job.run([0], client=cluster)


def test_a_side_file_or_folder_can_be_opened_anywhere(where, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("lists/en").mkdir(parents=True)
    Path("lists/en/stop.txt").write_text("the")
    Path("lists/fr").mkdir()
    if os.name == "posix":
        Path("lists/en/broken").symlink_to("nowhere")
    file, folder = side_file("lists/en/stop.txt"), side_file("lists")

    def read(index, n):
        assert sorted(os.listdir(folder)) == ["en", "fr"]
        yield Path(file).name, Path(file).read_text() + Path(folder, "en/stop.txt").read_text()

    assert list(Job().map(read).run([1], **where)) == [("stop.txt", "thethe")]


def test_a_side_file_must_exist_and_be_small(tmp_path, monkeypatch):
    with pytest.raises(InputError, match="nowhere: no such file"):
        side_file(tmp_path / "nowhere")
    monkeypatch.setattr(side_files, "_MAX_BYTES", 2**20)
    (tmp_path / "large").write_bytes(bytes(2**20 + 1))
    with pytest.raises(PlanError, match="over 1 MB"):
        side_file(tmp_path)


def test_a_file_that_a_callback_misses_gets_advice(cluster, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("stop words").touch()
    with pytest.raises(JobError, match=r"daskmr\.side_file\('stop words'\)"):
        Job().map(lambda *_: Path("stop words").read_text()).run([1], client=cluster)


def test_a_file_that_differs_on_the_workers_is_refused(cluster, tmp_path, monkeypatch):
    (tmp_path / "input").write_text("what the workers have")
    drivers_view = SimpleNamespace(of=lambda path: Fingerprint.of(path)._replace(ends=b"other"))
    monkeypatch.setattr(paths, "Fingerprint", drivers_view)
    with pytest.raises(ClusterError, match=r"has a different file at .*input\. Files must be in"):
        Job().run(tmp_path / "input", output=f"{tmp_path}/out/", client=cluster)
    assert os.listdir(tmp_path) == ["input"]


def test_a_worker_finds_which_folder_of_the_host_it_has_mounted(tmp_path, monkeypatch):
    mount = tmp_path / "mount"
    (mount / "logs").mkdir(parents=True)
    (mount / "logs/a").write_text("a")
    monkeypatch.setenv("DASKMR_MOUNT", mount.as_posix())
    same = Fingerprint.of(str(mount / "logs/a"))
    other = same._replace(ends=b"other")

    def survey(path, fingerprint):
        return paths._survey([paths._Needed(path, fingerprint)])

    assert survey("/home/me/data/logs/a", same) == (["/home/me/data"], None)
    assert survey(r"C:\Users\me\data\logs\a", same) == (["C:/Users/me/data"], None)
    assert survey("/home/me/other/logs/a", other) == ([], (0, "cannot see"))
    assert survey("/home/me/.staging", None) == ([], (0, "cannot see"))
    with mounts.mounted_from(("C:/Users/me/data",)):
        assert mounts.visible_path(r"C:\Users\me\data\logs\a") == f"{mount.as_posix()}/logs/a"
        assert mounts.visible_path(r"C:\Users\me\data2\a") == r"C:\Users\me\data2\a"


def test_a_survey_accepts_growth_and_no_other_change(tmp_path):
    file, copy = tmp_path / "log", tmp_path / "copy"
    file.write_bytes(bytes(20_000))
    fingerprint = Fingerprint.of(str(file))

    def matches():
        return paths._Needed(str(file), fingerprint).trouble_at(str(copy)) is None

    shutil.copy2(file, copy)
    assert matches()
    seconds = fingerprint.modified // 10**9
    for time, same in (seconds, True), (seconds - 2, False), (0, False):
        os.utime(copy, (time, time))
        assert matches() is same
    for content, same in (
        (bytes(20_001), True),
        (bytes(19_999), False),
        (bytes(19_999) + b"x", False),
    ):
        copy.write_bytes(content)
        assert matches() is same
