"""Callbacks that keep state in ``os.environ``."""

import os

import pytest

from daskmr import ClusterError, Job, MapReduceTask
from daskmr.mrjob.job import MRJob

NAME = "DASKMR_TEST_STATE"
SAID = f"daskmr: running in one process, because a callback changes os.environ['{NAME}']\n"


@pytest.fixture(autouse=True)
def clean_environment():
    yield
    os.environ.pop(NAME, None)


def numbering(key, value):
    os.environ[NAME] = str(int(os.environ.get(NAME, "0")) + 1)
    yield value, int(os.environ[NAME])


def header(key, value):
    if value == 0:
        os.environ[NAME] = "title"
    else:
        yield value, os.environ[NAME]


def first(key, value):
    yield value, os.environ.setdefault(NAME, str(value))


def writing(key, value):
    os.environ[NAME] = "on"
    yield value, 1


def defaulting(key, value):
    yield value, os.environ.setdefault(NAME, "on")


def as_task(mapper):
    task = MapReduceTask(verbose=False)
    task.map(mapper)
    return task


@pytest.mark.parametrize("mapper", [numbering, header, first])
def test_state_in_the_environment_needs_one_process(mapper, cluster, capsys):
    with pytest.raises(ClusterError, match=r"changes os\.environ"):
        Job().map(mapper).run(range(4), client=cluster, partitions=4)
    pairs = list(Job().map(mapper).run(range(4), workers=2, partitions=4))
    assert capsys.readouterr().err == SAID
    del os.environ[NAME]
    assert pairs == [pair for value in range(4) for pair in mapper(value, value)]


@pytest.mark.parametrize("mapper", [writing, defaulting])
def test_a_job_may_set_a_variable_for_a_library(mapper, capsys):
    assert len(list(Job().map(mapper).run(range(4), workers=2))) == 4
    assert capsys.readouterr().err == "" and NAME not in os.environ


def test_a_front_end_leaves_its_writes_in_the_script(cluster, capsys):
    with pytest.raises(ClusterError, match=r"changes os\.environ"):
        list(as_task(writing)(range(4), client=cluster))
    assert len(list(as_task(writing)(range(4), workers=2))) == 4
    assert capsys.readouterr().err == SAID and os.environ[NAME] == "on"


@pytest.mark.parametrize("is_stateful", [True, False])
def test_the_task_settings_of_an_mrjob_are_not_state(is_stateful, capsys):
    class Counting(MRJob):
        def mapper(self, _, line):
            assert "mapreduce_task_ismap" in os.environ and os.environ["GIVEN"] == "yes"
            yield from numbering(None, line) if is_stateful else [(line, 0)]

    job = Counting(["--num-cores=2", "--cmdenv=GIVEN=yes"]).sandbox(stdin=[b"a", b"b", b"c"])
    with job.make_runner() as runner:
        runner.run()
        numbers = [number for _, number in job.parse_output(runner.cat_output())]
    assert numbers == ([1, 2, 3] if is_stateful else [0, 0, 0])
    assert (SAID in capsys.readouterr().err) == is_stateful
