import gzip
import re
import subprocess
import sys

import pytest

import daskmr
from daskmr.cli import main
from daskmr.debug.exits import explaining
from daskmr.mrjob.job import MRJob

NATIVE = """
import os
from daskmr import agg
from daskmr import Job, count

print("loading")

def words(path, line):
    print("from print")
    os.write(1, b"from a descriptor\\n")
    count("lines\\x1b")
    for word in line.split():
        yield word, 1 // (word != "boom")

job = Job().map(words).fold(agg.sum).sort()
echo = Job().map(lambda path, record: [(path, record)])

if __name__ == "__main__":
    raise SystemExit("this is for python itself")
"""

FOR_MRJOB = """
from mrjob.job import MRJob

class Scaled(MRJob):
    def configure_args(self):
        super().configure_args()
        self.add_passthru_arg("--format", type=int, default=1)

    def mapper(self, _, line):
        print("from print")
        for word in line.split():
            yield word, self.options.format // (word != "boom")

    def reducer(self, word, counts):
        yield word, len(list(counts)) * self.options.format

    combiner = reducer

if __name__ == "__main__":
    Scaled.run()
    print("the script's own last line")
"""

LOCKING = """
import dataclasses, threading, time
from daskmr import Job

lock = threading.Lock()

@dataclasses.dataclass(frozen=True)
class Length:
    n: int

def lengths(path, line):
    with lock:
        time.sleep(0.2)
        yield Length(len(line)), 1

job = Job().map(lengths).reduce(lambda key, ones: [(key == Length(3), sum(ones))])
"""

OTHERS = """
from daskmr import MapReduceTask, emit, process

task = MapReduceTask()
task.map(lambda path, line: [(len(line), None)])
pipeline = process(workers=1)
pipeline.map(lambda line: emit(line, n=1))
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    files = {"native.py": NATIVE, "scaled.py": FOR_MRJOB, "others.py": OTHERS}
    for name, text in {**files, "in.txt": "b a\nb b\n", "bad.txt": "a\nboom\n"}.items():
        (tmp_path / name).write_text(text)
    monkeypatch.chdir(tmp_path)
    return tmp_path


def command(line, stdin="", status=0):
    done = subprocess.run(
        [sys.executable, "-m", "daskmr", *line.split()], input=stdin, capture_output=True, text=True
    )
    assert done.returncode == status, done.stderr
    return done.stdout, done.stderr


def test_version():
    assert command("--version")[0] == f"daskmr {daskmr.__version__}\n"


def test_flags_shape_the_output_and_set_bad_records_aside(folder):
    shape = "--output-format csv --key-as word --value-as n --partition-by n --exact"
    skipping = "--skip-errors 0.5 --rejects bad.jsonl"
    command(f"run native.py - --workers 1 -o table {shape} {skipping}", stdin="=a b b\nboom\n")
    assert (folder / "table/n=1/part-00000.csv").read_text() == "word\n=a\n"
    assert (folder / "table/n=2/part-00000.csv").read_text() == "word\nb\n"
    assert '"place":"<stdin>:2","record":"boom"' in (folder / "bad.jsonl").read_text()


def test_only_data_reaches_stdout(folder):
    line = "run native.py in.txt - --workers 2 --skip-errors 1 --trace-key c --report run.html"
    out, err = command(line, stdin="c a\nboom\n")
    assert out == "a\t2\nb\t3\nc\t1\n"
    assert "loading\n" in err
    assert err.count("from print") == err.count("from a descriptor") == 4
    assert "words: ('<stdin>', 'c a') -> ('c', 1)\n" in err
    assert "daskmr: skipped <stdin>:2: ZeroDivisionError" in err
    assert err.count("skipped") == 1
    assert "daskmr: counter lines\\x1b: 3\n" in err
    assert "map words" in (folder / "run.html").read_text(encoding="utf-8")


def test_format_encoding_limit_and_output(folder):
    (folder / "in.dat").write_bytes("name\ncafé\ntea\n".encode("cp1252"))
    options = "--format csv --encoding cp1252 --limit 1 -o out.tsv --workers 1"
    assert command(f"run {options} native.py:echo in.dat")[0] == ""
    assert (folder / "out.tsv").read_text(encoding="utf-8") == 'in.dat\t{"name":"café"}\n'


def test_it_is_quiet_when_its_reader_leaves(folder):
    (folder / "long.txt").write_text("line\n" * 100_000)
    line = [sys.executable, "-m", "daskmr", "run", "native.py:echo", "long.txt", "--workers=1"]
    with subprocess.Popen(line, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as run:
        assert run.stdout.readline() == "long.txt\tline\n"
        run.stdout.close()
        assert run.stderr.read() == "loading\n"
    assert run.returncode == 0


def test_a_failure_on_a_cluster_is_debugged_here(cluster, folder):
    line = f"run native.py {folder / 'bad.txt'} --pdb --scheduler {cluster.scheduler.address}"
    out, err = command(line, stdin="p word * 2\nquit\n", status=1)
    assert out == ""
    assert "bad.txt:2: ZeroDivisionError" in err
    assert "(Pdb) 'boomboom'" in err
    assert err.count("  File ") == 1


def test_standard_input_has_the_format_of_a_compressed_input(folder):
    (folder / "rows.csv.gz").write_bytes(gzip.compress(b"a\n1\n"))
    out, _ = command("run native.py:echo rows.csv.gz - --workers 1", stdin="a\n2\n")
    assert out == 'rows.csv.gz\t{"a":"1"}\n<stdin>\t{"a":"2"}\n'


def test_standard_input_reaches_a_cluster(cluster):
    line = f"run native.py:echo --format jsonl --scheduler {cluster.scheduler.address}"
    assert command(line, stdin='{"a": 1}\n')[0] == '<stdin>\t{"a":1}\n'


def test_an_mrjob_script_runs_unchanged_with_its_own_options():
    out, err = command("run scaled.py --format 3 -r inline", stdin="a\n")
    assert out == '"a"\t3\nthe script\'s own last line\n'
    assert "from print" in err


def test_an_mrjob_can_be_traced_and_debugged():
    out, err = command("run scaled.py:Scaled bad.txt --trace --pdb", "p word * 2\n", status=1)
    assert out == ""
    assert "mapper: ('bad.txt', 'a') -> ('a', 1)" in err
    assert "(Pdb) 'boomboom'" in err


def test_a_task_and_a_pipeline_run_too():
    assert command("run others.py:task", "ab\n") == (
        "2\n",
        "lambda: ('<stdin>', 'ab') -> (2, None)\n",
    )
    assert command("run others.py:pipeline --limit 1", "ab\ncd\n")[0] == 'ab\t{"n":1}\n'


def test_keys_of_a_class_that_each_worker_imports_for_itself_meet(folder):
    (folder / "locking.py").write_text(LOCKING)
    assert command("run locking.py in.txt --workers 2")[0] == "True\t2\n"


def test_explain():
    assert "stage 1: map words, fold sum\n" in command("explain native.py in.txt")[0]


def test_check():
    out, err = command("check native.py in.txt")
    assert out.startswith("step 1 (map words) passed on 2 pairs\n")
    assert err == "loading\n"
    _, err = command("check scaled.py", stdin="b a\nb b\n", status=1)
    assert err.startswith("daskmr: step 1 (combine 'reducer') changes the answer\n")


@pytest.mark.parametrize(
    ("script", "message"),
    [
        (None, "daskmr: there is no Python file 'job.py'"),
        ("x = 1", "daskmr: job.py has no job;"),
        (OTHERS, "several jobs; choose one of job.py:task, job.py:pipeline"),
        ("def f(:", "SyntaxError"),
        ("import no_such_module", "line 1, in <module>"),
        ("import daskmr\ndaskmr.Job().map(len)", "daskmr.Job().map(len)\ndaskmr: map takes a"),
    ],
    ids=["missing", "empty", "several", "syntax", "import", "plan"],
)
def test_a_mistake_in_the_script_is_shown_without_our_frames(folder, script, message):
    if script:
        (folder / "job.py").write_text(script)
    _, err = command("run job.py in.txt", status=1)
    # Python 3.13 underlines a call even where it is the whole line.
    assert message in re.sub(r"(?m)^ +[~^]+\n", "", err)
    assert all("job.py" in line for line in err.splitlines() if line.startswith("  File "))


def test_the_job_is_never_taken_for_its_own_input():
    out, err = command("run in.txt native.py", status=1)
    assert (out, err) == (
        "",
        "daskmr: in.txt is not Python; the job's file comes before its inputs\n",
    )
    assert "put the job's file first" in command("run --workers 1 in.txt native.py", status=2)[1]


def test_flags_give_a_mapper_retries_a_time_out_and_concurrency(folder):
    (folder / "late.py").write_text(
        "import time, daskmr\njob = daskmr.Job().map(lambda path, line: time.sleep(100))"
    )
    line = "run late.py in.txt --workers 1 --retries 1 --timeout 0.05 --concurrency 2"
    expected = "in.txt:1: TimeoutError: the call took more than 0.05 s (on the last of 2 tries)"
    assert expected in command(line, status=1)[1]


@pytest.mark.parametrize("line", ["run native.py", "run native.py -", "stream -mapper cat"])
def test_a_closed_standard_input_is_named(line, monkeypatch, capfd):
    for name, value in {"stdin": None, "argv": ["daskmr"], "path": list(sys.path)}.items():
        monkeypatch.setattr(sys, name, value)
    with pytest.raises(SystemExit):
        main(line.split())
    assert "standard input is closed" in capfd.readouterr().err


@pytest.mark.parametrize("flags", [[], ["--mapper"]])
def test_a_closed_standard_output_is_named_to_an_mrjob(flags, monkeypatch):
    class Echo(MRJob):
        def mapper(self, key, value):
            yield key, value

    monkeypatch.setattr(sys, "stdout", None)
    with pytest.raises(daskmr.OutputError, match="standard output is closed"):
        Echo(["scaled.py", *flags]).execute()


def test_an_error_without_frames_of_the_users_is_printed_once(capsys):
    with pytest.raises(SystemExit), explaining():
        daskmr.Job().fold(daskmr.agg.sum).run(["a"], workers=1)
    assert capsys.readouterr().err.count("TypeError: cannot sum 'a'") == 1
