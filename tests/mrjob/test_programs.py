"""The ``_cmd`` and ``_pre_filter`` steps of an ``MRJob``, beside mrjob's local runner."""

import os
import shlex
import sys
from ast import literal_eval
from collections import Counter
from pathlib import Path
from subprocess import check_output

import pytest

from daskmr import DaskmrError, JobError, PlanError, read_text
from daskmr.mrjob.job import MRJob
from daskmr.mrjob.step import MRStep, StepFailedException
from tests.mrjob.both_libraries import load, pairs, run

JOBS = Path(__file__).with_name("jobs_with_programs.py")
ours = load(JOBS, "daskmr.mrjob")
LOCAL = "-r", "local", "--no-conf", "--num-cores", 1


def job_of(**step):
    return type("Piped", (MRJob,), {"steps": lambda self: [MRStep(**step)]})


def test_the_bytes_and_the_counters_are_those_of_mrjob(inputs):
    cases = {"Mixed": ["--tasks", "f-c,ccc", "prose.txt"], "Methods": ["ratings.tsv"]}
    # mrjob forks, which is not safe in this process, and its imports give warnings.
    script = f"""from tests.mrjob.both_libraries import load, run
jobs = load({str(JOBS)!r}, "mrjob")
print(ascii([run(getattr(jobs, name), *{LOCAL}, *words) for name, words in {cases}.items()]))"""
    environment = os.environ | {"PYTHONPATH": str(JOBS.parents[2]), "PYTHONWARNINGS": "ignore"}
    theirs = literal_eval(check_output([sys.executable, "-c", script], env=environment, text=True))
    assert all(output for output, _ in theirs)
    found = [run(getattr(ours, name), "-r", "inline", *words) for name, words in cases.items()]
    assert found == theirs


def words_without(inputs, lines="\0", words=()):
    kept = (
        line for line in (inputs / "prose.txt").read_text("utf-8").split("\n") if lines not in line
    )
    counts = Counter(w for line in kept for w in line.split() if w.isalnum() and w.isascii())
    return sorted((word, n) for word, n in counts.items() if word not in words)


@pytest.mark.parametrize(
    ("tasks", "without"),
    [("ppc", ()), ("pcp", ()), ("cpp", ()), ("pff", ("not", "To")), ("cc-", ()), ("p-c,--p", ())],
)
def test_methods_and_programs_follow_each_other_in_any_order(inputs, tasks, without):
    found = pairs(ours.Mixed, "-r", "inline", "--tasks", tasks, "prose.txt")
    assert found == words_without(inputs, words=without)


def test_a_filter_and_a_program_run_anywhere(inputs, flags):
    found = pairs(ours.Mixed, *flags, "--tasks", "fcp", "prose.txt")
    assert found == words_without(inputs, lines="x-ray")


def test_to_job_takes_any_lines_and_is_a_bag_too():
    job = ours.Mixed(["--tasks", "c-c"]).to_job()
    assert list(job.run(["b a", b"b"], workers=1)) == [("a", 1), ("b", 2)]
    assert job.to_bag(["b a", "b"]).compute(scheduler="sync") == [("a", 1), ("b", 2)]
    with pytest.raises(JobError, match="a program reads lines of text, but a record is 7"):
        job.run([7], workers=1)


def test_a_mapper_may_skip_the_header_of_any_source(tmp_path, capsys):
    lines = ["header", *(f"{n}\t1" for n in range(999))]
    (path := tmp_path / "in.txt").write_text("\n".join(lines), "utf-16")
    code = "import sys\nnext(sys.stdin)\nfor line in sys.stdin: sys.stdout.write(line)"
    job = job_of(mapper_cmd=[sys.executable, "-c", code])([])
    (other := tmp_path / "other.txt").write_text("\r\n".join(lines), "utf-8-sig", newline="")
    for source in lines, other, read_text(path, encoding="utf-16"):
        found = job.to_job().run(source, workers=1, partitions=2)
        assert list(found) == [(n, 1) for n in range(999)]
    assert capsys.readouterr().err.count("giving all of the input to one mapper") == 1
    with pytest.raises(DaskmrError, match="the input must not be cut"):
        job.to_job().to_bag(lines, partitions=2).compute(scheduler="sync")


def test_a_filter_may_match_nothing_but_may_not_fail():
    def filtered(code):
        return job_of(mapper_pre_filter=shlex.join(ours.python(code)))

    assert run(filtered("sys.exit(1)"), "-r", "inline", stdin=b"a\n")[0] == b""
    with pytest.raises(StepFailedException, match=r"(?s)mapper_pre_filter .*status 1.*\n  broken"):
        run(filtered("sys.exit('broken')"), *LOCAL, stdin=b"a\n")


def test_skip_errors_sets_aside_the_lines_of_a_method_but_not_those_of_a_program():
    def mapper(_, line):
        yield "n", int(line)

    flags = "-r", "inline", "--skip-errors", 1
    job = job_of(mapper=mapper, reducer_cmd=ours.TOTALS)
    assert run(job, *flags, stdin=b"1\nx\n2\n")[0] == b'"n"\t3\n'
    with pytest.raises(JobError, match="skip_errors cannot help"):
        run(job_of(mapper_cmd=ours.TOTALS), *flags, stdin=b"x\n")


def test_what_cannot_work_is_refused():
    job = ours.Mixed(["--tasks", "c-c"])
    with pytest.raises(PlanError, match="check cannot look into a program"):
        job.check(["a"])
    with pytest.raises(PlanError, match="a trace cannot follow lines through a program"):
        job.to_job().run(["a"], trace=True)
    with pytest.raises(ValueError, match="takes reducer_init or reducer_cmd, not both"):
        MRStep(reducer_cmd="cat", reducer_init=print)
    with pytest.raises(PlanError, match="the mapper_cmd of step 1 must be a command"):
        job_of(mapper_cmd=print)([]).to_job()
