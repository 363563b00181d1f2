"""An ``MRJob`` as a command, through its runner, by hand, and as a native ``Job``."""

import io
import os
import subprocess
import sys
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass
from io import BytesIO, StringIO
from pathlib import Path
from random import random
from typing import NamedTuple

import cloudpickle
import pytest

from daskmr import CheckError, JobError, OutputError, PlanError
from daskmr.mrjob import compat, util
from daskmr.mrjob.job import MRJob
from daskmr.mrjob.parse import parse_mr_job_stderr
from daskmr.mrjob.protocol import PickleProtocol, RawProtocol
from daskmr.mrjob.step import StepFailedException
from tests.mrjob.both_libraries import pairs, run

SCRIPT = """
import logging
import sys

import mrjob.protocol
from mrjob.job import MRJob

log = logging.getLogger(__name__)

class Lengths(MRJob):
    OUTPUT_PROTOCOL = mrjob.protocol.JSONProtocol

    def mapper(self, _, line):
        import sibling
        from mrjob.compat import jobconf_from_env

        assert jobconf_from_env.__module__ == "daskmr.mrjob.compat"
        print("printed", line)
        log.info("logged %s", line)
        self.increment_counter("lines", "read")
        yield sibling.length(line), 1

    def reducer(self, length, ones):
        yield length, sum(ones)

if __name__ == "__main__":
    Lengths.run()
"""


class Halves(MRJob):
    def mapper_init(self):
        self.increment_counter("tasks", "started")

    def mapper(self, key, line):
        assert key is None
        yield int(line) % 2, int(line)

    def combiner(self, parity, numbers):
        yield parity, sum(numbers)

    reducer = combiner


@pytest.fixture
def command(monkeypatch, capsysbinary):
    """Run ``Halves.run()`` as a command. Return the status, stdout and stderr."""

    def call(*args):
        monkeypatch.setattr(sys, "argv", ["halves.py", *map(str, args)])
        status = 0
        try:
            Halves.run()
        except SystemExit as exit:
            status = exit.code
        out, err = capsysbinary.readouterr()
        return status, out.decode(), err.decode()

    return call


@pytest.fixture
def numbers(tmp_path):
    (tmp_path / "numbers.txt").write_text("1\n2\n3\n")
    return tmp_path / "numbers.txt"


def test_an_unchanged_script_runs_on_the_pool_through_the_alias(tmp_path):
    (tmp_path / "job.py").write_text(SCRIPT)
    (tmp_path / "sibling.py").write_text("length = len\n")
    start = (
        "import runpy, sys; from daskmr.mrjob.alias import install; install();"
        f"sys.path.insert(0, {str(tmp_path)!r}); runpy.run_path('job.py', run_name='__main__')"
    )
    done = subprocess.run(
        [sys.executable, "-c", start, "--num-cores=2"],
        input=b"ab\nc\nde",
        capture_output=True,
        cwd=tmp_path,
    )
    said = done.stderr.decode().replace("\r", "")
    assert (done.returncode, done.stdout) == (0, b"1\t1\n2\t2\n"), said
    assert {"printed ab", "logged de"} <= set(said.splitlines())
    assert "\nCounters: 1\n\tlines\n\t\tread=3\n" in said


def test_output_goes_to_stdout_or_to_a_folder(command, numbers, tmp_path):
    expected, out = "0\t2\n1\t4\n", tmp_path / "out.d"
    assert command(numbers, "-q", "-r", "inline") == (0, expected, "")
    assert command(numbers, "-q", "-r", "inline", "--no-output") == (0, "", "")
    assert command(numbers, "-q", "-r", "inline", "-o", out) == (0, "", "")
    assert (out / "part-00000").read_text() == expected
    assert command(numbers, "-qr", "local", "--output-dir", out, "--cat-output")[1] == expected
    assert command(numbers, "-r", "inline")[2] == "\nCounters: 1\n\ttasks\n\t\tstarted=1\n\n"


def test_failures_end_the_command_with_a_plain_message(command, numbers):
    assert command("missing.txt") == (1, "", "daskmr: missing.txt: no such file or folder\n")
    assert "side.txt: no such file" in command(numbers, "--files", "side.txt")[2]
    assert command("--no-such-flag")[0] == 2
    assert command("-D", "no-value")[0] == 2
    assert "--scheduler ADDRESS" in command("-r", "emr", "--region", "x", numbers)[2]
    status, out, _ = command("--help")
    assert status == 0
    assert "--output-dir" in out


@pytest.mark.parametrize("runner", ["inline", "local"])
def test_a_task_error_shows_the_line_and_only_the_users_frames(runner, command, numbers):
    numbers.write_text("1\ntwo\n")
    status, out, err = command(numbers, "-r", runner)
    assert f"daskmr: step 1 (map 'mapper') failed at {numbers}:2: ValueError" in err
    assert (status, out) == (1, "")
    assert [line.rpartition(" ")[2] for line in err.splitlines() if "File " in line] == ["mapper"]


def test_engine_options(command, numbers):
    assert command(numbers, "-qr", "inline", "--limit=2", "--memory=50MB")[1] == "0\t2\n1\t1\n"
    numbers.write_text("x\n1\n")
    _, out, err = command(numbers, "-r", "inline", "--skip-errors=1")
    assert out == "1\t1\n"
    assert f"skipped {numbers}:1: ValueError" in err
    rejects = numbers.with_name("bad.jsonl")
    assert command(numbers, "-r", "inline", "--skip-errors=50%", "--rejects", rejects)[1] == out
    assert rejects.read_text().count('"record":"x","error":"ValueError') == 1


def test_a_report_is_saved_and_a_bad_name_is_refused_first(command, numbers, tmp_path):
    assert command(numbers, "-r", "inline", "--report", tmp_path / "run.json")[0] == 0
    assert "Halves" in (tmp_path / "run.json").read_text()
    assert "must end in" in command("missing.txt", "--report", "run.txt")[2]


def test_check_passes_a_sound_job_and_finds_a_combiner_that_averages(numbers):
    class Mean(Halves):
        def combiner(self, parity, numbers):
            numbers = list(numbers)
            yield parity, sum(numbers) / len(numbers)

        reducer = combiner

    assert Halves([]).check(numbers)
    with pytest.raises(CheckError):
        Mean([]).check([str(n * n) for n in range(30)])


def test_the_runner_raises_what_mrjob_would():
    with pytest.raises(ValueError, match=r"STDIN:1") as caught:
        run(Halves, stdin=b"x\n")
    assert not isinstance(caught.value, JobError)
    with pytest.raises(StepFailedException, match="Step 1 of 1 failed") as caught:
        run(Halves, "-r", "local", stdin=b"x\n")
    assert isinstance(caught.value.__cause__, ValueError)
    with pytest.raises(ValueError, match="unrecognized arguments: --bad"):
        Halves(["--bad"])


@pytest.mark.parametrize(
    ("result", "message"),
    [([("k", {1})], "not JSON serializable"), ([(b"k", 1)], "not JSON serializable")],
)
def test_what_json_cannot_hold_fails_in_the_mapper(result, message):
    class Gives(Halves):
        def mapper(self, _, line):
            return result

    with pytest.raises(TypeError, match=message):
        run(Gives, "-r", "inline", stdin=b"1\n")


def test_a_returned_pair_and_a_job_without_steps_are_explained():
    class Returns(MRJob):
        def mapper(self, _, line):
            return line, 1

    with pytest.raises(JobError, match="try: yield key, value"):
        run(Returns, "-r", "inline", stdin=b"ab\n")
    with pytest.raises(PlanError, match="has no steps"):
        run(MRJob)


def test_the_runner_gives_pairs_counters_and_a_folder_and_cleans_up(numbers):
    job, before = (
        Halves([str(numbers), "-r", "inline"]),
        (os.getcwd(), dict(os.environ), sys.stdout),
    )
    with job.make_runner() as runner:
        runner.run()
        assert list(job.parse_output(runner.cat_output())) == [(0, 2), (1, 4)]
        folder = Path(runner.get_output_dir())
        assert (folder / "part-00000").read_bytes() == b"".join(runner.cat_output())
        with pytest.raises(ValueError, match="already run"):
            runner.run()
    assert runner.counters() == [{"tasks": {"started": 1}}]
    assert not folder.exists()
    assert (os.getcwd(), dict(os.environ), sys.stdout) == before


def test_a_task_cannot_change_the_file_that_it_was_given(numbers):
    class Overwrites(MRJob):
        def mapper(self, _, line):
            Path("numbers.txt").write_text("gone")

    assert pairs(Overwrites, "--files", numbers, "-r", "inline", stdin=b"x\n") == []
    assert numbers.read_text() == "1\n2\n3\n"


def test_tasks_draw_different_random_numbers():
    class Draws(MRJob):
        def mapper(self, _, line):
            yield random(), None

    assert len(set(pairs(Draws, "--num-cores=2", "--partitions=4", stdin=b"x\n" * 40))) == 40


def test_one_task_by_hand():
    mapper = Halves(["--mapper"]).sandbox(stdin=BytesIO(b"1\r\n2\n"))
    mapper.execute()
    mapper.set_status("done")
    assert mapper.stdout.getvalue() == b"1\t1\n0\t2\n"
    assert parse_mr_job_stderr(mapper.stderr.getvalue()) == {
        "counters": {"tasks": {"started": 1}},
        "statuses": ["done"],
        "other": [],
    }
    reducer = Halves(["--reducer"]).sandbox(stdin=[b"1\t1\n", b"1\t3\n"])
    reducer.run_reducer()
    assert reducer.stdout.getvalue() == b"1\t4\n"
    assert list(reducer.combine_pairs([("a", 1), ("a", 2), ("b", 3)])) == [("a", 3), ("b", 3)]


def test_the_native_job_takes_any_source_of_lines(numbers, where):
    job = Halves([str(numbers)])
    for source in (["1", "2", "3"], numbers, job.to_source()):
        result = job.to_job().run(source, partitions=1, **where)
        assert list(result) == [(0, 2), (1, 4)]
        assert result.counters == {(0, "tasks", "started"): 1}


def test_small_functions_agree_with_mrjob():
    import mrjob.compat
    import mrjob.util

    calls = [
        (util, "file_ext", ".a.tar.gz"),
        (util, "cmd_line", ["a b", 1]),
        (util, "to_lines", [b"a\nb", b"c\nd", b"", b"e"]),
        (compat, "uses_yarn", "0.23.1"),
        (compat, "uses_yarn", "1.0.3"),
        (compat, "version_gte", "2.10", "2.9"),
        (compat, "translate_jobconf", "map.input.file", "2.7"),
        (compat, "translate_jobconf_dict", {"mapreduce.job.reduces": 1}, "1.2"),
        *((compat, "translate_jobconf_for_all_versions", name) for name in compat._NEW_NAMES),
    ]
    for module, name, *args in calls:
        ours = getattr(module, name)(*args)
        theirs = getattr(mrjob.util if module is util else mrjob.compat, name)(*args)
        assert ours == theirs if name != "to_lines" else list(ours) == list(theirs), (name, args)


class Stars(NamedTuple):
    count: int


def test_the_users_classes_can_be_pickled_in_a_task(flags):
    class Pickling(MRJob):
        INTERNAL_PROTOCOL = PickleProtocol

        def mapper(self, _, line):
            yield line, Stars(len(line))

        def reducer(self, line, stars):
            yield line, [each.count for each in stars if type(each) is Stars]

    assert pairs(Pickling, *flags, stdin=b"ab\nab\n") == [("ab", [2, 2])]


def test_a_trace_shows_only_the_jobs_own_methods(capsys):
    class Same(MRJob):
        def reducer(self, key, lines):
            yield "lines", len(list(lines))

    assert pairs(Same, "--trace-key=lines", "-r", "inline", stdin=b"a\n") == [("lines", 1)]
    assert capsys.readouterr().err == "reducer: (None, ['a']) -> ('lines', 1)\n"


def test_explain_follows_the_flags(capsys):
    Halves(["--partitions=3", "--num-cores=5"]).make_runner().explain()
    assert "on 5 local worker processes" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--trace --trace-key a", "give either --trace or --trace-key"),
        ("--workers 0", "must be 1 or more, not 0"),
        ("--cleanup all", "'all' is not one of ALL, "),
        ("--limit few", "invalid number value: 'few'"),
    ],
)
def test_a_bad_flag_is_a_usage_error(flags, message):
    with pytest.raises(ValueError, match=message):
        Halves(flags.split())


def test_a_file_that_was_not_given_to_the_tasks_is_explained(inputs):
    class Opens(Halves):
        def mapper_init(self):
            Path("prose.txt").read_bytes()

    with pytest.raises(FileNotFoundError, match="name the file in --files or FILES"):
        run(Opens, "-r", "inline", stdin=b"1\n")


def test_a_report_that_has_no_place_is_refused_before_the_job_runs(inputs):
    runner = Halves(["--report=prose.txt/run.json", "missing.txt"]).make_runner()
    with pytest.raises(OutputError, match=r"prose\.txt is not a folder"):
        runner.run()


def test_a_job_runs_where_the_streams_take_only_text(tmp_path):
    class Echo(MRJob):
        OUTPUT_PROTOCOL = RawProtocol

        def mapper(self, _, line):
            self.increment_counter("lines", "read")
            yield line, line

    (tmp_path / "in").write_text("é\n", "utf-8")
    with redirect_stdout(StringIO()) as out, redirect_stderr(StringIO()) as err:
        Echo(["-r", "inline", "--no-conf", str(tmp_path / "in")]).run_job()
    assert out.getvalue() == "é\té\n"
    assert "read=1" in err.getvalue()


def test_the_files_of_a_native_job_travel_with_it(numbers):
    class Reads(MRJob):
        def mapper(self, _, name):
            yield name, Path(name).read_text()

    sent = cloudpickle.dumps(Reads(["--files", str(numbers)]).to_job())
    numbers.unlink()
    result = cloudpickle.loads(sent).run(["numbers.txt"], workers=1)
    assert list(result) == [("numbers.txt", "1\n2\n3\n")]


def test_one_name_cannot_be_both_a_file_and_an_unpacked_archive(inputs):
    with pytest.raises(PlanError, match=r"the file .* and the archive .* are both 'side\.zip'"):
        run(Halves, "--files=side.zip", "--archives=side.zip", stdin=b"1\n")


def test_a_job_without_output_is_cleaned_up_as_a_success(tmp_path):
    args = ["-r", "inline", "--cleanup-on-failure=NONE", f"--local-tmp-dir={tmp_path}"]
    with Halves(args).sandbox().make_runner() as runner:
        runner.run()
        assert os.listdir(tmp_path)
    assert os.listdir(tmp_path) == []


def test_a_character_may_be_written_in_two_pieces(capsys):
    class Writes(MRJob):
        def mapper(self, _, line):
            sys.stderr.buffer.write(b"caf\xc3")
            sys.stderr.buffer.write(b"\xa9 \xc3")

    assert pairs(Writes, "-r", "inline", stdin=b"x\n") == []
    assert capsys.readouterr().err == "café \\xc3\n"


def test_a_skipped_record_is_told_once_and_not_under_quiet(command, numbers):
    numbers.write_text("x\n1\n")
    assert command(numbers, "-r", "inline", "--skip-errors=1")[2].count(f"{numbers}:1") == 1
    assert command(numbers, "-qr", "inline", "--skip-errors=1") == (0, "1\t1\n", "")


@pytest.mark.parametrize("names", ["ab", "ba"])
def test_a_failing_mapper_init_is_not_skipped_as_a_bad_record(names, tmp_path):
    class Starts(MRJob):
        def mapper_init(self):
            if compat.jobconf_from_env("map.input.file").endswith("b"):
                raise LookupError("no table")

        def mapper_final(self):
            yield "finished", 1

    for name in names:
        (tmp_path / name).write_text("line\n")
    paths = [tmp_path / name for name in names]
    with pytest.raises(LookupError, match="no table"):
        run(Starts, *paths, "-r", "inline", "--partitions=1", "--skip-errors=9")


def test_a_frozen_exception_is_located_too():
    @dataclass(frozen=True)
    class Refused(Exception):
        line: str

    class Refuses(MRJob):
        def mapper(self, _, line):
            raise Refused(line)

    with pytest.raises(JobError, match="STDIN:1") as caught:
        run(Refuses, "-r", "inline", stdin=b"a\n")
    assert caught.value.__cause__ == Refused("a")


def test_a_file_for_the_tasks_may_have_a_hash_in_its_path(tmp_path):
    class Reads(MRJob):
        def mapper(self, _, line):
            yield line, Path("stop.txt").read_text()

    (tmp_path / "C#").mkdir()
    (stop := tmp_path / "C#" / "stop.txt").write_text("the")
    assert pairs(Reads, "-r", "inline", "--files", stop, stdin=b"a\n") == [("a", "the")]


def test_the_names_of_counters_cannot_steer_a_terminal():
    class Counts(MRJob):
        def mapper(self, _, line):
            self.increment_counter(line, line)

    job = Counts(["-r", "inline"]).sandbox(stdin=BytesIO(b"\x1b[2J\n"))
    job.run_job()
    assert b"\t\\x1b[2J\n\t\t\\x1b[2J=1\n" in job.stderr.getvalue()


def test_a_line_that_a_task_leaves_open_is_not_held_back(monkeypatch):
    # A mapper that captured `capsys` would have all of pytest's objects watched.
    monkeypatch.setattr(sys, "stderr", shown := io.StringIO())

    class Prompts(MRJob):
        def mapper(self, _, line):
            print("(Pdb) ", end="", flush=True)
            yield "prompt", shown.getvalue()
            print("." * 2**18, end="")
            yield "dots", shown.getvalue().count(".")
            print("reporter:counter:lines,", end="", flush=True)
            print("read,1")

    output, counters = run(Prompts, "-r", "inline", stdin=b"a\n")
    assert output == b'"prompt"\t"(Pdb) "\n"dots"\t262144\n'
    assert counters == [{"lines": {"read": 1}}]


def test_a_limit_reads_no_more_of_standard_input_than_it_needs():
    lines = iter([b"1\n", b"2\n", b"3\n"])
    job = Halves(["-r", "inline", "--limit", "2"]).sandbox(stdin=lines)
    job.run_job()
    assert job.stdout.getvalue() == b"0\t2\n1\t1\n"
    assert list(lines) == [b"3\n"]
