"""Common ways to write a callback, each of which must compile and give what Python gives."""

import json
import random
import re
import tracemalloc
from collections import Counter, deque
from itertools import islice
from typing import NamedTuple

import pytest

from daskmr import Job, count, read_jsonl
from tests.columnar.both_paths import same, same_and_compiled

LINES = ["GET /a 200", "PUT /b", "", "x", "GET /c 404 é more", "DEL /a 200"] * 3
PAIR = re.compile(r"(?P<verb>[A-Z]+) (?P<page>\S+)")
LETTERS = {"a": "A", "b": "", "/": "é"}


class Visit(NamedTuple):
    verb: str
    page: str


def label(page, *, verb):
    return f"{verb}:{page}"


def list_patterns(_, line):
    match line.split():
        case ["GET" | "DEL" as verb, page, status] if page != "/a" or verb == "DEL":
            yield verb, status
        case [verb, _, "200"]:
            yield "left by the guard", page
        case [verb, *middle, last] if len(middle) > 1:
            yield verb, (middle, last)
        case []:
            yield "empty", None
        case [*words]:
            yield "other", words
    match line:
        case [_]:
            yield "a string is no sequence", 1


def inserting(_, line):
    words = line.split()
    words.insert(0, "first")
    words.insert(2, line)
    if len(words) > 3:
        words.reverse()
    words.insert(-9, "before all")
    words.insert(-1, "late")
    yield line, words


def double_stars(_, line):
    if found := PAIR.match(line):
        yield Visit(**found.groupdict()).page, label(**found.groupdict())
        yield "named", label("/", **{"verb": line})  # noqa: PIE804


def removing(_, line):
    words = [*line.split(), "a", "b", "a", "c", "d", "e"]
    yield "distinct", list(dict.fromkeys(words))
    yield "letters", dict.fromkeys(one.lower() for one in line)
    yield "some", (list(islice(words, 2)), [*islice(map(len, line.split()), 1, 3)])
    more = line.split() + list("abcde")
    del more[1]
    del more[-1]
    taken = more.pop(-2)
    yield taken, more


def stars(_, line):
    words = line.split()
    pair = line[:1], len(line)
    yield (*pair, "end"), [0, *words, *line[:2], None, *(len(word) for word in words)]
    yield "alone", (*words,)


def looking_up(_, line):
    yield "".join(LETTERS.get(one, "?") for one in line), [LETTERS.get(one, one) for one in line]
    yield "joined", "".join(LETTERS[one] for one in line if one in LETTERS)


@pytest.mark.parametrize(
    "mapper", [list_patterns, inserting, removing, stars, double_stars, looking_up]
)
def test_mappers_of_lines(text, mapper):
    same_and_compiled(Job().map(mapper), text(LINES * 10))


def test_dict_patterns(text):
    def mapper(_, event):
        match event:
            case {"type": "move", "to": [x, y]}:
                yield "move", (x, y)
            case {"type": str(kind), "by": {"id": int(number)}} if number > 1:
                yield kind, number
            case {"by": None | float()}:
                yield "nobody", 0
            case {}:
                yield "other", 0

    events = [{"type": "move", "to": to} for to in ([1, 2], [1], "ab", None, {"0": 1, "1": 2})]
    events += [{"type": "see", "by": by} for by in ({"id": 2}, {"id": True}, {"id": "2"}, {}, None)]
    events += [{"type": 1, "by": 0.5}, {}]
    same_and_compiled(Job().map(mapper), read_jsonl(text(map(json.dumps, events), ".jsonl")))


def test_patterns_in_a_part_that_python_runs(text):
    def mapper(_, line):
        words, seen = deque(line.split()), 0
        while words:
            match words:
                case ["GET", *rest]:
                    seen += len(rest)
                case [_, _]:
                    seen += 10
            words.popleft()
        yield line, seen

    same_and_compiled(Job().map(mapper), text(LINES))


@pytest.mark.parametrize("odd", [{"verb": "a"}, {"verb": "a", "page": "b", "more": 1}, ["a", "b"]])
def test_a_double_star_with_the_wrong_keys_raises(text, odd):
    def mapper(_, line):
        yield Visit(**json.loads(line)).verb, 1

    source = text(map(json.dumps, [{"page": "b", "verb": "a"}] * 3 + [odd]))
    assert same(Job().map(mapper), source)["errors"]


def test_an_inner_loop_does_not_copy_the_list_that_it_fills(text):
    def reducer(key, lines):
        words = []
        for line in lines:
            for word in line.split():
                words.append(word)
        yield key, words[-3:]

    job = Job().map(lambda _, line: [(1, line)]).reduce(reducer)
    assert same(job, text(LINES))["batches of groups compiled"]
    source = text(LINES * 60)
    tracemalloc.start()
    try:
        job.run(source, workers=1, memory="16MB")
        assert tracemalloc.get_traced_memory()[1] < 4 * 2**20
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("odd", ["", " x"])
def test_a_loop_over_the_keys_of_the_dict_that_it_changes(text, odd, monkeypatch):
    def mapper(_, line):
        key, size, *more = line.split()
        yield key, {"n": 1, "size": int(size)} if more != ["x"] else {"n": len(more) / 2}

    def reducer(key, values):
        totals = dict.fromkeys(("n", "size"), 0)
        for value in values:
            for name in totals:
                totals[name] += value[name]
        yield key, (totals, name)

    if not odd:
        monkeypatch.delattr("daskmr.columnar.compiler.calling.by_python")
    lines = [f"{n % 7} {n * n % 11}" for n in range(50)]
    counts = same(Job().map(mapper).reduce(reducer), text([*lines, f"3 4{odd}"]))
    assert counts["errors" if odd == " x" else "batches of groups compiled"]


FILLS = [
    "groups[word[0]].append(n)",
    "groups[word[0]].extend([n, len(word)])",
    "groups['a'].append(len(groups['b']))",
    "if n % 2: groups[word[0]].append(word)",
]


@pytest.mark.parametrize(
    ("start", "is_compiled"),
    [
        ("groups = {'a': [], 'b': [0]}", True),
        ("groups: dict = {'a': [], 'b': []}; other = 1", True),
        ("groups = dict.fromkeys('ab', [])", False),
        ("one = []; groups = {'a': one, 'b': one}", False),
        ("groups = {'a': [], 'b': []}; groups['a'] = groups['b']", False),
        ("groups = {'a': [], 'b': []}; line = [line, groups['a']]", False),
    ],
)
def test_a_loop_fills_the_lists_of_a_short_dict(start, is_compiled, load, text, monkeypatch):
    rng = random.Random(start)
    module = load(f"""
        def mapper(_, line):
            words = line.split()
            {start}
            for n, word in enumerate(words):
                {rng.choice(FILLS)}
                {rng.choice(FILLS)}
            sets = [set(), set()]
            for word in words:
                sets[len(word) % 2].add(word)
            yield str(line), (tuple(groups["a"]), tuple(groups["b"]), len(sets[0]), len(sets[1]))
    """)
    lines = [" ".join(rng.choices(["a", "b", "ab", "bb"], k=n % 6)) for n in range(30)]
    same(job := Job().map(module.mapper), text([*lines, "a c c"]))
    if is_compiled:
        monkeypatch.delattr("daskmr.columnar.compiler.regions.statement")
        same_and_compiled(job, text(lines))
    else:
        same(job, text(lines))


def test_python_runs_a_whole_window_rather_than_a_part_of_each_turn(text, monkeypatch):
    def reducer(key, values):
        times, low, most = sorted(values), 0, 0
        for high, time in enumerate(times):
            while time - times[low] > 3:
                low += 1
            most = max(most, high - low)
        yield key, most

    monkeypatch.delattr("daskmr.columnar.compiler.interpreter.Interpreter._in_lockstep")
    job = Job().map(lambda _, line: [(line[-1], int(line) % 17)]).reduce(reducer)
    assert same(job, text(f"{n * 7}" for n in range(80)))["batches of groups compiled"]


def totals_of(pairs):
    totals, n = [0.0, 0.0], 0
    for word, sizes in pairs:
        for i, size in enumerate(sizes):
            totals[i] += size / 7
        n += 1
        if not word:
            count("blank")
    yield n, totals


def tally_of(pairs):
    return list(Counter(word for word, _ in pairs).items())


def ratios_of(pairs):
    for word, sizes in pairs:
        yield word, 1 / sizes[0]


def first_of(pairs):
    for pair in pairs:
        yield pair
        break


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (totals_of, {"partitions compiled"}),
        (tally_of, {"partitions compiled"}),
        (ratios_of, {"errors"}),
        (first_of, set()),
    ],
)
def test_a_function_of_a_stored_partition(text, function, expected):
    sizes = Job().map(lambda _, line: [(line[:3], [len(line), len(line.split())])])
    counts = same(Job().map_partitions(function), sizes.run(text(LINES * 250), workers=1))
    assert counts.keys() & {"partitions compiled", "partitions fell back", "errors"} == expected


@pytest.mark.parametrize(
    "ending", ["", "total = 0", "total = total * total % 7", "total = iter('')"]
)
def test_an_inner_loop_raises_though_its_total_is_never_read(text, load, ending):
    module = load(f"""
        import json

        def mapper(_, line):
            total = 0
            for row in json.loads(line):
                for item in row:
                    total += item
                {ending}
            yield line, 1
    """)
    assert same(Job().map(module.mapper), text(["[[1, 2]]", "[[3]]", '[[4, "a"]]']))["errors"]


@pytest.mark.parametrize(
    "statement",
    [
        "for word in words: seen.update([[word]])",
        "words.insert(10**30, line)",
        "pair(a=1, **{'a': line})",
    ],
)
def test_a_statement_raises_though_nothing_reads_its_result(text, load, statement):
    module = load(f"""
        def pair(a, b):
            return a, b

        def mapper(_, line):
            words = line.split()
            seen = set()
            {statement}
            yield line, 1
    """)
    assert same(Job().map(module.mapper), text(LINES))["errors"]
