"""The equivalents of slow standard calls give the same values and the same errors."""

import datetime as dt
import json
import os
import random

import pytest

from daskmr.columnar.compiler.rewriting import quicker
from daskmr.columnar.compiler.source import Library

EXAMPLES = 10 * int(os.environ.get("EXAMPLES", 30))
HEAD = "import csv, json, re, time\nfrom datetime import datetime\n"
HEAD += "from urllib.parse import urlparse\n"
LAYOUTS = [
    "%d/%b/%Y:%H:%M:%S %z",
    "%Y-%m-%dT%H:%M:%S.%f%z",
    "%y%m%d %I:%M %p",
    "%a, %d %B %Y",
    "%I",
]


def time(r):
    zone = dt.timezone(dt.timedelta(minutes=r.choice([0, 60, -330])))
    return dt.datetime(1950, 1, 1, tzinfo=zone) + dt.timedelta(seconds=r.random() * 4e9)


def value(r, depth=0):
    if depth < 2 and r.random() < 0.6:
        items = [value(r, depth + 1) for _ in range(r.randrange(3))]
        return r.choice([items, dict(zip("ab", items))])
    atoms = [
        None,
        True,
        -0.0,
        r.random() * 10 ** r.randint(-30, 30),
        10 ** r.randrange(30),
        "é\n😀",
    ]
    return r.choice([*atoms, float("nan"), "\ud800"])


def line(r):
    return "".join(r.choices(["a", "B c", "12", ",", ",", ";", "\t"], k=r.randrange(7)))


def numbers(r):
    return r.choices([0, 0, 1, 1, 1.0, 2, 3, [], float("nan"), None], k=r.randint(2, 4))


def url(r):
    parts = ["www.Shop.example:80", "/a/b.html", "/", "?q=a+b&c=%20", "#top"]
    return r.choice(["http://", "https://"]) + "".join(p for p in parts if r.random() < 0.7)


CALLS = {
    **{f"datetime.strptime(x, {f!r})": lambda r, f=f: time(r).strftime(f) for f in LAYOUTS},
    **{
        f"(t := time.strptime(x, {f!r})), t.tm_gmtoff": lambda r, f=f: time(r).strftime(f)
        for f in LAYOUTS[1:4]
    },
    "x.strftime('%Y-%m-%d %H:%M:%S')": lambda r: r.choice(
        [time(r), time(r).date(), dt.datetime.min, 1]
    ),
    "json.loads(x)": lambda r: json.dumps(value(r), ensure_ascii=r.random() < 0.5),
    "next(csv.reader([x]))": line,
    "[row for row in csv.reader([x], delimiter=';')]": line,
    "re.sub(r'\\d+', '<n>', x)": line,
    "re.findall('b', x, re.I), re.split(',', x), re.compile('a').match(x) is None": line,
    "urlparse(x)": url,
    "min(x, 1), max(1.0, x)": lambda r: r.choice([0, 1, 1.0, 2, float("nan"), None]),
    "min(x[0], max(x[1] * 1.0, x[2])), [max(n + 0, 1) for n in x]": numbers,
    "all(a <= b for a, b in zip(x, x[1:])), any(x for x in x if x != 1 if x != 2)": numbers,
    "any(all(1 / m for m in x[:n]) for n in x for _ in range(max(n - 1, 0)))": numbers,
    "any(next(iter(x[n:])) for n in x[0] and range(4)), all(n for n in x[1])": numbers,
}


def damaged(r, text):
    place = r.randint(0, len(text))
    junk = r.choice(["", *'0169 "\n\r\0\x1f\\e.-+:;?#[/Z٣', "1e999", "60"])
    return text[:place] + junk + text[place + r.randrange(2) :]


def answer(function, argument):
    try:
        return repr(function(argument))
    except Exception as error:
        return repr(error), error.__context__ is None


@pytest.mark.parametrize("call", CALLS)
def test_an_equivalent_is_exact(call, load):
    function = load(f"{HEAD}def f(x):\n    return {call}").f
    quick, r = quicker(function, Library()), random.Random(call)
    assert quick is not function
    for _ in range(EXAMPLES):
        argument = CALLS[call](r)
        if type(argument) is str and r.random() < 0.5:
            argument = damaged(r, argument) if r.random() < 0.95 else r.choice([None, b"1", []])
        assert answer(quick, argument) == answer(function, argument), argument


def test_a_name_that_changes_is_followed(load):
    module = load("""
        from json import loads

        class Job:
            def parse(self, line):
                return loads(line)

            def mapper(self, line):
                return self.parse(line)
    """)
    job = module.Job()
    quick = quicker(job.mapper, Library())
    assert quick != job.mapper
    assert quick("1") == 1
    module.loads = float
    assert repr(quick("1")) == "1.0"
    job.parse = str
    assert quick("1") == "1"


def test_a_search_stops_where_a_generator_would_and_follows_its_name(load):
    module = load("""
        def first(items, limit):
            if not limit:
                return None
            elif any(n > limit for n in items):
                return list(items)
    """)
    quick = quicker(module.first, Library())
    assert quick is not module.first
    assert quick(iter(range(5)), 2) == [4]
    module.any = lambda items: True
    assert quick(iter(range(5)), 2) == [0, 1, 2, 3, 4]


def test_nested_extremes_do_not_double_the_code_at_each_level(load):
    module = load("def f(x): return " + "max(min(" * 6 + "x + 1" + ", 9), 2)" * 6)
    quick = quicker(module.f, Library())
    assert list(map(quick, [0, 4, 20])) == [2, 5, 9]
    assert len(module.f.__code__.co_code) < len(quick.__code__.co_code) < 5000


def test_a_patched_function_and_a_kept_reader_are_left_alone(load, monkeypatch):
    module = load(f"{HEAD}f = lambda x: json.loads(x)\ng = lambda x: csv.reader([x]).line_num")
    monkeypatch.setattr(json, "_default_decoder", json.JSONDecoder(parse_int=float))
    assert quicker(module.f, Library()) is module.f
    assert quicker(module.g, Library()) is module.g
