"""The same jobs give the same bytes and counters under mrjob and under daskmr."""

import functools
import shutil
from importlib.util import find_spec
from pathlib import Path

import pytest

from daskmr.mrjob.job import MRJob
from tests.mrjob.both_libraries import load, run

JOBS = Path(__file__).with_name("jobs_for_both.py")
NAMES = [name for name, job in vars(load(JOBS, "daskmr.mrjob")).items() if hasattr(job, "ARGS")]
# What these give depends on how mrjob cuts its input, so it gets as few tasks as it allows.
ONE_CORE = ("--num-cores", "1")


@pytest.fixture(scope="module")
def examples(tmp_path_factory):
    """mrjob's examples, where they count as the user's code and so travel to the workers."""
    installed = Path(find_spec("mrjob").origin).with_name("examples")
    return shutil.copytree(installed, tmp_path_factory.mktemp("mrjob") / "examples")


@functools.cache
def expected(path, name, *args):
    return run(getattr(load(path, "mrjob"), name), *args, *ONE_CORE)


def test_there_are_enough_jobs():
    assert len(NAMES) >= 25


@pytest.mark.parametrize("flags", [["-r", "inline"], ["--num-cores", "2"]], ids=["inline", "pool"])
@pytest.mark.parametrize("name", NAMES)
def test_own_job(name, inputs, flags):
    compare(name, flags)


@pytest.mark.parametrize("name", ["Arguments", "WorkingFolder", "Counting"])
def test_own_job_on_a_cluster(name, inputs, cluster):
    compare(name, ["--scheduler", cluster.scheduler.address])


def compare(name, flags):
    job = getattr(load(JOBS, "daskmr.mrjob"), name)
    assert issubclass(job, MRJob)
    output, counters = run(job, *job.ARGS.split(), *flags)
    assert output
    assert (output, counters) == expected(JOBS, name, *job.ARGS.split())


@pytest.mark.parametrize(
    ("file", "name", "args"),
    [
        ("mr_count_lines_by_file", "MRCountLinesByFile", "prose.txt folder"),
        ("mr_count_lines_right", "MRCountLinesRight", "prose.txt odd.txt"),
        ("mr_count_lines_wrong", "MRCountLinesWrong", "prose.txt.gz"),
        ("mr_most_used_word", "MRMostUsedWord", "prose.txt"),
        ("mr_most_used_word", "MRMostUsedWord", "prose.txt --stop-words-file side/stop.txt"),
        ("mr_next_word_stats", "MRNextWordStats", "prose.txt"),
        ("mr_wc", "MRWordCountUtility", "prose.txt odd.txt"),
        ("mr_word_freq_count", "MRWordFreqCount", "prose.txt odd.txt"),
    ],
)
def test_example(file, name, args, examples, inputs):
    path = examples / f"{file}.py"
    ours = run(getattr(load(path, "daskmr.mrjob"), name), *args.split())
    assert ours[0]
    assert ours == expected(path, name, *args.split())


def size(path):
    return path.stat().st_size


def test_example_text_classifier(examples):
    path = examples / "mr_text_classifier.py"
    args = ("--max-ngram-size=1", *sorted((examples / "docs-to-classify").iterdir(), key=size)[:5])
    ours = run(load(path, "daskmr.mrjob").MRTextClassifier, *args, "-r", "inline")
    assert ours[0].count(b"\n") > 5
    assert ours == expected(path, "MRTextClassifier", *args)


def test_example_log_sampler(examples, inputs):
    path, args = examples / "mr_log_sampler.py", ("ratings.tsv", "--sample-size")
    job = load(path, "daskmr.mrjob").MRLogSampler
    # Its order is random, so only a sample of everything can be compared.
    theirs = expected(path, "MRLogSampler", *args, 300)[0].splitlines()
    assert sorted(run(job, *args, 300)[0].splitlines()) == sorted(theirs)
    sample = run(job, *args, 5)[0].splitlines()
    assert len(sample) == 5
    assert set(sample) <= set(theirs)


@pytest.mark.parametrize("library", ["mrjob", "daskmr.mrjob"])
def test_example_boom(library, examples, inputs):
    with pytest.raises(Exception, match="BOOM") as caught:
        run(load(examples / "mr_boom.py", library).MRBoom, "prose.txt")
    assert caught.type is Exception
