"""A job with a checkpoint goes on from where it was, and only if that is still right."""

import dataclasses
import enum
import json
import os
import shlex
import subprocess
import sys
import zipfile

import pytest

import daskmr
from daskmr import Job, JobError, MapReduceTask, agg, count, union, write_to
from daskmr.core.context import current
from daskmr.engine.checkpoints import resuming
from daskmr.mrjob.job import MRJob
from daskmr.mrjob.step import MRStep
from tests.waiting import until


def steps(witness, finish=sum):
    def mapper(_, line):
        number = int(line)
        witness.call("map", number, stops=number % 10 == 9)
        count("lines")
        yield number % 6, number

    def reducer(key, numbers):
        witness.call("reduce", key, stops=True)
        count("keys")
        yield key % 2, (key, finish(numbers), list(numbers))

    return Job().map(mapper).reduce(reducer)


@pytest.fixture
def numbers(tmp_path):
    (path := tmp_path / "numbers").write_text("".join(f"{n}\n" for n in range(60)))
    return path


def outcome(result):
    return list(result), result.counters


def test_a_failed_job_goes_on_within_a_stage_with_other_workers(witness, work, numbers, where):
    job = steps(witness).sort()
    expected, _ = outcome(job.run(numbers, workers=1)), witness.calls()
    witness.fail_at("map", 45)
    with pytest.raises(JobError, match="service is down"):
        job.run(numbers, workers=1, checkpoint=work)
    assert witness.calls() == {"map": 45}
    assert outcome(job.run(numbers, checkpoint=work, **where)) == expected
    assert witness.calls() == {"map": 20, "reduce": 6}
    assert outcome(job.run(numbers, checkpoint=work, workers=1, memory="1MB")) == expected
    assert witness.calls() == {}


def test_a_reducer_goes_on_from_the_key_that_failed(witness, work, numbers):
    job = steps(witness)
    expected, _ = outcome(job.run(numbers, workers=1)), witness.calls()
    witness.fail_at("reduce", expected[0][4][1][0])
    with pytest.raises(JobError):
        job.run(numbers, workers=1, checkpoint=work)
    witness.calls()
    assert outcome(job.run(numbers, workers=2, checkpoint=work)) == expected
    assert witness.calls() == {"reduce": 2}


def test_a_task_is_saved_when_its_time_is_up(witness, work, monkeypatch):
    def mapper(index, _):
        witness.call("map", index)
        until(lambda: index != 2 or current().gate.rest or current().gate.part.is_exact)
        current().gate.position()  # This waits until the gate has quite closed.
        yield index, 1

    monkeypatch.setattr(resuming, "SAVE_SECONDS", 0.05)
    witness.fail_at("map", 3)
    with pytest.raises(JobError):
        Job().map(mapper).run(range(5), workers=1, checkpoint=work)
    witness.calls()
    assert len(Job().map(mapper).run(range(5), workers=1, checkpoint=work)) == 5
    assert witness.calls() == {"map": 2}


def test_mending_a_reducer_does_not_repeat_the_map(witness, work, numbers, said):
    expected = outcome(steps(witness, max).run(numbers, workers=1))
    steps(witness).run(numbers, workers=1, checkpoint=work)
    witness.calls()
    assert outcome(steps(witness, max).run(numbers, workers=1, checkpoint=work)) == expected
    assert witness.calls() == {"reduce": 6}
    assert said() == [
        "stage 2 and any later ones run again, because the variable finish has changed"
    ]
    assert len(list(work.glob("*/*-stage-*"))) == 2


def test_a_sum_is_not_folded_into_a_map_that_is_worth_saving(witness, work, monkeypatch):
    def mapper(index, _):
        witness.call("map", index)
        yield index % 2, 1

    def total(key, ones):
        yield key, sum(ones)

    def listed(key, ones):
        yield key, list(ones)

    monkeypatch.setattr("daskmr.engine.planning.COMPILE_BYTES", 0)
    Job().map(mapper).reduce(total).run(range(4), workers=1, checkpoint=work)
    result = Job().map(mapper).reduce(listed).run(range(4), workers=1, checkpoint=work)
    assert (result.to_dict(), witness.calls()) == ({0: [1, 1], 1: [1, 1]}, {"map": 4})


@pytest.mark.parametrize("kind", ["small file", "large file", "list", "archive", "union", "result"])
def test_changed_input_runs_again(witness, work, tmp_path, said, kind, monkeypatch):
    def source(middle):
        lines, path = ["1".zfill(3000), middle, "3".zfill(3000)], tmp_path / "input"
        if kind in ("list", "result"):
            return Job().run(lines, workers=1) if kind == "result" else lines
        if kind == "archive":
            with zipfile.ZipFile(path := path.with_suffix(".zip"), "w") as archive:
                archive.writestr(zipfile.ZipInfo("member"), "\n".join(lines))
        elif kind != "large file" or not path.exists() or middle != "2":
            path.write_text("\n".join(lines))
            os.utime(path, (int(middle), int(middle)))
        return union(path, ["4"]) if kind == "union" else path

    if "file" in kind:
        monkeypatch.setattr("daskmr.io.files.listing._CHECKSUM_BYTES", 0)
    if kind == "large file":
        monkeypatch.setattr("daskmr.engine.checkpoints.grounds._HASHED_BYTES", 0)
    for middle, is_saved in ("2", False), ("2", True), ("5", False):
        result = steps(witness).run(source(middle), workers=1, checkpoint=work)
        assert int(middle) in [total for _, (_, total, _) in result]
        assert (witness.calls() == {}) is is_saved
    assert said() == ["stage 1 and any later ones run again, because the input has changed"]


@pytest.mark.parametrize(
    ("suffix", "harm"),
    [(".task", "torn"), (".task", "flipped"), (".pairs", "flipped"), ("stage", "torn")],
)
def test_a_damaged_file_is_noticed_and_redone(witness, work, said, suffix, harm):
    def mapper(index, _):
        witness.call("map", index, stops=True)
        yield index, str(index) * 100_000

    job = Job().map(mapper).reduce(lambda key, values: [(key, values[0])])
    expected, _ = list(job.run(range(3), workers=1, checkpoint=work)), witness.calls()
    path = max(work.glob(f"*/*-stage-1-*/*{suffix}"), key=lambda each: each.stat().st_size)
    data = bytearray(path.read_bytes())
    data[len(data) // 2 :] = b"" if harm == "torn" else bytes(n ^ 1 for n in data[len(data) // 2 :])
    path.write_bytes(data)
    assert list(job.run(range(3), workers=1, checkpoint=work)) == expected
    assert witness.calls().get("map", 0) <= (3 if suffix == "stage" else 1)
    [line] = said()
    assert line.endswith("is damaged")
    job.run(range(3), workers=1, checkpoint=work)
    assert (witness.calls(), said()) == ({}, [])


def test_outputs_and_rejects_are_whole_after_a_failure(witness, work, tmp_path, where):
    def mapper(index, text):
        witness.call("map", index, stops=index % 10 == 9)
        yield index, {"day": index % 2, "share": 1 / (index % 7), "text": text}

    def written(name, **options):
        output = write_to(tmp_path / name, format="csv", key="n", partition_by="day")
        rejects = tmp_path / f"{name}.jsonl"
        result = Job().map(mapper).run(["x" * 9000] * 40, output=output, rejects=rejects, **options)
        parts = sorted((tmp_path / name).glob("day=*/*"))
        rows = [line for part in parts for line in part.read_text().splitlines() if line[0] != "n"]
        return rows, rejects.read_text(), list(result), result.figures.skipped()

    expected, _ = written("unbroken", workers=1, skip_errors=6), witness.calls()
    with pytest.raises(JobError, match="one more bad record"):
        written("resumed", workers=1, skip_errors=4, checkpoint=work)
    witness.calls()
    assert written("resumed", skip_errors=6, checkpoint=work, **where) == expected
    assert witness.calls() == {"map": 10}


def test_records_that_were_set_aside_are_tried_again_if_none_may_be(witness, work, said):
    job = steps(witness)
    witness.fail_at("map", 12)
    assert len(job.run(range(20), workers=1, skip_errors=1, checkpoint=work).rejected) == 1
    witness.calls()
    assert job.run(range(20), workers=1, checkpoint=work).counters["lines"] == 20
    assert witness.calls() == {"map": 10, "reduce": 6}
    assert "the options for bad records have changed" in said()[0]


@pytest.mark.parametrize(
    ("allowed", "down", "calls"), [(5, range(20, 25), 36), (0.1, range(20, 29), 9)]
)
def test_the_same_call_gets_past_bad_records_that_have_mended(
    witness, work, said, allowed, down, calls
):
    def mapper(index, _):
        witness.call("map", index) if index % 10 < 9 else current().gate.close(1)
        yield index, 1 / (index - 3)

    def run():
        return Job().map(mapper).run(range(60), workers=1, skip_errors=allowed, checkpoint=work)

    for index in down:
        witness.fail_at("map", index)
    with pytest.raises(JobError, match="skip_errors="):
        run()
    witness.calls()
    assert (len(run()), witness.calls()) == (59, {"map": calls})
    assert said()[0].endswith("because it set aside more than skip_errors allows")
    assert (len(run()), witness.calls()) == (59, {})


def test_the_same_call_gets_past_a_run_in_which_no_record_was_good(witness, work):
    witness.fail_at("map", 0)
    with pytest.raises(JobError, match="no record is good"):
        steps(witness).run([0], workers=1, skip_errors=9, checkpoint=work)
    witness.calls()
    assert len(steps(witness).run([0], workers=1, skip_errors=9, checkpoint=work)) == 1


@pytest.mark.parametrize("where", [{"workers": 1}, {"workers": 2}, {"workers": 2, "partitions": 1}])
def test_callbacks_that_keep_state_are_not_saved(witness, work, said, where):
    def run():
        seen = set()

        def first_of_each(index, word):
            witness.call("map", index, stops=index == 1)
            if word not in seen:
                seen.add(word)
                yield word, index

        return list(Job().map(first_of_each).run(list("ababca"), checkpoint=work, **where))

    witness.fail_at("map", 5)
    with pytest.raises(JobError):
        run()
    witness.calls()
    assert run() == [("a", 0), ("b", 1), ("c", 4)]
    if where == {"workers": 1}:
        assert said() == [
            "stage 1 and any later ones are not saved, because its callbacks change 'seen'"
        ]


def test_a_lazily_filled_cache_is_saved_on_workers(witness, work):
    cache = {}

    def mapper(index, word):
        witness.call("map", index)
        if word not in cache:
            cache[word] = word.upper()
        yield cache[word], 1

    job = Job().map(mapper).fold(agg.sum)
    for _ in range(2):
        witness.calls()
        assert job.run(list("abab"), workers=2, checkpoint=work).to_dict() == {"A": 2, "B": 2}
    assert witness.calls() == {}


def test_what_cannot_be_compared_is_not_saved(work, said, capsys):
    source = (n for n in range(9))
    job = Job().map(lambda index, _: [(index, next(source))])
    assert [list(job.run(["ab"], workers=1, checkpoint=work)) for _ in "12"] == [
        [(0, 0)],
        [(0, 1)],
    ]
    doubt = "because the variable source holds a generator, whose contents cannot be compared"
    assert said() == [f"stage 1 and any later ones are not saved, {doubt}"] * 2
    job.explain([1], workers=1, checkpoint=work)
    assert f"but not from stage 1 on, {doubt}" in capsys.readouterr().out


def test_classes_and_markers_in_saved_records_are_those_of_the_new_run(witness, work):
    def job():
        missing = object()

        class Kind(enum.Enum):
            ODD = 1

        @dataclasses.dataclass(frozen=True)
        class Key:
            rest: int
            kind: Kind = Kind.ODD

        def mapper(index, _):
            witness.call("map", index, stops=True)
            yield Key(index % 2), (missing, str(index) * 70_000)

        def reducer(key, values):
            yield key.rest, (key.kind is Kind.ODD, [marker is missing for marker, _ in values])

        return Job().map(mapper).reduce(reducer)

    witness.fail_at("map", 2)
    with pytest.raises(JobError):
        job().run(range(4), workers=1, checkpoint=work)
    witness.calls()
    found = job().run(range(4), workers=2, checkpoint=work).to_dict()
    assert (found, witness.calls()) == (dict.fromkeys([0, 1], (True, [True, True])), {"map": 2})


def test_jobs_that_feed_each_other_share_a_folder(witness, work, said):
    def double(key, value):
        witness.call("map", value)
        yield key, 2 * value

    def rounds():
        pairs = {"a": 1}
        for _ in range(4):
            pairs = Job().map(double).run(pairs, workers=1, checkpoint=work)
        return list(pairs)

    witness.fail_at("map", 8)
    with pytest.raises(JobError):
        rounds()
    witness.calls()
    assert (rounds(), witness.calls(), said()) == ([("a", 16)], {"map": 1}, [])


def test_a_task_goes_on_in_the_round_of_its_loop(witness, work):
    def run():
        task = MapReduceTask(verbose=False, workers=1, checkpoint=work)
        with task.repeated() as loop:

            @loop.map
            def grow(key, value):
                witness.call("map", value)
                if value == 5:
                    loop.stop()
                yield key, value + 1

        return task([0])

    witness.fail_at("map", 3)
    with pytest.raises(JobError):
        run()
    witness.calls()
    assert (run(), witness.calls()) == ([(0, 5)], {"map": 3})
    assert (run(), witness.calls()) == ([(0, 5)], {})
    with pytest.raises(daskmr.PlanError, match="verbose=False"):
        task = MapReduceTask(checkpoint=work)
        task.map(lambda key, value: None)
        task([0])


def test_a_task_keeps_its_map_between_one_worker_and_several(witness, work, said):
    task, shared = MapReduceTask(verbose=False, checkpoint=work), [1]
    task.map(lambda index, word: witness.call("map", word) or [(word, shared[0])])
    task.reduce(lambda word, ones: [(word, sum(ones) * shared[0])])
    for workers, calls in (2, {"map": 3}), (1, {}), (2, {}):
        assert (task(list("bab"), workers=workers), witness.calls()) == (
            [("b", 2), ("a", 1)],
            calls,
        )
    assert {line.endswith("between one worker and several") for line in said()} == {True}


def test_a_pipeline_is_saved_for_as_long_as_its_seed_gives_the_same(witness, work, said):
    def run(seed):
        with daskmr.process(workers=1, checkpoint=work) as p:
            p.seed(seed)
            p.map(lambda word: witness.call("map", word) or daskmr.emit(word, 1))
            p.reduce(lambda word, ones: sum(ones))
        return list(p.result), witness.calls()

    assert run(list("bab")) == ([("b", 2), ("a", 1)], {"map": 3})
    assert run(list("bab")) == ([("b", 2), ("a", 1)], {})
    rest = iter(["c", None])
    assert run(lambda: next(rest)) == ([("c", 1)], {"map": 1})
    assert said() == ["stage 1 and any later ones run again, because the input has changed"]


def test_an_mrjob_keeps_its_map_if_its_reducer_is_mended_but_not_its_file(
    witness, work, numbers, tmp_path
):
    def run(finish, *flags):
        class Totals(MRJob):
            def steps(self):
                return [MRStep(mapper=self.parse, reducer=self.total)]

            def parse(self, _, line):
                witness.call("map", line)
                with open("extra") as file:
                    yield "all", int(line) + int(file.read())

            def total(self, key, values):
                yield key, finish(values)

        job = Totals(
            [*flags, str(numbers), "--checkpoint", str(work), "--files", str(tmp_path / "extra")]
        )
        with job.make_runner() as runner:
            runner.run()
            return dict(job.parse_output(runner.cat_output()))["all"], witness.calls()

    (tmp_path / "extra").write_text("0")
    assert run(sum) == (1770, {"map": 60})
    assert run(max, "-r", "inline") == (59, {})
    (tmp_path / "extra").write_text("1")
    assert run(max, "-r", "inline") == (60, {"map": 60})


@pytest.mark.parametrize(
    ("first_line", "is_absolute", "stage"),
    [("", False, 2), ("", True, 2), ("import last\n", False, 1)],
)
def test_a_program_runs_again_if_it_names_the_script_that_was_mended(
    work, tmp_path, monkeypatch, said, first_line, is_absolute, stage
):
    class Programs(MRJob):
        def steps(self):
            python = shlex.quote(sys.executable)
            return [MRStep(mapper_cmd=f"{python} first.py", reducer_cmd=f"{python} {last}")]

    last = shlex.quote(str(tmp_path / "last.py")) if is_absolute else "last.py"

    monkeypatch.chdir(tmp_path)
    (tmp_path / "first.py").write_text(f"{first_line}print('a')")
    for word in "bc":
        (tmp_path / "last.py").write_text(f"if __name__ == '__main__': print({word!r})")
        with Programs(
            ["-r", "inline", "first.py", "--checkpoint", str(work)]
        ).make_runner() as runner:
            runner.run()
            assert b"".join(runner.cat_output()).split() == [word.encode()]
    assert [line.split()[1] for line in said()] == [str(stage)]


SCRIPT = """
import dataclasses, daskmr

def reducer(key, values):
    {body}

@dataclasses.dataclass(frozen=True)
class Word:
    text: str

STOP = set("the a of to in".split())

def mapper(_, line):
    print("mapped")
    yield from ((Word(word), 1) for word in line.split() if word not in STOP)

job = daskmr.Job().map(mapper).reduce(reducer)
"""


def test_the_command_keeps_the_map_of_an_edited_script_in_a_new_process(tmp_path):
    (tmp_path / "text").write_text("to be or not to be")
    runs = []
    for seed, body in enumerate(
        ["yield 1 / 0", "assert type(key) is Word\n    yield key.text, len(values)"]
    ):
        (tmp_path / "words.py").write_text(SCRIPT.format(body=body))
        command = [sys.executable, "-m", "daskmr", "run", "words.py", "text", "--workers=1"]
        environment = os.environ | {"PYTHONHASHSEED": str(seed)}
        options = {"cwd": tmp_path, "env": environment, "capture_output": True, "text": True}
        runs.append(subprocess.run([*command, "--checkpoint=work"], check=False, **options))
    assert "mapped" in runs[0].stderr and "ZeroDivisionError" in runs[0].stderr
    assert runs[1].stderr.splitlines() == [
        "daskmr: checkpoint work: going on from the work that is saved there",
        "daskmr: checkpoint work: stage 2 and any later ones run again, because the code of "
        "reducer has changed",
    ]
    assert sorted(runs[1].stdout.split("\n")) == ["", "be\t2", "not\t1", "or\t1"]
    format_file = tmp_path / "work" / "_daskmr-checkpoint" / "format.json"
    assert json.loads(format_file.read_text())["format"] == 1
