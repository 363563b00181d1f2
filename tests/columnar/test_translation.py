"""What the translator does in columns, what it leaves to Python, and what it must refuse."""

import random
import textwrap
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from copy import deepcopy

import numpy as np
import pytest

from daskmr.columnar import Unsupported
from daskmr.columnar.columns import as_lists, from_values
from daskmr.columnar.compiler import calling, scans, yielding
from daskmr.columnar.compiler.evaluate import Evaluator
from daskmr.columnar.compiler.ir import Refusal
from daskmr.columnar.compiler.operations import registry
from daskmr.columnar.compiler.source import Library
from daskmr.columnar.compiler.translate import translate
from daskmr.columnar.kernels import numbers
from tests.columnar.loop_grammar import HEAPS

HEADER = """\
import calendar, functools, heapq, itertools, logging, math, random, re, sys, time
from collections import Counter, defaultdict, deque, namedtuple
from datetime import datetime, timedelta

Pair = namedtuple("Pair", "a b")
SEEN, TABLE, COUNTS, BAD, STREAM = [], {0: [1]}, defaultdict(int), [], iter(range(99))

def grow(items):
    items += [1]
    return len(items)

def factorial(n):
    return 1 if n < 2 else n * factorial(n - 1)

def naturals(n=0):
    while True:
        yield (n := n + 1)

def halvings(n):
    count = 0
    while n % 2 == 0:
        n, count = n // 2, count + 1
    return count

def prefixes(items):
    run = []
    while len(run) < len(items):
        run.append(items[len(run)])
        yield run if items[0] % 2 else run[:]

@functools.cache
def double(n):
    return 2 * n

def reducer(key, values):
"""
FIRST_LINE = HEADER.count("\n") + 1
_RNG = random.Random(0)
GROUPS = [[_RNG.randrange(9) for _ in range(_RNG.randint(1, 7))] for _ in range(60)]


@pytest.fixture
def compiled(load):
    """Run a reducer's body on some groups, compare with Python, and return the outcome."""

    def compiled(body, groups=GROUPS, kind=list):
        reducer = load(HEADER + textwrap.indent(body, "    ") + "\n").reducer
        routine = translate([reducer], Library(), kind)
        outcome = Evaluator(routine).run(
            lambda: np.arange(len(groups)), as_lists(from_values(groups))
        )
        given = iter if kind is Iterator else list
        kept = (one for one in enumerate(groups) if one[0] not in outcome.refused)
        expected = [deepcopy(pair) for key, values in kept for pair in reducer(key, given(values))]
        assert repr(list(zip(*(one.tolist() for one in outcome.pairs or ())))) == repr(expected)
        return outcome

    return compiled


@pytest.mark.parametrize(
    "body",
    [
        "n = t = 0\nfor v in values:\n n += 1\n t += v / 10\nyield key, t / n",
        "t = 0\nfor v in values:\n t += v / 10\n yield v, t",
        "s = ''\nfor v in values:\n if v == 3: s = 'é'\n s += str(v)\n yield v, s\nyield key, s",
        "best = None\nfor i, v in enumerate(values):\n if best is None or v > best:\n"
        "  best, at = v, i\nyield at, best",
        "last, n = None, 0\nfor v in sorted(values):\n if last is not None and v - last > 1:\n"
        "  yield last, n\n  n = 0\n n += 1\n last = v\nyield last, n",
        "run = best = 0\nfor v in values:\n run = run + 1 if v > 3 else 0\n best = max(best, run)\n"
        "yield key, best",
        "name, odd = None, []\nfor v in values:\n if v % 2: odd.append(v)\n else: name = v\n"
        "for v in odd: yield name, v",
        "for v in values:\n if v > 6: break\n yield key, v\nelse: yield key, -1",
        "d = {}\nfor v in values:\n if v in d: d[v] += 1\n else: d[v] = 1\nyield from d.items()",
        "d = defaultdict(list)\nfor v in values: d[v % 2].append(v)\nyield from d.items()",
        "d = defaultdict(int)\nfor v in values: d[v % 3] += v\nfor v in values: yield v, d[v]",
        "d = defaultdict(float)\nfor v in values: d[v % 3] += v / 2\nyield key, (d[1], d[7])",
        "s = {'n': 0, 't': 0}\nfor v in values:\n s['n'] += 1\n s['t'] += v\nyield key, s",
        "for v in values:\n p = Pair(v, b=key)\n yield p.b, p.a",
        "x = 0\n" + "".join(f"if key % {n}: x += {n}\n" for n in range(2, 40)) + "yield key, x",
        "yield key, (key / 2 if key % 3 else key) + 1",
        "t = 0\nfor v in values:\n if v % 2: t -= v / 10\n else: t += v / 3\n yield key, t",
        "yield key, functools.reduce(lambda a, v: (a[0] + 1, max(a[1], v)), values, (0, 3))",
        "seen = set()\nfor v in values:\n if v in seen: continue\n seen.add(v)\n yield key, v",
        "last = deque(maxlen=3)\nfor v in values:\n last.append(v)\n yield len(last), sum(last)",
        "for odd, run in itertools.groupby(values, key=lambda v: v % 2): yield odd, list(run)",
        "runs = itertools.groupby(values, key=bool)\nyield key, [sum(run) for _, run in runs]",
        "c = Counter()\nfor v in values: c.update([v, 1])\nyield from c.items()",
        "c = Counter()\nfor v in values: c += Counter([v, 1])\nyield from c.items()",
        "d = defaultdict(set)\nfor v in values: d[v % 2].add(v)\n"
        "for k, s in d.items(): yield k, sorted(s)",
        "d = {}\nfor i, v in enumerate(values):\n if v % 3 not in d or v > d[v % 3][0]:\n"
        "  d[v % 3] = v, i\nyield key, d",
        "d = {}\nfor v in values:\n s = d.setdefault(v % 3, {'n': 0, 't': 0})\n s['n'] += 1\n"
        " s['t'] += v\nyield key, d",
        "yield key, functools.reduce(lambda a, b: (a[0] + b[0], 1), [(v, 0) for v in values])",
        "for v in values:\n match v % 5:\n  case 0 | 1: continue\n  case 2 if key > 9: break\n"
        "  case n if n > 3: yield n, 1\n  case _: yield key, v",
        "match key % 2, values[0] > 3:\n case 0, True: yield 0, 0\n case (1 | 2, False) | (0, _):\n"
        "  yield 1, 1\n case both: yield both",
        "n = 0\nfor v in values:\n match v:\n  case 1: n += 2\n  case 2: n -= 1\nyield key, n",
        "yield divmod(key - 30, values[0] - 9)",
        "yield key, datetime(2024, 1, 1) + timedelta(key, hours=-values[0], milliseconds=key)",
        "t = datetime(2023, 12, 2) + timedelta(days=key, seconds=key * 999)\n"
        "yield t.date().replace(day=1), t.replace(year=2000, hour=3).isoformat(timespec='hours')",
        "t = datetime(2024, 1, 1) + timedelta(seconds=key * 99999)\n"
        "span = t - datetime(2024, 2, 1)\n"
        "yield t.replace(minute=t.minute // 15 * 15), calendar.day_name[t.weekday()]\n"
        "yield span / timedelta(minutes=7), span // timedelta(hours=values[0] + 1)",
        "i = key % 5\nwhile i < len(values):\n yield i, values[i]\n i += key % 3 + 1\nyield key, i",
        "n = 0\nfor v in values:\n while n <= v:\n  if n == 7: return\n  yield key, n\n  n += 2",
        "t = datetime(2024, 1, 1)\nend = t + timedelta(hours=9) * values[0]\n"
        "while t <= end:\n yield key, t\n t += timedelta(hours=key % 3 + 9)\n"
        "day = t.date() - timedelta(days=3)\n"
        "while day < end.date():\n yield key, day\n day += timedelta(days=1)",
        "a, b, c, d = [], [], {}, {}\nfor v in values:\n (a if v % 2 else b).append(v)\n"
        " (c if v > 3 else d)[v] = key\nyield key, (a, b, c, d)",
        "hot = [0] * 5\nhot[values[0] - 4] = key\nhot[-1] = 'a'\nyield key, hot",
        "bins = [0] * 3\nfor v in values: bins[v // 3] += 1\nyield key, bins",
        "t = [0, 0]\nfor v in values:\n for i in range(len(t)): t[i] = max(t[i], v * i)\n"
        "yield key, t",
        "for ones in zip(*[(v, v / 10) for v in values]): yield key, sum(ones)",
        "d = {'a': key} if key % 2 else {'b': 1, 'a': 2}\nd['c'] = values\nd['a'] += 1\n"
        "d.update({'b': 0}, e=1)\ndel d['b']\nfirst = d.pop('a')\nyield first, d",
        "d = {str(v): key for v in values}\nyield key, {'a': 1, **d, **{'3': 4}, 'b': key, 'a': 2}",
        "d = {'a': key}\ne = d.copy()\ne['a'] = 1\nyield dict(d, b=2)['a'], (d | e, Counter(d))",
        "d = {'a': key} if key % 2 else {'b': 1}\nfirst = d.pop('a', None)\nyield first, d",
        "yield key, list(itertools.takewhile(lambda v: v < 7, values))\n"
        "yield key, list(itertools.dropwhile(lambda v: v < 7, values))\n"
        "yield key, list(itertools.filterfalse(lambda v: v % 2, values))",
        "yield key, list(itertools.accumulate(itertools.compress(values, values[1:])))\n"
        "yield from itertools.zip_longest(values[:3], values[2:], fillvalue=-1)",
        *(
            f"top = []\nfor v in values:\n x, y = v, v / 2\n {lines}\n{use}\nyield key, top"
            for heap, use in zip(HEAPS, ["top.sort()", "top = sorted(top)", "top = len(top)"])
            for lines in [heap.replace("X", "(x, y)").replace("\n", "\n ")]
        ),
    ],
)
def test_python_makes_no_call(compiled, monkeypatch, body):
    monkeypatch.delattr(calling, "by_python")
    monkeypatch.delattr(scans.Scan, "_by_python")
    assert not len(compiled(body).refused)


@pytest.mark.parametrize(
    "body",
    [
        "yield factorial(values[0]), double(values[0])",
        "n = sum(values)\nwhile n > 9: n //= 2\nyield key, n",
        "top = []\nfor v in values: heapq.heappush(top, -v)\nyield key, top",
        "rows = []\nfor v in values:\n if not rows or v > 5: rows.append([])\n"
        " rows[-1].append(v)\nyield key, rows",
        "yield key, functools.reduce(lambda a, b: a * 2 + b, values)",
        "values.reverse()\nyield key, values",
        "import string\nyield string.capwords('a b' * values[0]), 1",
    ],
)
def test_python_runs_what_is_pure(compiled, body):
    assert not len(compiled(body).refused)


@pytest.mark.parametrize(
    "body",
    [
        "SEEN.append(key)",
        "TABLE[0] += [key]",
        "while key: TABLE.get(0).pop()",
        "rows = [TABLE[0]]; rows[0].append(key)",
        "yield key, COUNTS[key]",
        "yield key, next(STREAM)",
        "while key: key = grow(values) * 0",
        "yield key, random.random()",
        "yield key, datetime.now()",
        "yield key, time.strftime('%S')",
        "yield key, values is TABLE",
        "other = values; values.sort(); yield key, other",
        "for v in values: yield key, v; values.pop()",
        "lazy = (v + key for v in values); key = 0; yield key, sum(lazy)",
    ],
)
def test_what_is_impure_or_shared_is_refused_at_its_line(compiled, body):
    with pytest.raises(Refusal, match=r"mappers_0\.py:\d+: "):
        compiled(f"{body}\nyield key, 1")


def test_an_operator_does_not_change_a_captured_list(compiled):
    outcome = compiled("items = TABLE.get(key, 0)\nitems += items\nyield key, items")
    assert outcome.refused.tolist() == [0]


def test_a_bad_row_costs_only_its_record(compiled):
    outcome = compiled("yield key, 0\nfor v in values:\n yield key, 1 // v")
    assert outcome.refused.tolist() == [row for row, values in enumerate(GROUPS) if 0 in values]
    assert outcome.reason.endswith(f"mappers_0.py:{FIRST_LINE + 2}: a division by zero")
    assert outcome.origins().tolist() == outcome.pairs.keys.tolist()


def test_a_change_that_is_undone_still_raises(compiled):
    body = "n = 0\nfor v in values:\n n += v or 'x'\n n = n if v else 0\nyield key, n"
    assert len(compiled(body).refused) == sum(0 in values for values in GROUPS)


def test_a_key_whose_first_turn_makes_no_entry_falls_back(compiled):
    body = "d = {}\nfor v in values:\n if v % 2 in d or v > 4: d[v % 2] = v\nyield key, d"
    assert 0 < len(compiled(body).refused) < len(GROUPS)


def test_a_record_that_is_reported_goes_to_the_real_function(compiled):
    outcome = compiled("if key == 3: print(key, file=sys.stderr)\nyield key, 1")
    assert outcome.refused.tolist() == [3]


def test_a_handler_may_change_only_what_is_not_read(compiled):
    body = "try: yield key, 1 // key + len(SEEN)\nexcept ZeroDivisionError: {}.append(key)"
    assert compiled(body.format("BAD")).refused.tolist() == [0]
    with pytest.raises(Refusal, match="an except clause changes `SEEN`"):
        compiled(body.format("SEEN"))


def test_a_handler_for_bad_numbers_is_compiled(compiled):
    body = "for v in values:\n try: yield key, float(v)\n except ValueError: yield v, None"
    assert not len(compiled(body, [["1", "x", "1e3"], ["", "2.5"]]).refused)


@pytest.mark.parametrize(
    "body",
    [
        "try: yield key, v['a']['b']\n except (KeyError, TypeError): continue",
        "try: n = int(v['a']['b'])\n except KeyError: n = -1\n except TypeError: n = -2\n"
        " except ValueError: n = -3\n else: n += 1\n yield key, n",
        "try:\n  yield key, 0\n  if v['a']['b'].isdigit(): yield key, 1\n except: yield key, 2",
        "try: yield key, TABLE[key]\n except LookupError: yield key, []",
        "c = Counter('ab')\n try: yield key, c['z']\n except KeyError: yield key, -1",
    ],
)
def test_a_handler_for_missing_entries_is_compiled(compiled, body):
    groups = [[{"a": {"b": "1"}}, {"a": None}], [{"c": 1}, None], [{"a": {}}, {"a": {"b": "x"}}]]
    assert not len(compiled(f"for v in values:\n {body}", groups).refused)


def test_a_lookup_that_fails_in_another_way_is_left_to_python(compiled):
    body = "try: yield key, values[0]['a']\nexcept KeyError: yield key, -1"
    groups = [[{"a": 1}], [{}], [None], ["b"], [["b"]], [Counter("b")], [{"a": 2}]]
    assert compiled(body, groups).refused.tolist() == [2, 3, 4, 5]


@pytest.mark.parametrize("fill", ["", "for v in values: d[str(v)] += 1\n"])
@pytest.mark.parametrize(
    "use",
    [
        "try: yield key, d['z']\nexcept KeyError: yield key, -1",
        "e = d\ntry: yield key, e['z']\nexcept KeyError: yield key, -1",
        "for e in [d]:\n try: yield key, e['z']\n except KeyError: yield key, -1",
        "def f(e):\n try: return e['z']\n except KeyError: return -1\nyield key, f(d)",
        "def f():\n try: return d['z']\n except KeyError: return -1\nyield key, f()",
    ],
)
def test_a_defaultdict_lacks_no_entry(compiled, fill, use):
    with suppress(Refusal, Unsupported):
        compiled(f"d = defaultdict(int)\n{fill}{use}")


@pytest.mark.parametrize(
    "use",
    [
        "x = d[5]\nfor v in values: d[5].append(v)\nyield key, x",
        "x = d[5]\nd[5].append(1)\nyield key, x",
        "x = d.get(5, ())\nd[5].append(1)\nyield key, x",
        "x = list(d.values())\nd[5].append(1)\nyield key, x",
        "x = dict(d)\nd[5].append(1)\nyield key, x",
        "x = sorted(d.items())\nd[5].append(1)\nyield key, x",
        "for k, x in list(d.items()):\n d[k].append(1)\n yield k, len(x)",
        "x = d[5]\nx += [1]\nyield key, d[5]",
        "yield d[5], len(d)",
    ],
)
def test_a_list_in_a_dict_is_one_object_however_it_is_reached(compiled, use):
    with suppress(Refusal, Unsupported):
        compiled(f"d = defaultdict(list)\nfor v in values: d[v].append(v)\n{use}")


@pytest.mark.parametrize("change", ["t[k].append(v)", "t[k] += [v]", "t[k][:0] = [v]"])
@pytest.mark.parametrize(
    "start",
    [
        "t = [[], []]\nx = t[0]",
        "x = []\nt = [x, x]",
        "t = [[key]] * 2\nx = t",
        "t = {0: [key], 1: []}\nx = list(t.values())",
        "t = {}\nfor v in (0, 1): t[v] = [key]\nx = t[0]",
        "t = {}\nfor v in [*values, 0, 1]: t.setdefault(v, []).append(v)\nx = [t[v] for v in t]",
    ],
)
@pytest.mark.parametrize("k", ["0", "v % 2"])
def test_a_change_to_an_inner_list_shows_under_its_other_name(compiled, start, change, k):
    with suppress(Refusal, Unsupported):
        compiled(f"{start}\nfor v in values: {change.replace('k', k)}\nyield key, str(x)")


@pytest.mark.parametrize(
    ("make", "entry"),
    [
        ("e", "d[v]"),
        ("(e, 1)", "d[v][0]"),
        ("defaultdict(lambda: e)", "d[v][v]"),
        ("TABLE[0]", "d[v]"),
    ],
)
def test_a_default_that_is_shared_is_not_compiled(compiled, make, entry):
    with pytest.raises((Refusal, Unsupported)):
        fill = f"d = defaultdict(lambda: {make})\nfor v in values: {entry}[0] += v"
        compiled(f"e = [0]\n{fill}\nyield key, len(d)")


@pytest.mark.parametrize(
    "change",
    ["s.add(k)", "s.update([k])", "d[k] = 1", "d[k] = d.get(k, 0) + 1", "lists[k].append(1)"],
)
def test_a_key_must_be_hashable_even_if_nothing_reads_it(compiled, change):
    start = "s, d, lists = set(), {}, defaultdict(list)\n"
    body = f"{start}for v in values:\n k = v, ([v] if v == 3 else None)\n {change}\nyield key, 1"
    assert compiled(body).refused.tolist() == [n for n, one in enumerate(GROUPS) if 3 in one]


@pytest.mark.parametrize("runs", ["prefixes(values)", "prefixes(**{'items': values})"])
def test_a_generator_that_changes_what_it_has_yielded_falls_back(compiled, runs):
    refused = compiled(f"for run in {runs}: yield key, len(run)").refused
    assert refused.tolist() == [n for n, one in enumerate(GROUPS) if one[0] % 2 and one[1:]]


@pytest.mark.parametrize("heap", HEAPS)
def test_a_real_heap_decides_among_items_that_tie(compiled, heap):
    lines = heap.replace("X", "v").replace("\n", "\n ")
    body = f"top = []\nfor v in values:\n {lines}\nyield key, sorted(top)"
    for items in [1, 1.0, True, 0], [0.0, -0.0, -1.0]:
        groups = [random.Random(n).choices(items, k=6) for n in range(20)]
        assert not len(compiled(body, groups).refused)


@pytest.mark.parametrize(
    "body",
    [
        "n = sum(values)\nwhile n:\n yield (key, n), 1\n if n == 3: return\n n //= 2\nyield key, n",
        "run = []\nfor v in values:\n if v not in run: run.append(v)\n yield key, run",
        "for run in prefixes([0, *values]): yield key, run",
    ],
)
def test_python_runs_a_mappers_loop_that_yields(compiled, body):
    assert not len(compiled(body, kind=object).refused)


def test_a_mapper_may_replace_the_last_item_of_its_list(compiled, monkeypatch):
    monkeypatch.delattr(calling, "by_python")
    loop = "for v in values:\n if out and out[-1] < v: out[-1] += v\n else: out.append(v)"
    assert not len(compiled(f"out = []\n{loop}\nyield key, out", kind=object).refused)


def test_a_record_that_yields_much_falls_back_even_if_it_catches_errors(compiled, monkeypatch):
    monkeypatch.setattr(yielding, "MOST_ITEMS", 5)
    body = "n = values[0]\nwhile n:\n n -= 1\n try: yield key, n\n except Exception: return"
    refused = compiled(body, kind=object).refused
    assert refused.tolist() == [n for n, values in enumerate(GROUPS) if values[0] >= 5]


def test_an_iterator_is_read_only_once(compiled):
    assert not len(compiled("yield next(values), sum(values)", kind=Iterator).refused)
    for body in "n = max(values)\nyield n, list(values)", "for v in values: yield v, max(values)":
        with pytest.raises(Refusal, match="used twice"):
            compiled(body, kind=Iterator)
    assert compiled("yield key, len(values)", kind=Iterator).pairs is None


@pytest.mark.parametrize(
    "body",
    [
        "a = b = iter(values)\nyield key, list(zip(a, b))",
        "k = 1\ng = (v * k for v in values)\nfor v in values: k += v\nyield key, list(g)",
        "k = 1\nf = lambda v: v * k\ng = map(f, values)\nk = 5\nyield key, list(g)",
        "k = 1\ng = (v * k for v in values)\nh = enumerate(g)\nk = 5\nyield key, list(h)",
        "seen = set()\nnew = lambda v: v not in seen\nfor v in filter(new, values):\n"
        " seen.add(v)\n yield key, v",
        "k = 1\nyield key, list(zip((v * k for v in values), [k := 3, 4]))",
        "k = 1\ng = (v * k for v in values)\nyield key, sum(g, start=(k := 3))",
        "k = 1\nyield key, [k := w for w in (v + k for v in values)]",
        "yield k if (k := 1) else 0, sorted([k, 2], reverse=(k := 3) > 5)",
        "t = 0\nfor t in (v + t for v in values): yield key, t",
        "t = [0]\ng = (t[0] + v for v in values)\nfor v in g:\n t[0] += 1\n yield key, v",
        "xs = []\nxs.extend(v for v in values if v not in xs)\nyield key, xs",
        "s = set()\ns.update(len(s) for v in values)\nyield key, sorted(s)",
        "d = {'a': key}\nd.update((str(v), len(d)) for v in values)\nyield key, d",
        "d = {'a': key}\ne = d if key % 2 else {'b': 1}\ne['c'] = 1\nyield key, d",
        "d = {'a': [key]}\ne = d.copy()\ne['a'] += [1]\nyield key, d",
        "d = Counter(values).copy()\nd['a'] = 1\nd.update({'a': 2})\nyield key, d",
        "d = {'a': key}\nif key % 2: del d['b']\nyield key, {**([(1, 2)] if key % 3 else d)}",
        "x = 0\nwhile x < 1:\n yield key, x\n x += 0.1",
        "i = 0\nwhile i < len(values):\n yield key, values.pop()\n i += 1",
        "i, end = 0, lambda: 9 - i\nwhile i < end():\n yield key, i\n i += 1",
        "i, rest = 0, iter(values)\nwhile i < next(rest, 0):\n yield key, i\n i += 1",
        "i = 1\nwhile i < 99:\n yield key, i\n i += i",
        "i = 0\nwhile i < 9:\n yield key, i\n if i in values: i += 2\n i += 1",
        "i = 0\nwhile i < 9:\n yield key, i\n if i in values: break\n i += 1\nyield key, i",
        "i = 0\nwhile i < 3:\n yield key, i\n if i < -2: return\n i += -1",
        "i = key > 9\nwhile i < 3:\n yield key, i\n i += 1",
        "k = 1\nfs = [lambda: k]\nk = 2\nyield key, fs[0]()",
        "k = 1\nfs = []\nfs.append(lambda: k)\nk = 2\nyield key, fs[0]()",
        "k = key\nd = dict(f=lambda: k)\nk += 2\nyield key, d['f']()",
        "k = key\ndef f(n=1): return k + n\nk += 1\nyield key, f()",
        "xs = [key]\ndef f(n=1): return len(xs)\nxs.append(1)\nyield key, f()",
        "yield key, [list(x) for x in dict.fromkeys('ab', iter(values)).values()]",
        "yield key, (sum([], iter(values)) == values)",
        "yield key, list(max(iter(values), iter(values)))",
        "values.sort(key=values.count)\nyield key, values",
        "for n, v in zip(naturals(), values): yield n, v",
        "yield key, next(itertools.product(values[:2], repeat=21))",
        "yield key, list(zip(values, range(key, 10**12)))",
        "a = [1]\nb = sum([[v] for v in values if v > 7], a)\na.append(2)\nyield key, b",
        "xs = [float(v or 'nan') for v in values]\nyield key, [xs.count(x) for x in xs]",
        "d = defaultdict(int)\nfor v in values: d[v] += 1\ny = None\nwhile y is None:\n"
        " try: y = d[5]\n except KeyError: y = -1\nyield y, len(d)",
    ],
)
def test_what_is_lazy_or_shared_is_exact_or_left_to_python(compiled, monkeypatch, body):
    monkeypatch.setattr(registry, "_MAX_LISTED", 100)
    with suppress(Refusal, Unsupported):
        compiled(body)


def test_python_reads_only_part_of_an_endless_generator(compiled):
    assert not len(compiled("yield key, next(n for n in naturals() if n > values[0])").refused)


def test_python_is_not_given_a_record_that_has_failed(compiled):
    refused = compiled("assert values[0]\nyield key, halvings(values[0])").refused
    assert refused.tolist() == [n for n, values in enumerate(GROUPS) if not values[0]]


@pytest.mark.parametrize(
    "body",
    [
        "yield key, any(halvings(v) for v in values)",
        "yield key, next(filter(halvings, values))",
        "yield key, 1 in map(halvings, values)",
        "for v in values:\n if halvings(v): break\nyield key, v",
        "for v in values:\n while v % 2 == 0: v //= 2\n if v == 3: break\nyield key, v",
        "try: t = sum(1 // (halvings(v) - 1) for v in values)\n"
        "except ArithmeticError: t = 0\nyield key, t",
    ],
)
def test_a_loop_of_pythons_gets_no_item_past_the_last_that_is_read(compiled, body):
    assert not len(compiled(body, [[1, 6, 0], [6, 0]]).refused)


@pytest.mark.parametrize("huge", ["3**v", "pow(3, v)", "math.factorial(v)", "math.comb(v, v // 2)"])
def test_no_huge_number_is_made_past_a_break(compiled, huge):
    body = f"for v in values:\n if {huge} % 7 > 0: break\nyield key, v"
    assert compiled(body, [[1, 10**9], [2, 3]]).refused.tolist() == [0]


@pytest.mark.parametrize("attempt", ["t = text.count(int(x))", "n += int(x)", "yield n, int(x)"])
def test_a_handler_for_bad_numbers_hides_no_earlier_error(compiled, attempt):
    body = "text, x = values[0] or None, values[1]\nif text: n = 0\n"
    body += f"try: {attempt}\nexcept ValueError: yield key, x"
    assert compiled(body, [["a", "x"], ["", "x"]]).refused.tolist() == [1]


def test_results_that_would_fill_memory_are_not_kept(compiled, monkeypatch):
    monkeypatch.setattr(calling, "_MAX_RESULT_BYTES", 10_000)
    with pytest.raises(Unsupported, match="too large"):
        compiled("yield key, len([key] * 100)")


@pytest.mark.parametrize(
    "body",
    [
        "ws = line.split()\nfor i in range(len(ws)): yield ' '.join(ws[i : i + 2]), i",
        "ws = line.split(' ')\nfor i, w in enumerate(ws): yield w, (ws[1:] if i else ws)[1]",
        "for m in re.finditer('[0-9]+', line): yield m[0], m.start()",
    ],
)
def test_the_turns_of_a_loop_get_no_copies_of_their_line(compiled, body):
    outcome = compiled(f"line = ' '.join(map(str, values))\n{body}", [list(range(4000))])
    assert not len(outcome.refused)


def test_a_long_loop_that_must_go_turn_by_turn_is_refused_by_record(compiled):
    body = "x = 0\nfor v in values:\n x = (x * 3 + v) % 7\n yield key, x"
    assert compiled(body, [*GROUPS * 2, [1] * 500]).refused.tolist()[-1] == 120
    assert not len(compiled(body).refused)


def test_what_is_the_same_in_every_turn_is_computed_once(load):
    reducer = load(f"{HEADER}    for v in values: yield key, v / sum(values)\n").reducer
    evaluator = Evaluator(translate([reducer], Library(), list))
    outcome = evaluator.run(lambda: np.arange(1), as_lists(from_values([[1] * 50_000])))
    assert outcome.pairs.values.tolist() == [1 / 50_000] * 50_000


def test_powers_and_rounding_are_pythons():
    rng = random.Random(1)
    floats = [round(rng.uniform(-99, 99), rng.randint(0, 12)) for _ in range(5000)]
    column = np.array(floats)
    for exponent in 2, 3, 0.5:
        powers = numbers.power(np.abs(column), np.full(len(floats), exponent))
        assert powers.tolist() == [abs(one) ** exponent for one in floats]
    floats += [2.675, 0.5, -0.001, 1e22]
    for places in 0, 1, 2, 6, 15:
        rounded = numbers.to_places(np.array(floats), places)
        assert repr(rounded.tolist()) == repr([round(one, places) for one in floats])
