"""Expressions on lists, sets and dicts give what Python gives, and kernels can do each of them."""

import random
import runpy
from datetime import date, timedelta
from functools import cache
from itertools import islice

import numpy as np
import pytest

from daskmr import Job, agg, read_csv, read_jsonl
from daskmr.columnar import Unsupported
from daskmr.columnar.columns import from_values
from daskmr.columnar.compiler import calling
from daskmr.columnar.compiler.evaluate import Evaluator
from daskmr.columnar.compiler.source import Library
from daskmr.columnar.compiler.translate import translate
from daskmr.columnar.kernels.containers import sequences, sets, summaries
from daskmr.columnar.shuffling.storing import weight_of
from tests.columnar.both_paths import same_and_compiled
from tests.columnar.reducers import listed
from tests.columnar.shapes import EXAMPLES, SCALARS
from tests.columnar.test_ranking import sortable

HEADER = """
import heapq, math, statistics
from bisect import *
from collections import Counter
from itertools import *
WORDS = {"a", "ab", "é", "", "abcdefghi"}
SIZES = {"a": (1, "x"), "ab": (2, "y"), "é": (3, "z")}
PAIRS = {(0, 1): [0.5], (1, 1): [], (-1, 2): [1.5, 2.5]}
COUNTS = Counter("aab")
GRID = [[1, 2], [3, 4], [5, 6]]
"""
# In these, `a` and `b` are lists, `x` is like their items, `i` and `j` are ints, and `s` is a str.
EXPRESSIONS = """
len(a); a[i]; a[-2]; a[1:]; a[i:j]; a[:j]; a[i:j:-2]; a[1::3]; a[::-1]; tuple(a)[i]; a + b
tuple(a) + (x,); [x, x][i]; list(reversed(a)); s[::-1]; s[i:j]; s[i:j:2]; list(s); tuple(s)
"".join(sorted(s)); "é ".join(a); "-".join((s, s)); " ".join(s.split("b")[i:j]); list(zip(*a))
list(pairwise(a)); list(chain(a, b)); list(chain.from_iterable(a)); list(combinations(a, 3))
list(combinations_with_replacement(a, 2)); list(permutations(a, 2)); list(product(a, s[:2]))
list(product(a, repeat=2)); sum(a); sum(set(a)); statistics.mean(a); statistics.median(a); any(a)
all(a); min(a); max(a); max(a, default=x); min(a, default=None); max(a, key=abs); min(s)
sorted(a); sorted(a, reverse=True); sorted(a, key=bool, reverse=True); heapq.nlargest(i, a)
heapq.nsmallest(2, a, key=bool); x in a; "a" in a; a.index(x); a.count(x); [y in b for y in a]
a == b; a < b; (x, i) >= (x, j); sorted(set(a)); len(frozenset(a)); x in set(a); max(set(a))
sorted(set(a) & set(b)); sorted(set(a) | set(b)); sorted(set(a) - set(b)); list(set(a))
list(set(a) & set(b)); sorted(set(a).intersection(b)); len(set(a).union(b)); list(set(a) - WORDS)
sorted(WORDS & set(a)); sorted(list(set(a))); [y for y in set(a)]; list(set(a))[i]; Counter(a)
Counter(s).most_common(); Counter(a).most_common(i); Counter(a)[x]; Counter(a).get(x, i)
list(Counter(a).items()); sum(Counter(a).values()); sorted(Counter(a)); x in Counter(a); dict(a)
{y: i for y in a}.get(x); dict(zip(a, b))["a"]; dict(Counter(a)); list({"p": x, "q": i}.items())
{"p": x, "a": i}.get(s, j); x in WORDS; s in ("a", "ab"); i in [1, 2, 3]; SIZES[s]; SIZES.get(s)
statistics.variance(a); statistics.pvariance(a); statistics.stdev(a); statistics.pstdev(a)
math.log(x); math.log(i + 3, 2); math.exp(x); math.atan2(x, i); math.asin(x); math.isfinite(x)
math.radians(x); math.degrees(i); math.dist((x, i), (1, 2.5)); math.dist(a, b); math.hypot(x, j)
sorted(WORDS.intersection(a)); list(WORDS.intersection(s)); list(set(a).difference(WORDS))
sorted(set(a) & Counter(b).keys()); list(Counter(a).keys() - set(b)); ["é", "", "a", ""].index(s)
len(Counter(a).keys() | Counter(b).keys()); (2, 0, -1, 0, 1).index(i)
[a.count(y) for y in b]; [y == x for y in a]; sorted((x, -x, x * j), reverse=True); x in (-x, x * j)
[j, i, 0, 1].index(i); sorted([i, j, 0])[1:]; statistics.median((i, j, 1)); math.hypot(x, i, j > 0)
heapq.nlargest(i, (j, i, 2)); math.dist((i > 0, j > 0), (j > 1, x)); math.dist([x, x], [1, 2.5])
math.fsum(a); math.fsum(set(a)); statistics.fmean(a); statistics.fmean(Counter(a).values())
bisect_left(a, x); bisect(a, i); [bisect_right(sorted(a), y) for y in b]; bisect_left((j, 0, i), x)
[y is None for _, y in a]; [i] + a; [s] + [y * i for y in (i, j, 2)]; (i, s) + tuple(a)[:1]
[(k, len(list(run))) for k, run in groupby(a)]; [k for k, _ in groupby(s + s)]
PAIRS.get((i, j), a); COUNTS[s]; GRID[i]; {k: x for k in ("p q " + s[:0]).split()}["q"]
""".strip().replace("\n", "; ").split("; ")  # fmt: skip


@pytest.fixture(scope="module")
def mappers(tmp_path_factory):
    path = tmp_path_factory.mktemp("containers") / "mappers.py"
    bodies = (
        f"def f{n}(key, value):\n    a, b, x, i, j, s = value\n    yield key, {expression}\n"
        for n, expression in enumerate(EXPRESSIONS)
    )
    path.write_text(HEADER + "".join(bodies), encoding="utf-8")
    found = runpy.run_path(str(path))
    return {expression: found[f"f{n}"] for n, expression in enumerate(EXPRESSIONS)}


def records(rng, make):
    lengths = rng.choice([[0, 1, 2, 3, 5, 14], [2], [1, 4]])
    return [
        (
            *([make(rng) for _ in range(rng.choice(lengths))] for _ in "ab"),
            *(make(rng), rng.randint(-2, 3), rng.randint(-2, 4), SCALARS[4](rng)),
        )
        for _ in range(rng.choice([3, 8]))
    ]


def batches():
    """Give batches of the usual types of item first, and then of any."""
    rng = random.Random(0)
    usual = [SCALARS[0], SCALARS[4], lambda r: r.random(), lambda r: (r.choice("ab"), r.random())]
    for make in usual:
        yield records(rng, make)
    while True:
        yield records(rng, rng.choice([sortable(rng), rng.choice(SCALARS)]))


@cache
def evaluator_of(mapper):
    return Evaluator(translate([mapper], Library(), object))


def run(mapper, values, column=None):
    """Assert that compiled code gives Python's pairs for the records that it accepts."""
    column = from_values(values) if column is None else column
    outcome = evaluator_of(mapper).run(lambda: np.arange(len(values)), column)
    accepted = sorted(set(range(len(values))) - set(outcome.refused.tolist()))
    pairs = list(zip(*(side.tolist() for side in outcome.pairs))) if outcome.pairs else []
    assert repr(pairs) == repr([pair for row in accepted for pair in mapper(row, values[row])])
    return accepted


def test_each_expression_agrees_with_python_and_has_kernels(mappers, monkeypatch):
    calls, by_python = [], calling.by_python
    monkeypatch.setattr(calling, "by_python", lambda *a: calls.append(a) or by_python(*a))
    inputs = [(values, from_values(values)) for values in islice(batches(), EXAMPLES // 15)]
    by_kernels = set()
    for expression, mapper in mappers.items():
        for values, column in inputs:
            calls.clear()
            try:
                accepted = run(mapper, values, column)
            except Unsupported:
                continue
            if accepted and not calls:
                by_kernels.add(expression)
    assert set(EXPRESSIONS) - by_kernels == set()


def test_rows_that_would_make_too_many_items_are_left_to_python(mappers, monkeypatch):
    monkeypatch.setattr(sequences, "MAX_ITEMS", 200)
    values = [(list(range(size)), [], 0, 0, 0, "") for size in (3, 50, 4)]
    assert run(mappers["list(combinations(a, 3))"], values) == [0, 2]


def test_a_none_beside_a_long_list_does_not_count_as_a_copy_of_it(mappers):
    items = [(0, list(range(5000))), *[(1, None)] * 5000]
    values = [(items, [], 0, 0, 0, "")]
    assert run(mappers["[y is None for _, y in a]"], values) == [0]
    assert weight_of(from_values(items)) < 10**6


def test_a_sum_that_could_pass_64_bits_is_left_to_python(mappers):
    values = [(a, [], 0, 0, 0, "") for a in ([2**62, 2**62], [1, 2, 3], [])]
    assert run(mappers["sum(a)"], values) == [1, 2]


def test_floats_are_added_as_this_python_adds_them(mappers):
    rng = random.Random(0)
    floats = (rng.uniform(-1, 1) * 10 ** rng.randint(-9, 9) for _ in range(10**6))
    values = [(list(islice(floats, size)), [], 0, 0, 0, "") for size in [*range(40), 3000]]
    assert len(run(mappers["sum(a)"], values)) == len(values)


@pytest.mark.parametrize("bits", [0, 20, 80])
def test_exact_sums_are_rounded_only_once(mappers, monkeypatch, bits):
    monkeypatch.delattr(calling, "by_python")
    rng = random.Random(bits)
    ties = [1.0, -1.0, 1 + 2.0**-52, 2.0**-bits, -(2.0**-bits), 2.0 ** -min(bits, 53), -0.0]
    makers = lambda: rng.uniform(-1, 1) / 2 ** rng.randint(0, bits), lambda: rng.choice(ties)
    for make in *makers, lambda: rng.randrange(2**63):
        values = [([make() for _ in range(n)], [], 0, 0, 0, "") for n in [*range(9)] * 30 + [1022]]
        assert len(run(mappers["math.fsum(a)"], values)) == len(values)


@pytest.mark.parametrize("call", ["heapq.nlargest(i, a)", "heapq.nsmallest(2, a, key=bool)"])
def test_the_best_of_long_rows_are_found_among_few(mappers, monkeypatch, call):
    monkeypatch.setattr(summaries, "_LONG_ROW", 0)
    monkeypatch.delattr(calling, "by_python")
    rng = random.Random(0)
    for make in rng.random, lambda: rng.randrange(3), lambda: (rng.randrange(4), rng.random()):
        values = [([make() for _ in range(n)], [], 0, n % 5 - 1, 0, "") for n in range(14)]
        assert len(run(mappers[call], values)) == len(values)


@pytest.mark.parametrize("width", [1, 2, 3, 7, 16])
def test_distances_are_rounded_as_this_python_rounds_them(mappers, monkeypatch, width):
    monkeypatch.delattr(calling, "by_python")
    rng, values = random.Random(width), []
    odd = [0.0, -0.0, 3.0, 4.0, 5e-324, 1e-160, 1e200, 2.0**53, 2.0**26.5]
    for scale in 1, 1e-95, 1e-155, 1e150:
        usual = lambda: rng.uniform(-1, 1) * scale * rng.choice([1, 1, 1e-8])  # noqa: B023, E731
        for make in [usual] * 300 + [lambda: rng.choice(odd)] * 30:
            values.append((*([make() for _ in range(width)] for _ in "ab"), 0, 0, 0, ""))
    for step in range(1, 30):  # The squares of these distances are all but infinite.
        side = 2.0**512 / width**0.5 * (1 - step * 1e-9)
        values.append(([side] * width, [0.0] * width, 0, 0, 0, ""))
    assert len(run(mappers["math.dist(a, b)"], values)) == len(values)


def by_letter(path, line):
    for letter in line:
        yield letter, 1


def test_batches_stay_small_if_each_character_has_a_turn(text, monkeypatch):
    turns, real = [], Evaluator.run
    monkeypatch.setattr(Evaluator, "run", lambda *a: (real(*a), turns.append(a[0].most_rows))[0])
    counts = Job().map(by_letter).fold(agg.sum).run(text(["ab" * 50] * 15_000), workers=1)
    assert counts.to_dict() == {"a": 750_000, "b": 750_000}
    assert 100_000 < max(turns) < 400_000


def by_word(path, line):
    for word in set(line.split()):
        yield (word, 1), line


def by_length(path, line):
    for word in set(line.split()):
        yield len(word), word


def by_day(path, line):
    days = {date(1969, 12, 30) + timedelta(days=len(day) * ord(day[0]) % 5) for day in line.split()}
    for day in days:
        yield day.isoformat(), line
    yield "all", sorted(days)


def by_word_before(path, line):
    before = ""
    for word in set(line.split()):
        yield word, before
        before = word


@pytest.mark.parametrize(
    ("job", "asks_python"),
    [
        (Job().map(by_word).reduce(listed), False),
        (Job().map(by_word), True),
        (Job().map(by_length).reduce(listed), True),
        (Job().map(by_day).reduce(listed), False),
        (Job().map(by_word_before).reduce(listed), True),
    ],
)
def test_python_orders_a_set_only_if_that_could_show(text, monkeypatch, job, asks_python):
    asked, tolist, rng = [], sets.Sets.tolist, random.Random(0)
    monkeypatch.setattr(sets.Sets, "tolist", lambda column: asked.append(1) or tolist(column))
    lines = [" ".join(rng.choices(["a", "b", "cd", "ef", "é", "g"], k=9)) for _ in range(50)]
    same_and_compiled(job, text(lines))
    assert bool(asked) == asks_python


def tidied(path, row):
    row["n"] = int(row["n"])
    for name in "a", "b":
        row[name] = row[name].upper()
    if row["n"] % 3:
        row["odd"] = row.get("n") + len(row)
    yield row["a"], {**row, "n": -row["n"]}
    del row["a"]
    yield row["b"], row


@pytest.mark.parametrize(
    ("read", "suffix", "head", "line"),
    [
        (read_csv, ".csv", ["a,n,b,c"], "x{0},{0},y,z"),
        (read_jsonl, ".jsonl", ['{"n": 1, "b": "", "a": ""}'], '{{"a": "x", "n": {0}, "b": "y"}}'),
    ],
)
def test_a_record_may_be_changed(text, monkeypatch, read, suffix, head, line):
    monkeypatch.delattr(calling, "by_python")
    source = read(text([*head, *map(line.format, range(20))], suffix))
    same_and_compiled(Job().map(tidied), source)
