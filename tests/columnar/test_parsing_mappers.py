"""Mappers that parse text are done by kernels, with no call left to Python."""

import json
import random

import pytest

from daskmr import Job, agg, read_jsonl
from daskmr.columnar.compiler import calling
from tests.columnar.both_paths import same, same_and_compiled

HEADER = r"""
import bisect, calendar, csv, io, json, posixpath, re, string, time, zlib
from collections import Counter
from pathlib import Path
from datetime import date, datetime, timedelta, timezone
from urllib.parse import parse_qs, urlparse, urlsplit
from daskmr import count
ENTRY = re.compile(r'(?P<host>\S+) \[(?P<time>[^]]+)\] "(\w+) (\S+)" (\d+|-)( slow)?')
PUNCTUATION = str.maketrans("", "", string.punctuation)
START = datetime(2024, 3, 1)
"""
RNG = random.Random(0)
LOG = [
    f'h{n % 7} [{RNG.randint(1, 28):02}/Mar/2024:{n % 24:02}:05:09 +0100] "GET /é/{n}" '
    + RNG.choice(["-", "120", "7 slow"])
    for n in range(200)
]
TRIPS = [
    f'2024-0{RNG.randint(1, 9)}-1{n % 9} 0{n % 8}:30:00,{1721000000 + 999 * n},"Doe, J{n % 3}"'
    for n in range(200)
]
ORDERS = [
    json.dumps(
        {"id": n, "items": [{"sku": f"é{k}", "price": RNG.choice([2, 2.5])} for k in range(n % 4)]}
        | RNG.choice([{}, {"user": {"id": n % 3}, "tags": ["a", "b"]}, {"user": {"id": None}}])
    )
    for n in range(200)
]


@pytest.fixture
def no_python(monkeypatch):
    """Fail if compiled code leaves a call to Python."""

    monkeypatch.setattr(calling, "by_python", lambda *_: pytest.fail("a call by Python"))


def job_of(load, *body):
    source = HEADER + "def mapper(path, line):\n" + "".join(f"    {line}\n" for line in body)
    return Job().map(load(source).mapper)


@pytest.mark.usefixtures("no_python")
@pytest.mark.parametrize(
    ("lines", "setup", "values"),
    [
        (LOG, "m = ENTRY.match(line)", "m['host'], m.group(3, 6), m.groups(), m.groupdict()"),
        (LOG, r"m = re.search(r'(\d+) (SLOW)$', line, re.I)", "m.group(1) if m else '', m is None"),
        (LOG, "m = re.fullmatch('h[12].*', line, flags=re.S)", "not m, m and m.group()"),
        (LOG, "", r"re.findall(r'\b[a-z]{2,}', line), re.findall(r'(\d+)/(\w)', line)"),
        (
            LOG,
            "",
            r"re.split(r'\W+', line), re.sub(r'[^a-z\s]', '', line), re.sub(r'\d+', '<n>', line)",
        ),
        (LOG, "", "line.translate(PUNCTUATION), line.rsplit('/', 1), line.rpartition(' ')"),
        (LOG, "", "line.find('é/'), line.rfind(' '), line.removeprefix('h1').removesuffix('w')"),
        (
            LOG,
            "n = len(line) - 50",
            "f'{n:03d}:{n}', '%s-%02d%%' % (line, n), '{} {:d}'.format(line, n)",
        ),
        (LOG, "", "'<' + line + ' ' + str(len(line)) + line[:2], line.split(' ', maxsplit=1)"),
        (
            LOG,
            "t = datetime.strptime(ENTRY.match(line)['time'], '%d/%b/%Y:%H:%M:%S %z')",
            "t, t.hour, t.weekday(), t.timestamp(), t.astimezone(timezone.utc).isoformat()",
        ),
        (
            TRIPS,
            "t = datetime.fromisoformat(line[:19])",
            "t.date(), t.year, t.strftime('%Y-%m %H'), f'{t:%a}', str(t), t.replace(minute=0)",
        ),
        (
            TRIPS,
            "d = datetime.fromisoformat(line[:19]) - START",
            "d, d.days, d.seconds, d.total_seconds(), d > timedelta(days=9), START + d >= START",
        ),
        (
            TRIPS,
            "t = time.strptime(line[:19], '%Y-%m-%d %H:%M:%S'); s = calendar.timegm(t)",
            "t.tm_yday, time.strftime('%b %H', time.gmtime(s)), date(t.tm_year, 2, t.tm_mday)",
        ),
        (LOG, "a, b = line.split()[:2]; f = line.split('/')", "a, b, f.index('Mar'), '7' in f"),
        (
            LOG,
            "n = len(line) - 52; edges = [-3, -1, -1, 0.5, 2]",
            "bisect.bisect(edges, n), bisect.bisect_left(edges, n / 2), n << n % 9, -n >> n % 64",
        ),
        (TRIPS, "d = date.fromisoformat(line[:10])", "d.month, d - timedelta(1), str(d)"),
        (TRIPS, "", "date(*map(int, line[:10].split('-'))).weekday()"),
        (TRIPS, "n = int(line.split(',')[1])", "datetime.fromtimestamp(n / 7, tz=timezone.utc)"),
        (TRIPS, "", "next(csv.reader([line])), list(csv.reader([line], delimiter=','))[0][2]"),
        (TRIPS, "u = urlparse('/a?q=1+' + line[:10])", "u.path, u.hostname, parse_qs(u.query)"),
        (LOG, "u = urlsplit(line.split()[4])", "u.path, u.query, posixpath.splitext(u.path)[0]"),
        (
            LOG,
            "n = len(line) - 50; x = n / 7",
            "f'{n:4d}{n:*<3}{x:.1f}{x:07.2f}{x:>>6.0f}{line:60}{line:0>55s}', line.ljust(52, '.')",
        ),
        (LOG, "", "line[:9].title(), line.casefold(), [c.upper() for c in line if c.isalpha()]"),
        (
            LOG,
            "n = len(line) - 50",
            "'%5s|%-3d|%06.1f|%04s' % (n, n, n / 7, n), '{1}{0:3}{1}{x}'.format(n, line, x=n)",
        ),
        (LOG, "", r"re.sub('0.', '', line, count=2), ENTRY.match(line).span(3), line.rindex('/')"),
        (LOG, "d = ENTRY.match(line).groupdict(); d['time'] = len(d['time'])", "d"),
        (LOG, "f = line.split(); f[0] = 'x'; f[-1] = f[0] + f[-1]", "' '.join(f)"),
        (TRIPS, "f = next(csv.reader([line])); f[1] = int(f[1])", "f"),
        (
            LOG,
            "",
            "''.join(c for c in line if not c.isdigit()), ''.join(filter(str.isascii, line))",
        ),
        (LOG, "", r"re.sub(r'(\d+):', lambda m: f'<{int(m[1]) + len(line)}é>', line[3:])"),
        (LOG, "def shout(m): return m['host'].upper()", "ENTRY.sub(shout, line)"),
        (LOG, "line, n = re.subn('^h[12]', '', line)", "n, line"),
        (
            LOG,
            "",
            "zlib.crc32(line.encode()), zlib.crc32(line[40:].encode()), len(line.encode('UTF8'))",
        ),
        (LOG, "c = Counter(line[-3:]); del c['1']; del c['-']", "list(c.items()), c['-']"),
        (TRIPS, "rows = csv.reader(io.StringIO(line))", "[row[2] for row in rows]"),
        (
            LOG,
            "at = line.index('[')",
            "line[at + 1 : line.find(']')], line[: -at], line[at * 14 :]",
        ),
        (LOG, "", r"[m.group(1) for m in re.finditer(r'(\d+):', line)], json.dumps([line, 1])"),
        (ORDERS, "r = json.loads(line)", "r, r.get('user'), [i['price'] * 2 for i in r['items']]"),
        (ORDERS, "r = json.loads(line)", "r.get('user', {}).get('id', 0), len(r.get('tags', []))"),
    ],
    ids=lambda part: part[:24] if isinstance(part, str) else "",
)
def test_kernels_do_it_all(load, text, lines, setup, values):
    counts = same(job_of(load, setup, f"yield len(line), ({values})"), text(lines))
    assert counts["batches compiled"]
    assert not [reason for reason in counts if "fell back" in reason and "groups" not in reason]


@pytest.mark.parametrize(
    "value",
    [
        "'%d %.1f' % (n / 7, n)",
        "'%d' % (n > 0,)",
        "'%d' % line",
        "n << 62, n >> 70, (n > 0) << 1",
        "1 >> n",
        "bisect.bisect([3, 1, 2], n), bisect.bisect([2.0**60], 2**60 - abs(n))",
        "time.gmtime(n) if n % 2 else time.localtime(n)[:3]",
        "max(time.gmtime(n), time.gmtime(2 * n)), time.gmtime(n) == time.gmtime(abs(n))",
        "'{}{0}'.format(n)",
        "'{x}'.format(n)",
    ],
)
def test_formats_with_other_operands(load, text, value):
    same(job_of(load, "n = len(line) - 50", f"yield n, {value}"), text(LOG))


def test_python_makes_the_calls_that_have_a_constant_beyond_64_bits(load, text):
    values = "abs(n) & 0xFFFFFFFFFFFFFFFF, n < 2**64, (n + 2**64) % 7, '%d %s' % (10**30, line)"
    same_and_compiled(job_of(load, "n = len(line) - 50", f"yield n, ({values})"), text(LOG))
    same(job_of(load, "n = 0", "for word in line.split(): n += 2**64", "yield line, n"), text(LOG))


@pytest.mark.parametrize(
    "body",
    [
        ["f[6] = 1"],
        ["g = f", "f[0] = 'x'", "f = g"],
        ["f[0] = f[1:]", "f[0][0] = 1"],
        ["if len(f) > 6: f[-7] = None", "f[1] = [f[0]]"],
        ["for n in range(len(f) - 4): f[0] = f[0] + f[n]"],
        ["for word in f:", "    f[1] = word + '!'", "    yield word, 1"],
    ],
    ids=" ".join,
)
def test_an_item_of_a_list_is_changed(load, text, body):
    same(job_of(load, "f = line.split()", *body, "yield len(line), f"), text(LOG), skip_errors=200)


@pytest.mark.parametrize(
    "new", ["m[1]", "len(m[0])", "str(1 / int(m[0][0]))", "m.expand('-')", "m[0] * 2", "'x'"]
)
def test_what_a_replacement_function_may_give(load, text, new):
    job = job_of(load, rf"yield len(line), re.sub(r'\d+(:)?', lambda m: {new}, line)")
    counts = same(job, text([*LOG, "no match", ""]), skip_errors=200)
    assert counts["batches compiled"] or counts["batches fell back"]


@pytest.mark.parametrize(
    "body",
    ["seen.append(m[0])", "seen[:] = [m[0]]", "count('matches')", "nonlocal line; line = ''"],
)
def test_a_replacement_function_with_effects(load, text, body):
    function = f"def new(m): {body}; return str(len(seen))"
    result = r"yield re.sub(r'\d+', new, line), (line, seen)"
    same(job_of(load, "seen = []", function, result), text(LOG))


@pytest.mark.parametrize(
    ("body", "is_new"),
    [
        ("return ENTRY.match(line).groupdict()", True),
        ("if not line: return None\n d = {'host': line}\n d['n'] = 2\n return d", True),
        ("return KEPT", False),
        ("d = KEPT\n return d", False),
        ("return other", False),
        ("d = e = {'host': line}\n d['same'] = e\n return d", False),
        ("d = {'host': line}\n d['same'] = [d]\n return d", False),
    ],
)
def test_a_record_from_a_function_is_changed(load, text, body, is_new):
    source = f"""{HEADER}
KEPT = {{'host': ''}}
def parse(line, other):
 {body}
def mapper(path, line):
    other = {{'host': line}}
    record = parse(line, other)
    record['host'] = line[:3]
    yield record['host'], (KEPT['host'], other['host'], str(record))
"""
    counts = same(Job().map(load(source).mapper), text(LOG))
    assert bool(counts["batches compiled"]) == is_new


@pytest.mark.parametrize(
    ("value", "is_compiled"),
    [
        ("Path(path).stem, Path(line).parent.name, Path('a', line).parts", True),
        ("len(line.encode('utf-16')), zlib.crc32(line.encode(), 1)", True),
        ("Path(line).exists()", False),
        ("str(Path(line).parent.resolve())", False),
    ],
)
def test_paths_and_bytes_that_python_makes(load, text, value, is_compiled):
    counts = same(job_of(load, f"yield len(line), ({value})"), text(LOG))
    assert bool(counts["batches compiled"]) == is_compiled


@pytest.mark.parametrize(
    ("lines", "odd", "value"),
    [
        (
            LOG,
            "h1 [31/Feb/2024:00:00:00 +0100]",
            "datetime.strptime(line[4:24], '%d/%b/%Y:%H:%M:%S')",
        ),
        (LOG, "h1", "line.split()[2]"),
        (LOG, "h1", "ENTRY.match(line).group(1)"),
        (TRIPS, 'a,5" disk,"b', "next(csv.reader([line]))[1]"),
        (ORDERS, '{"id": ', "json.loads(line)['id']"),
        (ORDERS, '{"id": NaN}', "json.loads(line)['id']"),
        (ORDERS, "{}", "json.loads(line)['id']"),
    ],
    ids=lambda part: part[:24] if isinstance(part, str) else "",
)
def test_an_odd_record_falls_back_alone(load, text, lines, odd, value):
    job = job_of(load, f"yield len(line), {value}")
    counts = same(job, text([*lines[:99], odd, *lines[99:]]), skip_errors=1)
    assert counts["batches compiled"] and not counts["batches fell back"]
    assert sum(n for reason, n in counts.items() if reason.startswith("records fell back on")) == 1


@pytest.mark.usefixtures("no_python")
def test_nested_records_of_a_file(text):
    def revenue(path, order):
        for item in order["items"]:
            yield (item["sku"], order.get("user", {}).get("id")), item["price"] * 1.0

    same_and_compiled(Job().map(revenue).fold(agg.sum), read_jsonl(text(ORDERS, ".jsonl")))
