"""``daskmr stream``, with programs as people write and save them."""

import gzip
import os
import random
import shlex
import signal
import subprocess
import sys
import zipfile
from collections import Counter
from io import BytesIO, TextIOWrapper
from pathlib import Path
from types import SimpleNamespace

import pytest

from daskmr.cli import main
from tests.waiting import have_ended, until

COMPARATOR = "org.apache.hadoop.mapred.lib.KeyFieldBasedComparator"
WORDS = """import sys
for line in sys.stdin.buffer:
    for word in line.split(): sys.stdout.buffer.write(word + b'\\t1\\n')"""
TOTALS = """from itertools import groupby
for key, rows in groupby((line.split(b'\\t') for line in I), lambda row: row[0]):
    O.write(b'%b\\t%d\\n' % (key, sum(int(row[1]) for row in rows)))"""
posix = pytest.mark.skipif(os.name != "posix", reason="needs signals and sh")


def python(code):
    """Return a command. Its code has the three streams as I, O and E."""
    streams = "import os, sys\nI, O, E = sys.stdin.buffer, sys.stdout.buffer, sys.stderr.buffer\n"
    return shlex.join([sys.executable, "-Sc", streams + code])


CAT = python("O.write(I.read())")


@pytest.fixture
def stream(tmp_path, monkeypatch, capsysbinary):
    """Run the command, in a folder of its own and by default in this process."""
    monkeypatch.chdir(tmp_path)

    def run(*words, data=None, where=("--workers", "1")):
        if data is not None:
            Path("in.txt").write_bytes(data)
            words = "in.txt", *words
        try:
            main(["stream", *map(str, words), *where])
            status = 0
        except SystemExit as end:
            status = end.code
        out, err = capsysbinary.readouterr()
        return SimpleNamespace(status=status, out=out, err=err.decode())

    return run


def parts(folder):
    return [path.read_bytes() for path in sorted(Path(folder).glob("part-*"))]


def test_each_key_is_whole_and_in_order_in_one_reducer_whatever_its_bytes(stream, where):
    rng = random.Random(1)
    known = [rng.randbytes(rng.randint(1, 12)).translate(None, b" \t\n\r\v\f") for _ in range(300)]
    words = rng.choices(list(filter(None, known)), k=9000)
    Path("map.py").write_text(WORDS)
    client = where.get("client")
    flags = ["--scheduler", client.scheduler.address] if client else ["--workers", where["workers"]]
    done = stream(
        *("--mapper", "map.py", "--reducer", python(TOTALS), "--reducers", 2, "--partitions", 2),
        *("-o", "out"),
        data=b"first\n" + b"\n".join(words),
        where=list(map(str, flags)),
    )
    counts = sorted(Counter([b"first", *words]).items())
    assert (done.status, done.out, len(parts("out")), all(parts("out"))) == (0, b"", 2, True)
    assert b"".join(parts("out")) == b"".join(b"%b\t%d\n" % pair for pair in counts)


def test_one_reducer_gets_every_line_as_it_was_written_and_ties_in_input_order(stream):
    program = python("O.write(b'%r' % I.read())")
    data = b"b\t2\nno tab\na\t\n\nb\t1\na b\tc\td\nb\n"
    done = stream("--reducer", program, "--partitions", 3, data=data)
    assert done.out == b"%r\n" % b"\na\t\na b\tc\td\nb\t2\nb\t1\nb\nno tab\n"


def test_with_no_reducer_only_hadoops_spelling_sorts(stream):
    data = b"b\na\n"
    assert stream("--mapper", CAT, data=data).out == data
    assert stream("-mapper", CAT, data=data).out == b"a\nb\n"
    assert stream("-mapper", CAT, "-reducer", "NONE", data=data).out == data
    assert stream("--reducer", "missing", "-D", "mapred.reduce.tasks=0", data=data).out == data


def test_a_combiner_gets_sorted_runs_that_fit_the_budget(stream):
    checked = "keys = [line.split()[0] for line in I]\nassert keys == sorted(keys)\n"
    combiner = python(f"{checked}print('lines', len(keys), sep='\\t')")
    data = b"".join(b"%d\t1\n" % (n * 7919 % 1000) for n in range(40_000))
    counts = stream("--combiner", combiner, "--memory", "8MB", data=data).out.split()[1::2]
    assert len(counts) > 1
    assert sum(map(int, counts)) == 40_000


def test_a_whole_hadoop_command_with_a_secondary_sort(stream):
    Path("a.txt").write_text("x.9.a.b\ny.1\nx.10.c\n")
    Path("b.txt").write_text("y.2.d\nx.-1.e\n")
    done = stream(
        *("-D", "stream.map.output.field.separator=.", "-Dstream.num.map.output.key.fields=2"),
        *("-D", "map.output.key.field.separator=.", "-jobconf", "num.key.fields.for.partition=1"),
        *("-D", f"mapred.output.key.comparator.class={COMPARATOR}"),
        *("-D", "mapreduce.partition.keycomparator.options=-k2,2nr", "-libjars", "x.jar"),
        *("-D", "mapreduce.output.textoutputformat.separator=,"),
        *("-input", "a.txt,b.txt", "-output", "out", "-numReduceTasks", 3, "-reducer", CAT),
        *("-mapper", "org.apache.hadoop.mapred.lib.IdentityMapper"),
        *("-partitioner", "org.apache.hadoop.mapred.lib.KeyFieldBasedPartitioner"),
    )
    assert done.err == "daskmr: ignoring -libjars, which has no meaning here\n"
    # Java's hashes of "x" and "y" are 120 and 121.
    assert parts("out") == [b"x.10,c\nx.9,a.b\nx.-1,e\n", b"y.2,d\ny.1\n", b""]


def test_a_mapper_runs_for_each_file_with_its_name_and_the_settings_in_its_environment(stream):
    names = "$(touch oops); 'a'.txt", "empty.txt", "z.gz"
    for name, data in zip(names, [b"1\n2\n", b"", gzip.compress(b"3\n")]):
        Path(name).write_bytes(data)
    variables = (
        "mapreduce_map_input_file",
        "map_input_file",
        "my_setting",
        "OWN",
        "mapred_task_is_map",
    )
    code = f"print(*map(os.getenv, {variables}), sys.argv[1:], len(I.readlines()), sep='|')"
    done = stream("--mapper", python(code), "-D", "my.setting=a=b", "-cmdenv", "OWN=$x y", *names)
    assert done.out.decode().splitlines() == [
        f"file://{name}|file://{name}|a=b|$x y|true|[]|{lines}"
        for name, lines in zip(names, [2, 0, 1])
    ]
    assert not Path("oops").exists()


def test_a_small_file_is_cut_only_if_that_is_asked_for(stream):
    count = "--mapper", python("print(len(I.readlines()))")
    assert stream(*count, data=b"a\nb\n", where=["--workers", "2"]).out == b"2\n"
    assert stream(*count, "in.txt", "-D", "mapred.map.tasks=2", "--cut-files").out == b"1\n1\n"
    assert stream(*count, "in.txt", "--partitions", 2, "--whole-files").out == b"2\n"
    assert stream(*count, "in.txt", "--limit", 1).out == b"1\n"


TABLE = b"n,kind\n" + b"".join(b"%d,k%d\n" % (n, n % 7) for n in range(3000))
#: A mapper, and whether it can be given pieces of a file.
MAPPERS = {
    "skips a header": ("next(sys.stdin)\nfor x in sys.stdin: sys.stdout.write(x)", True),
    "takes names from it, and counts": (
        "for row in csv.DictReader(sys.stdin): print(row['n']); "
        "sys.stderr.write('reporter:counter:G,n,1\\n')",
        True,
    ),
    "ends no line": ("for x in sys.stdin: print(x[0], end='')", False),
    "has a limit of more than a piece": ("sys.stdout.writelines([*sys.stdin][:2500])", False),
    "remembers a far line for a rare one": (
        "last = ''\nfor x in sys.stdin:\n if x[:4] == '800,': last = x\n"
        " if x[:5] == '2900,': print(last + x)",
        False,
    ),
    "adds up": ("print(len(sys.stdin.readlines()))", False),
}


@pytest.mark.parametrize("name", MAPPERS)
def test_a_mapper_gives_what_it_would_for_the_whole_file(stream, name):
    code, is_cut = MAPPERS[name]
    mapper = "--mapper", shlex.join([sys.executable, "-Sc", f"import csv, sys\n{code}"])
    whole = stream(*mapper, "-o", "whole", data=b"\xef\xbb\xbf" + TABLE.replace(b"\n", b"\r\n"))
    cut = stream(*mapper, "-o", "cut", "--partitions", 2, "in.txt")
    assert b"".join(parts("cut")) == b"".join(parts("whole")) != b""
    assert len(parts("cut")) == (2 if is_cut else 1)
    assert cut.err.endswith(whole.err)
    assert ("giving each whole file" in cut.err) == (not is_cut)


@pytest.mark.parametrize("data", [b'n\n"' + b"x\n" * 99 + b'"\n', b'"\n",n\n' + b"1,2\n" * 99])
def test_a_row_of_csv_is_not_cut_between_mappers(stream, data):
    Path("m.py").write_text("import csv, sys\nfor r in csv.DictReader(sys.stdin): print([r['n']])")
    whole = stream("--mapper", "m.py", data=data)
    assert stream("--mapper", "m.py", "in.txt", "--partitions", 2).out == whole.out != b""


def test_a_file_that_is_named_twice_starts_twice(stream):
    mapper = python(MAPPERS["skips a header"][0])
    assert stream("--mapper", mapper, "in.txt", data=b"head\na\n").out == b"a\na\n"


def test_a_mapper_that_stops_reading_gets_the_whole_file(stream, where):
    client = where.get("client")
    flags = ["--scheduler", client.scheduler.address] if client else ["--workers", where["workers"]]
    mapper = python("O.writelines(x for _, x in zip(range(5000), I))")
    data = b"line\n" * 400_000
    done = stream("--mapper", mapper, "--partitions", 2, data=data, where=list(map(str, flags)))
    assert done.out == b"line\n" * 5000
    assert "may remember earlier lines" in done.err


@pytest.mark.parametrize("data", [b"\xef\xbb\xbfa\r\n\r\nb\r\n", b"a\r\rb\r", b"a\n\nb"])
def test_a_file_from_any_system_gives_the_same_lines(stream, data):
    program = python("O.write(b'%r\\r\\nend' % I.read())")
    assert stream("--mapper", program, data=data).out == b"b'a\\n\\nb\\n'\nend\n"


def test_utf_16_is_refused(stream):
    done = stream("--mapper", CAT, data="a\n".encode("utf-16"))
    assert (done.status, done.out) == (1, b"")
    assert "in.txt: this is UTF-16" in done.err


@pytest.mark.parametrize(
    ("name", "text", "command"),
    [
        ("m", b"\xef\xbb\xbf#!/usr/bin/env python\r\nprint('ran')\r\n", "./m"),
        ("bin/m.py", b"#!/no/such/bin/python -S\nprint('ran')\n", "bin/m.py"),
        ("m.py", b"print('ran')\n", "python m.py"),
        pytest.param("m", b"#!/bin/sh\r\necho ran\r\n\r\n", "sh -c './m | cat'", marks=posix),
    ],
)
def test_a_script_runs_however_it_was_saved(stream, monkeypatch, name, text, command):
    monkeypatch.setenv("PATH", os.defpath if "sh" in command else "")
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_bytes(text)
    assert stream("--mapper", command, data=b"").out == b"ran\n"
    assert Path(name).read_bytes() == text


def test_side_files_are_in_the_working_folder_and_no_others(stream):
    for name in "one", "two", "three", "lib/four", "left":
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text(name)
    with zipfile.ZipFile("z.zip", "w") as archive:
        archive.writestr("five", "")
    Path("m.py").write_text("import glob\nprint(*sorted(glob.glob('**', recursive=True)))")
    done = stream(
        *(
            "-input",
            "left",
            "-file",
            "one",
            Path("m.py").resolve(),
            "-mapper",
            Path("m.py").resolve(),
        ),
        *("-files", "two#2,lib", "-archives", "z.zip#z"),
    )
    assert done.out.replace(b"\\", b"/") == b"2 lib lib/four m.py one z z/five\n"
    done = stream("--mapper", python("open('le' + 'ft')"), "left")
    assert "send files there with --files" in done.err


def test_a_program_may_stop_reading_or_write_before_it_reads(stream):
    data = b"line\n" * 200_000
    assert stream("--mapper", python("O.write(I.readline())"), data=data).out == b"line\n"
    eager = python("O.write(b'x' * 10**6 + b'\\n'); O.close(); os.close(1); assert I.read()")
    assert stream("--mapper", eager, "in.txt", "--memory", "8MB").out == b"x" * 10**6 + b"\n"


def test_counters_are_summed_and_a_flood_of_stderr_is_cut_short(stream):
    code = """E.write(b'reporter:counter:G,n,2\\r\\nnoise \\xff\\n' * 50_000 + b'y' * 10**6)
E.write(b'\\nreporter:status:nearly\\nreporter:counter:G,m,-1')"""
    done = stream("--mapper", python(code), "-v", data=b"")
    assert "status: nearly\n" in done.err
    assert "\n  [49,951 earlier lines]\n  noise \\xff\n" in done.err
    assert done.err.endswith("Counters: 2\n\tG\n\t\tm=-1\n\t\tn=100000\n\n")
    assert len(done.err) < 5000


def test_a_failure_has_its_status_and_the_end_of_stderr_and_leaves_no_output(stream):
    Path("r.py").write_text("import sys\nprint(1)\nsys.stderr.write('x\\n' * 99 + 'why')\nexit(3)")
    done = stream("--reducer", "r.py", "-o", "out", data=b"a\n", where=["--workers", "2"])
    assert done.status == 1
    assert done.err.startswith("daskmr: step 1 (reducer 'r.py') failed: it exited with status 3")
    assert done.err.endswith("  x\n  why\n")
    assert not Path("out").exists()
    lenient = "-D", "stream.non.zero.exit.is.failure=false"
    assert stream("--reducer", "r.py", *lenient, "in.txt").out == b"1\n"
    assert "there is no program 'nowhere'" in stream("--mapper", "nowhere", "in.txt").err


@posix
def test_a_signal_is_a_failure_but_grep_without_a_match_is_not(stream):
    done = stream("--mapper", python("os.kill(os.getpid(), 9)"), data=b"a\n")
    assert "failed at in.txt: it was killed by SIGKILL" in done.err
    assert stream("--mapper", "grep b", "in.txt").status == 0
    assert stream("--mapper", "false", "in.txt").status == 1
    pipeline = "--mapper", "sh -c 'cut -f1 | grep b'"
    done = stream(*pipeline, "--partitions", 2, data=b"a\n" * 99 + b"b\n")
    assert (done.status, done.out) == (0, b"b\n")


@posix
def test_a_script_that_names_no_interpreter_is_explained(stream):
    Path("plain").write_text("echo ran\n")
    assert "has no first line like #!/bin/sh" in stream("--mapper", "./plain", data=b"").err


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([], "give a program to run"),
        (["--mapper", "m.py | sort"], "no shell runs the command"),
        (["--reducer", "aggregate"], "aggregate is part of Hadoop"),
        (["--reducer", "misspelt.py"], "there is no program 'misspelt.py'"),
        (["--mapper", "cat", "-inputformat", "SequenceFileInputFormat"], "needs Hadoop"),
        (["--mapper", "cat", "-outptu", "x"], "-output"),
        (["--mapper", "cat", "-D", "name"], "NAME=VALUE"),
    ],
)
def test_a_command_line_that_cannot_work_is_refused(stream, words, message):
    done = stream(*words, data=b"a\n")
    assert done.status == 2
    assert message in done.err


def test_explain_names_the_programs(stream):
    out = stream("--mapper", "first", "--reducer", "second", "--explain", data=b"a\n").out
    assert b"stage 1: map first\n" in out
    assert b"stage 2: reduce second" in out


@posix
@pytest.mark.parametrize("workers", ["1", "2"])
def test_ctrl_c_leaves_no_process_and_no_file(tmp_path, workers):
    pids, scratch = tmp_path / "pids", tmp_path / "scratch"
    scratch.mkdir()
    program = python(f"""import pathlib, subprocess, time
child = subprocess.Popen([sys.executable, '-Sc', 'import time; time.sleep(100)'])
pathlib.Path({str(pids)!r}).write_text(f'{{os.getpid()}} {{child.pid}}')
time.sleep(100)""")
    command = [sys.executable, "-m", "daskmr", "stream", "--mapper", program, "--workers", workers]
    environment = os.environ | {"TMPDIR": str(scratch)}
    with subprocess.Popen([*command, __file__], env=environment) as driver:
        started = until(lambda: pids.exists() and pids.read_text().split())
        driver.send_signal(signal.SIGINT)
    assert driver.returncode == 130
    until(lambda: have_ended(started))
    assert not list(scratch.iterdir())


def test_the_example_counts_words(stream, monkeypatch):
    monkeypatch.chdir(Path(__file__).parents[2])
    text = "One fish, two fish.\n\nRed FISH; blue-green fish\n" * 3
    monkeypatch.setattr(sys, "stdin", TextIOWrapper(BytesIO(text.encode())))
    mapper, reducer = "examples/streaming_mapper.py", "examples/streaming_reducer.py"
    done = stream("--mapper", mapper, "--combiner", reducer, "--reducer", reducer)
    counts = Counter("".join(c if c.isalpha() else " " for c in text.lower()).split())
    assert done.out.decode() == "".join(f"{word}\t{counts[word]}\n" for word in sorted(counts))
    assert "\tlines\n\t\tblank=3\n" in done.err
