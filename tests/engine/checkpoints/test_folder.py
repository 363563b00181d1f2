"""A checkpoint's folder is private, serves one run at a time, and keeps what is not daskmr's."""

import itertools
import json
import os
import stat
from contextlib import ExitStack

import fsspec
import pytest

from daskmr import Job, JobError, OutputError, PlanError
from daskmr.engine.checkpoints import folder
from daskmr.engine.checkpoints.folder import INNER, CheckpointFolder
from daskmr.io.files.listing import locate
from daskmr.io.files.sealed import SealedFolder
from tests.checkpoint_faults import try_one
from tests.io.mock_s3 import mock_s3


def run(work, source="ab", **options):
    return list(Job().run(list(source), workers=1, checkpoint=work, **options))


@pytest.mark.skipif(os.name == "nt", reason="it has no such modes")
def test_it_is_private_and_is_not_read_if_others_could_write_it(work):
    run(work)
    assert {stat.S_IMODE(each.stat().st_mode) for each in (work, work / INNER)} == {0o700}
    (work / INNER).chmod(0o777)
    with pytest.raises(OutputError, match="open to others"):
        run(work)


def test_only_what_daskmr_wrote_is_removed(work):
    run(work)
    [old] = work.glob("*/*-stage-*")
    theirs = [work / "notes", work / INNER / "notes", old / "notes.task"]
    for path in theirs:
        path.write_text("mine")
    assert run(work, "c") == [(0, "c")]
    assert [path.read_text() for path in theirs] == ["mine"] * 3
    assert list(old.iterdir()) == theirs[-1:]


def test_work_is_kept_until_what_replaces_it_is_done(witness, work):
    job = Job().map(lambda index, letter: witness.call("map", letter))
    job.run(["a"], workers=1, checkpoint=work)
    witness.fail_at("map", "b")
    with pytest.raises(JobError):
        job.run(["b"], workers=1, checkpoint=work)
    witness.calls()
    job.run(["a"], workers=1, checkpoint=work)
    assert witness.calls() == {}


def test_another_format_is_refused(work):
    run(work)
    (work / INNER / "format.json").write_text('{"format": 2}')
    with pytest.raises(OutputError, match="has format 2, and this version"):
        run(work)


def test_a_place_that_is_no_folder_is_refused(work):
    work.write_text("a file")
    with pytest.raises(OutputError, match=r"cannot write .*work.*, of checkpoint="):
        run(work)
    with pytest.raises(PlanError, match="checkpoint must be a folder or a URL"):
        run(True)


def test_it_serves_one_run_at_a_time(work):
    with ExitStack() as cleanup:
        CheckpointFolder(str(work), cleanup)
        with pytest.raises(OutputError, match="another run is using the checkpoint"):
            run(work)
    assert run(work) == [(0, "a"), (1, "b")]


@pytest.mark.parametrize("is_alive", [True, False])
def test_a_run_keeps_a_url_for_as_long_as_it_renews_its_lock(work, monkeypatch, is_alive):
    place, turns = f"memory://{work}", itertools.count()
    storage, path = locate(place)

    def renew(seconds=None):
        fields = {"host": "elsewhere", "time": next(turns) * is_alive}
        SealedFolder(storage, f"{path}/{INNER}").write("lock", json.dumps(fields).encode())

    renew()
    monkeypatch.setattr(folder, "sleep", renew)
    if is_alive:
        with pytest.raises(OutputError, match="another run is using the checkpoint"):
            run(place)
    else:
        assert run(place) == [(0, "a"), (1, "b")]


def test_a_job_goes_on_from_an_object_store(witness, monkeypatch):
    def mapper(index, _):
        witness.call("map", index, stops=True)
        yield index % 2, "x" * 70_000

    job = Job().map(mapper).reduce(lambda key, texts: [(key, sum(map(len, texts)))])
    with mock_s3() as store:
        monkeypatch.setitem(fsspec.config.conf, "s3", store.options)
        witness.fail_at("map", 2)
        with pytest.raises(JobError):
            job.run(range(4), workers=1, checkpoint="s3://bucket/work/")
        witness.calls()
        result = job.run(range(4), workers=1, checkpoint="s3://bucket/work/")
        assert (result.to_dict(), witness.calls()) == ({0: 140_000, 1: 140_000}, {"map": 2})
        assert f"work/{INNER}/lock" not in store.keys("work")


@pytest.mark.parametrize(("seed", "victims"), [(3, ["driver"]), (8, ["worker", "driver"])])
def test_a_job_ends_exact_after_it_is_killed(seed, victims):
    figures = try_one(seed, None, victims)
    assert figures["calls"] >= figures["needed"] > 0
