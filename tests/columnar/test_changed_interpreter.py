"""Compiled code gives the answer of the Python at hand, however a program has changed it."""

import builtins
import functools
import json
import math
import re
import subprocess
import sys
import textwrap
from decimal import Decimal

import pytest

from daskmr import Job, agg, read_jsonl
from daskmr.columnar.compiler import interpreter, source, translate
from tests.columnar.both_paths import outcome, same, same_and_compiled, tallies
from tests.columnar.reducers import listed, total

LINES = ['{"price": 1.10, "Name": "Ab ba"}', '{"price": 2.75, "Name": "BA"}']


def price(path, line):
    yield "price", json.loads(line)["price"]


def words(path, line):
    for word in re.findall("[a-z]+", line):
        yield word, 1


def masked(path, line):
    yield re.sub("[a-z]", "*", line), 1


def floored(path, line):
    yield math.floor(len(line) / 7), math.sqrt(len(line))


def wrapped(function, **fixed):
    @functools.wraps(function)
    def wrapper(*args):
        return function(*args, **fixed)

    return wrapper


def ignoring_case(compile_pattern):
    return lambda pattern, flags=0: compile_pattern(pattern, flags | re.IGNORECASE)


PATCHES = {
    "partial": (price, json, "loads", functools.partial(json.loads, parse_float=Decimal)),
    "wrapper": (price, json, "loads", wrapped(json.loads, parse_float=str)),
    "decoder": (price, json, "_default_decoder", json.JSONDecoder(parse_float=Decimal)),
    "method": (price, json.JSONDecoder, "decode", lambda self, text: {"price": 0}),
    "keyword": (
        price,
        json.loads,
        "__kwdefaults__",
        json.loads.__kwdefaults__ | {"parse_float": str},
    ),
    "findall": (words, re, "findall", functools.partial(re.findall, flags=re.IGNORECASE)),
    "sibling": (words, re, "findall", re.split),
    "default": (words, re.findall, "__defaults__", (re.IGNORECASE,)),
    "helper": (words, re, "_compile", ignoring_case(re._compile)),
    "sub": (masked, re, "sub", wrapped(re.sub, count=1)),
    "floor": (floored, math, "floor", math.ceil),
    "sqrt": (floored, math, "sqrt", math.trunc),
}


@pytest.mark.parametrize("patch", PATCHES)
def test_a_patched_library_is_obeyed(text, monkeypatch, patch):
    mapper, owner, name, replacement = PATCHES[patch]
    job, lines = Job().map(mapper).reduce(listed), text(LINES)
    same_and_compiled(job, lines)
    before, _ = outcome(job, lines)
    with monkeypatch.context() as patched:
        patched.setattr(owner, name, replacement)
        same(job, lines)
        assert outcome(job, lines)[0] != before


def test_a_patch_that_the_mapper_does_not_use_changes_nothing(text, monkeypatch):
    job, lines = Job().map(words).reduce(listed), text(LINES)
    expected, _ = outcome(job, lines)
    monkeypatch.setattr(json, "loads", wrapped(json.loads))
    same_and_compiled(job, lines)
    monkeypatch.setattr(re, "compile", ignoring_case(re.compile))
    assert outcome(job, lines)[0] == expected


def test_a_replaced_builtin_is_obeyed_in_a_reducer(text, monkeypatch):
    def marked(path, line):
        yield "k", 1000
        yield "k", 234

    def doubling(values, start=0, add=sum):
        values = list(values)
        return add(values, start) * (2 if values == [1000, 234] else 1)

    monkeypatch.setattr(builtins, "sum", doubling)
    assert list(Job().map(marked).reduce(total).run(text(["a"]), workers=1)) == [("k", 2468)]


@pytest.mark.parametrize("limit", [0, 640, 4300])
def test_the_limit_on_the_digits_of_an_int(text, limit):
    lines = text(['{"price": 1}', '{"price": 2, "id": ' + "1" * 1000 + "}"])
    before = sys.get_int_max_str_digits()
    sys.set_int_max_str_digits(limit)
    try:
        counts = same(Job().map(price).fold(agg.sum), lines)
        same(Job().map(lambda path, r: [("k", r["price"])]).fold(agg.sum), read_jsonl(lines))
    finally:
        sys.set_int_max_str_digits(before)
    assert counts["errors" if limit == 640 else "batches compiled"]


def test_a_captured_nan_is_still_itself_in_the_combiner(text, where):
    table = {"a": math.nan, "b": 1.0}

    def direct(path, line):
        yield "k", math.nan if line == "a" else 1.0

    def looked_up(path, line):
        yield "k", table[line]

    def gaps(key, values):
        yield key, sum(value if type(value) is int else value is math.nan for value in values)

    lines = text(["a", "b", "a"])
    assert list(Job().map(direct).combine(gaps).reduce(total).run(lines, **where)) == [("k", 2)]
    same(Job().map(looked_up).combine(gaps).reduce(total), lines)


def test_a_script_under_dash_o_has_no_asserts_on_any_worker(tmp_path, cluster):
    script = """
        import sys
        from daskmr import agg
        from daskmr import Job
        from daskmr.engine import planning

        def mapper(path, line):
            assert line == "never"
            yield __debug__, 1

        planning.COMPILE_BYTES = 0
        for where in {"workers": 1}, {"client": sys.argv[1]}:
            result = Job().map(mapper).fold(agg.sum).run("in.txt", **where)
            print(list(result), "batches compiled" in result.figures.tasks()[0].tallies)
    """
    (tmp_path / "job.py").write_text(textwrap.dedent(script))
    (tmp_path / "in.txt").write_text("a\nb\n")
    command = [sys.executable, "-O", "job.py", cluster.scheduler.address]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.stdout.splitlines() == ["[(False, 2)] True"] * 2, done.stderr


def fail(*args):
    raise KeyError("something new")


@pytest.mark.parametrize(
    ("owner", "name"),
    [
        (source, "_fingerprint"),
        (translate._Translator, "statement"),
        (interpreter.Interpreter, "_suite"),
    ],
)
def test_a_failure_of_the_compiler_leaves_the_job_to_python(text, monkeypatch, owner, name):
    monkeypatch.setattr(owner, name, fail)
    result = Job().map(words).reduce(total).run(text(["a b a"]), workers=1)
    assert result.to_dict() == {"a": 2, "b": 1}
    assert "batches compiled" not in tallies(result)


def test_a_reducer_whose_tree_is_too_deep_to_pickle(load, text, where):
    branches = "".join(f"    elif key == {n}:\n        pass\n" for n in range(300))
    module = load(f"def deep(key, values):\n    if key:\n        yield key, 1\n{branches}")
    assert list(Job().map(words).reduce(module.deep).run(text(["a"]), **where)) == [("a", 1)]


def test_a_reducer_whose_captures_cannot_be_compared(text):
    class Touchy:
        def __call__(self, values):
            return [0, *values]

        def __eq__(self, other):
            raise TypeError("do not compare me")

        __hash__ = None

    padded = Touchy()
    job = Job().map(words).reduce(lambda word, ones: [(word, len(padded(ones)))])
    same_and_compiled(job, text(["a a"]))


def test_what_newer_pythons_treat_differently_still_compiles(load, text):
    module = load("""
        from functools import partial

        mark = ","

        def field(line: str, number: int) -> str:
            return line.split(",")[number]

        class Mapper:
            def __init__(self):
                self.second = partial(field, number=1)

            def __call__(self, path, line):
                yield self.second(line), 1

        def shadowing(path: str, line: str) -> list[tuple[str, int]]:
            'The variable of a comprehension is its own.'
            return [(mark, 1) for mark in line.split(mark)]
    """)
    for mapper in module.Mapper(), module.shadowing:
        same_and_compiled(Job().map(mapper).fold(agg.sum), text(["a,b"]))


@pytest.mark.skipif(sys.version_info < (3, 14), reason="Placeholder is new in Python 3.14")
def test_a_partial_with_a_placeholder(text):
    def mapper(path, label, line, spare=""):
        yield line, 1

    job = Job().map(functools.partial(mapper, functools.Placeholder, "fixed")).fold(agg.sum)
    assert job.run(text(["a"]), workers=1).to_dict() == {"a": 1}
