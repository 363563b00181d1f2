"""The table of operations, and how a call finds its entry."""

import pkgutil
import re
from time import struct_time
from urllib.parse import ParseResult

import pytest

from daskmr import Job, agg, read_jsonl
from daskmr.columnar.columns.text import Text
from daskmr.columnar.compiler.evaluate import Evaluator
from daskmr.columnar.compiler.ir import emitted
from daskmr.columnar.compiler.operations import registry
from daskmr.columnar.compiler.source import Library
from daskmr.columnar.compiler.translate import translate
from tests.columnar.both_paths import same, same_and_compiled
from tests.columnar.reducers import listed


def test_each_entry_has_the_name_of_a_standard_function():
    """An entry under a misspelled name would never be used."""
    homes = {"Pattern": "re:", "Match": "re:", "Counter": "collections:"}
    homes |= dict.fromkeys(["date", "datetime", "timedelta"], "datetime:")
    homes |= dict.fromkeys(["str", "dict", "list", "tuple", "set", "frozenset"], "builtins:")
    # The translator asks for these by name, since Python has no function for them.
    own = {
        "operator.getslice",
        "zip.transposed",
        "Counter.counts",
        "Pattern.sub_each",
        "number_or_none",
        "hashable",
        "dict.discard",
        "heapq.kept",
        "apart",
    }
    for name in {*registry._ENTRIES, *registry._REWRITES} - own:
        if name.startswith("attribute."):
            owners = *registry._CLASSES, ParseResult, struct_time
            assert any(hasattr(kind, name.partition(".")[2]) for kind in owners)
            continue
        owner, dot, _ = name.partition(".")
        home = homes.get(owner, "") if dot or homes.get(owner) == "datetime:" else "builtins:"
        function = pkgutil.resolve_name(home + name)
        assert name in (registry.entry_name(function), function.__qualname__ * bool(home))


@pytest.mark.parametrize(("a", "b"), [("1", "2"), ("1", "2.5"), ("true", "true"), ('"x"', '"é"')])
def test_the_data_chooses_among_the_entries(text, a, b):
    job = Job().map(lambda path, r: [(r["a"] < r["b"], r["a"] + r["b"])]).reduce(listed)
    same_and_compiled(job, read_jsonl(text([f'{{"a": {a}, "b": {b}}}'], ".jsonl")))


@pytest.mark.parametrize(
    "key",
    [
        "line[0] in LONG",
        "line[-1] in line[:-1]",
        "line.replace(line[0], '-')",
        "line.replace('a', '-', 1)",
        "line.replace('', '-')",
        "line.find('a', 1, 3)",
        "len((line, 1)) + (int(line == 'b'), line)[0]",
        "str.upper(line)",
        "len(line) == 'b'",
    ],
)
def test_unusual_operands_still_compile(load, text, key):
    module = load(f"LONG = 'a' * 200\ndef mapper(path, line):\n    yield {key}, 1\n")
    same_and_compiled(Job().map(module.mapper).fold(agg.sum), text(["aba", "b", "éaa"]))


@pytest.mark.parametrize(
    "key",
    [
        r"re.sub(r'(?P<x>\w)=(\d)?', r'\2<\g<x>', line)",
        r"re.split('[ =]', line, maxsplit=2)[-1]",
        r"re.search(r'=(\d)?', line).start(1) + 10 * re.search('=', line).end()",
        r"re.search(r'^\w+=', line, re.MULTILINE)[0]",
        "line.rsplit('=', 2)[0]",
        "line.find('=', line.find('=') + 1)",
    ],
)
def test_parsing_calls_have_kernels(load, text, key, monkeypatch):
    monkeypatch.delattr("daskmr.columnar.compiler.calling.by_python")
    module = load(f"import re\ndef mapper(path, line):\n    yield {key}, 1\n")
    same_and_compiled(Job().map(module.mapper).fold(agg.sum), text(["éa=1 b= c=23", "b=", "é= é"]))


def test_python_is_called_once_for_each_distinct_word():
    def mapper(path, line):
        for word in line.split():
            yield word.title(), 1

    routine, calls = translate([mapper], Library(), str), []
    call = emitted(routine.body)[0].args[0]
    call.params = (lambda word: calls.append(word) or word.title(), [], ())
    pairs = Evaluator(routine).run(None, Text.lines(b"a b a\nb a\n")).pairs
    assert pairs.keys.tolist() == list("ABABA")
    assert sorted(calls) == ["a", "b"]


def test_a_constant_call_that_raises_fails_at_its_record(text):
    def mapper(path, line):
        if line == "b":
            yield line, 1 // 0
        yield re.sub("a", "b", "a"), 1

    job = Job().map(mapper).fold(agg.sum)
    same_and_compiled(job, text(["a"]))
    assert same(job, text(["a", "b"]))["errors"]


def test_a_global_counts_even_where_it_is_never_run(load, text):
    module = load("""
        def mapper(path, line):
            if False:
                global last
            last = line
            yield line, 1
    """)
    assert "batches compiled" not in same(Job().map(module.mapper).fold(agg.sum), text(["a"]))


@pytest.mark.parametrize(
    "value",
    [
        "date.isoformat(moment), date.timetuple(moment).tm_hour",
        "moment.isoformat(), moment.timetuple().tm_hour",
        "[(one == found[-1], found.index(one)) for one in found]",
        "found[0] in found[1:], found[0] in found[:1]",
    ],
)
def test_objects_behave_as_their_classes_say(load, text, value):
    module = load(
        f"""
        import re
        from datetime import date, datetime
        def mapper(path, line):
            moment, found = datetime(2000, 1, 2, len(line)), list(re.finditer("a", line))
            yield line, ({value})
        """
    )
    same_and_compiled(Job().map(module.mapper), text(["aba", "a", "éaa", "aba"]))


@pytest.mark.parametrize("member", ["Counter(line).keys()", "(1, deque(line.split(), 2))"])
def test_a_lone_member_of_a_set_must_be_hashable(load, text, member):
    module = load(
        f"""
        from collections import Counter, deque
        def mapper(path, line):
            yield line, len({{{member}}})
        """
    )
    assert same(Job().map(module.mapper), text(["a b", "c"]))["errors"]
