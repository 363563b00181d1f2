"""Values that each worker makes once, and how shared state is watched while calls overlap."""

import asyncio
import copy
import os
import random
import subprocess
import sys
import threading
import time
from pathlib import Path

import pyarrow as pa
import pytest
import requests

from daskmr import Job, JobError, PlanError, agg, count, per_worker, side_file
from tests.waiting import until


def test_a_value_is_made_once_in_each_process_until_its_variables_change(where, tmp_path, capfd):
    scale = 2

    @per_worker
    def model():
        with open(tmp_path / "loads", "a") as log:
            print(os.getpid(), scale, file=log)
        return {"scale": scale, "lock": threading.Lock(), "seen": []}

    def mapper(index, n):
        model()["seen"].append(n)
        yield n % 2, n * model()["scale"]

    def reducer(key, values):
        yield key, sum(values) * model()["scale"]

    job = Job().map(mapper, concurrency=4).reduce(reducer)
    for _ in range(2):
        assert job.run(range(8), partitions=4, **where).to_dict() == {0: 48, 1: 64}
    scale = 1
    assert job.run(range(8), partitions=4, **where).to_dict() == {0: 12, 1: 16}
    loads = (tmp_path / "loads").read_text().splitlines()
    assert len(loads) == len(set(loads)) and "daskmr:" not in capfd.readouterr().err


def test_a_value_is_made_again_if_its_side_file_or_the_environment_changes(
    where, tmp_path, monkeypatch
):
    (path := tmp_path / "model").write_text("old")
    monkeypatch.setenv("OWN_SIZE", "small")
    file = side_file(path)
    model = per_worker(lambda: (Path(file).read_text(), os.environ["OWN_SIZE"]))
    job = Job().map(lambda key, n: [model()])
    assert set(job.run(range(2), **where)) == {("old", "small")}
    path.write_text("new")
    assert set(job.run(range(2), **where)) == {("new", "small")}
    monkeypatch.setenv("OWN_SIZE", "large")
    assert set(job.run(range(2), **where)) == {("new", "large")}


@pytest.mark.parametrize("way", ["in Python", "in C", "async"])
def test_a_value_is_made_again_if_a_file_that_it_was_loaded_from_changes(way, where, tmp_path):
    (path := tmp_path / "model").write_text("old")
    hidden, name = os.fsencode(path), str(path)

    def in_c():
        with pa.OSFile(name) as file:
            return file.read().decode()

    async def later():
        return Path(os.fsdecode(hidden)).read_text()

    loads = {"in Python": lambda: Path(os.fsdecode(hidden)).read_text(), "in C": in_c}
    text = per_worker(loads.get(way, later))
    model = per_worker(lambda: [text(), os.urandom(8)])

    async def mapper(key, n):
        value, load = model()
        yield value if way in loads else await value, (os.getpid(), load)

    def run():
        return set(Job().map(mapper).run(range(2), **where))

    pairs = run() | run()
    assert len(pairs) == len({pid for _, (pid, _) in pairs}) and dict(pairs).keys() == {"old"}
    path.write_text("new")
    assert dict(run()).keys() == {"new"}


def test_a_value_stays_if_only_the_file_of_another_changes(tmp_path):
    (path := tmp_path / "model").write_text("old")
    name = tmp_path / "log"
    model, log = per_worker(lambda: path.read_text()), per_worker(lambda: name.open("w"))
    job = Job().map(lambda key, n: print(model(), file=log()))
    job.run([0], workers=1)
    path.write_text("new")
    job.run([0], workers=1)
    assert name.read_text().split() == ["old", "new"]


def test_an_open_file_has_all_that_was_written_when_the_job_returns(where, tmp_path):
    log = per_worker(lambda: (tmp_path / "log").open("a"))
    Job().map(lambda key, n: print(n, file=log())).run(range(9), **where)
    assert sorted((tmp_path / "log").read_text().split()) == list("012345678")


def test_a_side_file_lasts_as_long_as_the_value_that_was_loaded_from_it(tmp_path):
    (path := tmp_path / "model").write_text("weights")
    file = copy.copy(side_file(path))  # This is as a worker gets it.
    lazy = per_worker(lambda: Path(file))
    job = Job().map(lambda key, n: [(lazy(), lazy().read_text())])
    [(own, text)] = set(job.run(range(3), workers=1, partitions=3))
    assert text == "weights" and own != path
    lazy = None
    Job().run([], workers=1)
    assert not own.exists()


def test_loading_is_not_timed_and_is_done_again_if_it_fails():
    loads = []

    @per_worker
    def slow():
        loads.append(time.sleep(0.3))
        return 1 / (len(loads) - 1)

    job = Job().map(lambda key, n: [(key, slow())], timeout=0.2, concurrency=3)
    result = job.run(range(3), workers=1, skip_errors=1)
    assert [value for _, value in result] == [1, 1] and len(loads) == 2
    assert result.rejected[0].error.startswith("ZeroDivisionError")


def test_an_async_value_stays_on_its_loop_and_is_closed_there_when_it_is_out_of_use():
    events = []

    class Client:
        async def aclose(self):
            events.append(("closed", asyncio.get_running_loop()))

    async def connect():
        await asyncio.sleep(0)
        events.append(("opened", asyncio.get_running_loop()))
        return Client()

    async def mapper(key, n):
        yield type(await client()).__name__, 1

    client = per_worker(connect)
    assert Job().map(mapper).fold(agg.sum).run(range(9), workers=1).to_dict() == {"Client": 9}
    client = None
    Job().run([], workers=1)
    assert events == [("opened", events[0][1]), ("closed", events[0][1])]


def test_one_that_is_made_in_a_callback_is_the_same_each_time():
    def mapper(key, n):
        assert [per_worker(kind)() for kind in (list, dict)] == [[], {}]
        assert [per_worker(lambda kind=kind: kind())() for kind in (list, dict)] == [[], {}]
        yield id(per_worker(list)()), id(per_worker(list)())

    [(one, other)] = set(Job().map(mapper).run(range(5), workers=1))
    assert one != other
    with pytest.raises(PlanError, match="takes a function"):
        per_worker({})


PROGRAM = """
import os, sys
from daskmr import Job, per_worker

class Model:
    def close(self, folder=sys.argv[1]):
        open(os.path.join(folder, str(os.getpid())), "x").close()

model = per_worker(Model)
where = {"client": sys.argv[2]} if sys.argv[2:] else {"workers": 2}
for options in {}, {"timeout": 60}:
    job = Job().map(lambda key, n: [(os.getpid(), bool(model()))], **options)
    print(*job.run([0], **where).to_dict())
"""


@pytest.mark.parametrize("where", ["pool", "cluster"], indirect=True)
def test_values_are_closed_when_their_program_ends(where, tmp_path):
    address = [where["client"].scheduler.address] if "client" in where else []
    command = [sys.executable, "-c", PROGRAM, str(tmp_path), *address]
    loaded = set(subprocess.run(command, check=True, capture_output=True, text=True).stdout.split())
    assert loaded
    until(lambda: set(os.listdir(tmp_path)) == loaded)


def test_another_program_does_not_get_the_value_even_by_the_same_token(cluster, monkeypatch):
    value = per_worker(lambda: os.urandom(8))
    job = Job().map(lambda key, n: [(os.getpid(), value())])

    def values():
        return set(job.run(range(4), partitions=4, client=cluster))

    ours = values()
    monkeypatch.setattr("daskmr.serialize.settings.script.THIS_PROCESS", "another program")
    assert not ours & values()


def test_a_load_that_changes_a_variable_runs_in_one_process(capsys):
    table = {}
    filled = per_worker(lambda: table.update(a=1))
    job = (
        Job().map(lambda key, n: filled() or [(key, n)]).sort().map(lambda k, n: [(k, table["a"])])
    )
    assert list(job.run(range(2), workers=2)) == [(0, 1), (1, 1)]
    assert "of per_worker, changes 'table'" in capsys.readouterr().err


def test_a_load_neither_shifts_nor_follows_the_random_numbers_of_a_task():
    noise = per_worker(lambda: random.random())
    job = Job().map(lambda key, n: [(noise(), random.random())])

    def run():
        random.seed(1)
        return list(job.run(range(4), workers=2, partitions=4))

    first = run()
    assert first == run() and len(dict(first)) == 1


@pytest.mark.parametrize("options", [{}, {"concurrency": 4}])
def test_a_captured_session_may_gather_cookies(options, cluster):
    def mapper(index, n):
        session.cookies.set(f"cookie {n}", os.urandom(4).hex())
        yield n, os.urandom(4)

    with requests.Session() as session:
        assert len(Job().map(mapper, **options).run(range(20), client=cluster)) == 20


def test_what_cannot_be_pickled_is_refused_with_the_way_out():
    client = threading.Lock()
    with pytest.raises(JobError, match="with per_worker"):
        Job().map(lambda key, n: [(key, client.locked())]).run([1], workers=2)


def test_overlapping_calls_may_share_a_memo_and_a_lazy_model(cluster):
    memo, model = {}, None

    async def mapper(index, n):
        nonlocal model
        if model is None:
            model = {"scale": 3}
        if n not in memo:
            await asyncio.sleep(0.001)
            memo[n] = n * n
        count("calls")
        yield n, memo[n] * model["scale"]

    result = Job().map(mapper).fold(agg.max).run([1, 1, 2, 3] * 30, client=cluster)
    assert (result.to_dict(), result.counters) == ({1: 3, 2: 12, 3: 27}, {"calls": 120})


def test_overlapping_calls_that_share_state_still_run_in_one_process(capsys):
    seen = set()

    async def first_sight(index, n):
        if n not in seen:
            seen.add(n)
            yield n, index

    assert list(Job().map(first_sight).run([1, 2] * 99, workers=2)) == [(1, 0), (2, 1)]
    assert "changes 'seen'" in capsys.readouterr().err
