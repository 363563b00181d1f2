"""The kernels that parse text, compared with Python on generated rows.

``DASKMR_EXAMPLES`` sets the number of examples.
"""

import calendar
import csv
import html
import json
import pickle
import posixpath
import random
import re
import time
import unicodedata
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta, timezone
from functools import partial
from operator import attrgetter, itemgetter, methodcaller
from urllib import parse

import numpy as np
import pyarrow as pa
import pytest

from daskmr.columnar import BadRows, Unsupported
from daskmr.columnar.columns import Moments, for_stream, from_values, stacked, truth, variants
from daskmr.columnar.columns.buffer import bit_counts
from daskmr.columnar.columns.text import Text
from daskmr.columnar.kernels import (
    csv_lines,
    json_records,
    regexes,
    time_parsing,
    time_tuples,
    times,
    urls,
)
from daskmr.columnar.kernels.containers.sequences import iterated
from daskmr.columnar.kernels.formatting import (
    digits,
    fixed_point,
    glued,
    padded,
    translated,
    zero_filled,
)
from daskmr.columnar.kernels.json_records import JsonObjects, loads
from daskmr.columnar.kernels.patterns import ENDLESS, Anchor, Choice, Literal, Mark, elements_of
from daskmr.columnar.kernels.splitting import Heads, rsplit, split, splitlines
from daskmr.columnar.kernels.strings import (
    consists_of,
    is_ascii,
    is_in_case,
    is_title,
    normalized,
    position,
    recased,
    replace_first,
    strip,
    titled,
    unescaped,
)
from daskmr.columnar.kernels.tables import table_records
from daskmr.io.arrow import python_values
from tests.columnar.shapes import EXAMPLES

SCALE = max(EXAMPLES // 150, 1)


def seeds(count):
    return map(random.Random, range(count * SCALE))


def column_of(rows, rng):
    """Return the rows as a file's lines, as packed strings, or as scattered spans."""
    way = rng.randrange(4)
    if way == 3:  # The rows are a small part of their buffer.
        return Text.of([*rows, "é a," * 4000]).take(np.arange(len(rows)))
    if way == 0 and not any("\n" in row for row in rows):
        return Text.lines("".join(row + "\n" for row in rows).encode())
    if way == 1:
        return Text.of(rows)
    # Each row lies between pieces of other rows, which it must not notice.
    framed = Text.of([rows[0][:2] + row + rows[-1][:2] for row in reversed(rows)])
    return framed.take(np.arange(len(rows))[::-1]).slice(
        slice(len(rows[0][:2]), -len(rows[-1][:2]) or None)
    )


def agrees(kernel, function, column, rows):
    """Assert that the kernel refuses a row or gives Python's answer. Return how many it gave."""
    try:
        answer = kernel(column)
    except BadRows as error:
        assert len(error.rows) == len(rows)
        kept = np.flatnonzero(~error.rows)
        rows = [rows[n] for n in kept]
        if error.rest is None:
            return agrees(kernel, function, column.take(kept), rows) if rows else 0
        answer = error.rest
    for row, ours in zip(rows, answer.tolist(), strict=True):
        assert repr(ours) == repr(function(row)), row
    return len(rows)


def spoiled(rng, string, chars, chance=0.1):
    if rng.random() > chance:
        return string
    at = rng.randint(0, len(string))
    return string[:at] + rng.choice([*chars, ""]) + string[at + rng.randint(0, 1) :]


def strings(rng, chars, count=150, longest=12):
    return ["".join(rng.choices(chars, k=rng.randint(0, longest))) for _ in range(count)]


# Strings

TABLES = [str.maketrans("", "", ",.é"), str.maketrans("ab,", "b\na", "."), {97: "", 98: "c"}]
TABLES += [str.maketrans({"é": "a", "a": "b", ",": "<É>", "€": None, "ß": ord("\n")})]
STRING_KERNELS = [
    (lambda text: text.slice(slice(2, -1)), lambda row: row[2:-1]),
    (lambda text: consists_of(text, str.isprintable), lambda row: row > "" and row.isprintable()),
    (lambda text: text.contains("a,a a"), lambda row: "a,a a" in row),
    (lambda text: split(text, ",", 1), lambda row: row.split(",", 1)),
    (lambda text: rsplit(text, "aa", 1), lambda row: row.rsplit("aa", 1)),
    (lambda text: split(glued([text, "|", text, "|"]), "|").item(1), lambda row: row),
    (lambda text: split(glued(["||", text]), "|").item(2), lambda row: row),
    (lambda text: split(glued(["|é|", text]), "|").item(-2), lambda row: "é"),
    (lambda text: split(glued([text, "|", text]), "|"), lambda row: [row, row]),
    (lambda text: is_in_case(text, "isupper"), str.isupper),
    (lambda text: is_in_case(text, "islower"), str.islower),
    (lambda text: position(text, ",", text.lengths() - 7), lambda row: row.find(",", len(row) - 7)),
    (lambda text: text.has_affix("a" * 70, at_end=True), lambda row: row.endswith("a" * 70)),
    (lambda text: text.contains(","), lambda row: "," in row),
    (lambda text: recased(text, "lower"), str.lower),
    (lambda text: recased(text, "upper"), str.upper),
    (lambda text: split(recased(text, "lower"), None), lambda row: row.lower().split()),
    (lambda text: recased(text, "casefold"), str.casefold),
    (is_ascii, str.isascii),
    (lambda text: text.lengths(), len),
    (iterated, list),
    (lambda text: padded(text, 9, "é", ">"), lambda row: row.rjust(9, "é")),
    (lambda text: strip(text), str.strip),
    *(
        (
            lambda text, end=end: splitlines(strip(text.replace(",", end), "a")),
            lambda row, end=end: row.replace(",", end).strip("a").splitlines(),
        )
        for end in ("\n", "\r\n", "\u2028")
    ),
    (lambda text: split(strip(text, "aé "), None), lambda row: row.strip("aé ").split()),
    (lambda text: consists_of(text, str.isalpha), str.isalpha),
    (lambda text: consists_of(text.slice(slice(1)), str.isalpha), lambda row: row[:1].isalpha()),
    (lambda text: text.item(0), itemgetter(0)),
    (lambda text: text.replace("a", "😀").item(0), lambda row: row.replace("a", "😀")[0]),
    (lambda text: text.replace("a", "€").item(0), lambda row: row.replace("a", "€")[0]),
    (lambda text: split(text, "aa"), lambda row: row.split("aa")),
    (lambda text: split(text, ",").item(2), lambda row: row.split(",")[2]),
    (lambda text: split(text, None).item(-2), lambda row: row.split()[-2]),
    (lambda text: text.replace("aa", "é"), lambda row: row.replace("aa", "é")),
    (lambda text: split(text.replace("a,", " "), None), lambda row: row.replace("a,", " ").split()),
    (lambda text: position(text, "a,"), lambda row: row.find("a,")),
    (lambda text: position(text, "aa", from_end=True), lambda row: row.rfind("aa")),
    (
        lambda text: glued([text, "é", strip(text), text]),
        lambda row: row + "é" + row.strip() + row,
    ),
    (
        lambda text: text.compare(strip(text, ",", left=False)),
        lambda row: int(row > row.rstrip(",")),
    ),
    *(
        (
            lambda text, table=table: split(translated(text, table), None),
            lambda row, table=table: row.translate(table).split(),
        )
        for table in TABLES
    ),
]


def test_delimited_strings_are_those_of_split():
    for row in strings(random.Random(0), "aabé", 100):
        for delimiter in "a", "aa", "aba", "éaé":
            *expected, last = row.split(delimiter)
            found = Text.delimited(row.encode(), delimiter.encode()).tolist()
            assert found == expected + [last] * bool(last)


@pytest.mark.parametrize(("kernel", "function"), STRING_KERNELS)
def test_string_kernels_give_pythons_answer_or_refuse_single_rows(kernel, function):
    given = 0
    for rng in seeds(6):
        chars = rng.choice(
            [
                "aab,,. B",
                "aa,, éÉ\u2003",
                "aa, " * 30 + "€",
                "aa,, İßΣΑ\n",
                ["a" * 150, " " * 70, ","],
            ]
        )
        rows = strings(rng, chars)
        given += agrees(kernel, function, column_of(rows, rng), rows)
    assert given > 100 * SCALE


def test_rows_are_cut_only_as_far_as_is_asked():
    spared = 0
    for rng in seeds(150):
        rows = strings(rng, rng.choice(["aa, ", "aaaaaaé,\u2003 "]), 30, rng.choice([9, 30, 70]))
        text = column_of([*rows, "a, " * rng.choice([1, 900])], rng).take(np.arange(len(rows)))
        args, index = (rng.choice([None, ",", " "]), rng.choice([-1, -1, 0, 2])), rng.randint(-2, 3)
        for kernel, method in (split, str.split), (rsplit, str.rsplit):
            wanted, parts = [method(row, *args) for row in rows], kernel(text, *args)
            for _ in range(rng.choice([0, 0, 0, 1, 1, 2])):
                part = slice(rng.choice([None, None, None, 1]), rng.choice([-1, 1, 2, 3, 70]))
                wanted, parts = [row[part] for row in wanted], parts.slice(part)
            with suppress(Unsupported):
                given = agrees(partial(item_of, index), itemgetter(index), parts, wanted)
                assert given == sum(len(row) > max(index, ~index) for row in wanted)
            assert parts.lengths().tolist() == list(map(len, wanted))
            spared += isinstance(parts, Heads) and parts._lists is None
            assert parts.tolist() == wanted
            word = rng.choice(["", "a", "aa", "a,"])
            places = [row.index(word) if word in row else -1 for row in wanted]
            assert parts.position(word).tolist() == places
    assert spared > 50 * SCALE


@pytest.mark.parametrize("last", ["e\tf g", "e f", "e  f", " e f", "e f ", "", "e\u2003f"])
def test_lines_with_single_spaces(last):
    rows = ["a bb é", "c d e", last]
    parts = split(Text.lines("".join(row + "\n" for row in rows).encode()))
    for chosen in [0, 1, 2], [2, 0], [1, 1, 0, 2]:
        assert parts.take(np.array(chosen)).tolist() == [rows[n].split() for n in chosen]
    assert agrees(partial(item_of, 1), lambda row: row.split()[1], parts, rows) == 2 + bool(last)


def test_bits_are_counted_without_numpy_2(monkeypatch):
    monkeypatch.setattr("daskmr.columnar.columns.buffer.hasattr", lambda *_: False, raising=False)
    words = [0, 2**63 - 1, *(random.Random(n).getrandbits(n) for n in range(64))]
    assert bit_counts(np.array(words)).tolist() == [word.bit_count() for word in words]


def item_of(index, column):
    return column.item(index)


@pytest.mark.parametrize(
    ("kernel", "function", "chars"),
    [
        *(
            (partial(titled, method=name), getattr(str, name), "azAZ@[`{ '1" * 20 + "éǆß")
            for name in ("title", "capitalize")
        ),
        *(
            (partial(recased, method=name), getattr(str, name), chars)
            for name in ("lower", "upper", "casefold")
            for chars in ("aZ éÉİß\u212aǰ", "aZ éİßẞǰﬁŉſȺ\u212a\u2126\u212b")
        ),
        (partial(zero_filled, width=7), methodcaller("zfill", 7), "+-1é"),
        (is_title, str.istitle, "AAZaaz@[`{ éÉǅ"),
        (unescaped, html.unescape, ["&", "amp;", "lt", "#233;", "é", " "]),
        (partial(normalized, "NFD"), partial(unicodedata.normalize, "NFD"), "aaaaaaaaé\u0323"),
        (urls.unquote_plus, parse.unquote_plus, ["+", "%2B", "%", "%C3%A9", "a"]),
        (
            lambda text: replace_first(text, "aa", "é", 1),
            lambda row: row.replace("aa", "é", 1),
            "ab",
        ),
        (lambda text: text.replace("a", "b"), lambda row: row.replace("a", "b"), "abé"),
        (urls.basename, posixpath.basename, "/.é"),
        (urls.dirname, posixpath.dirname, "//.é"),
        (urls.splitext, posixpath.splitext, "/..aé"),
    ],
)
def test_kernels_with_characters_of_their_own(kernel, function, chars):
    for rng in seeds(6):
        rows = strings(rng, chars)
        assert agrees(kernel, function, column_of(rows, rng), rows) == len(rows)


def test_floats_are_rounded_as_python_rounds_them():
    for rng in seeds(10):
        floats = [rng.randint(-9999, 9999) / rng.choice([7, 8, 200, 1e7]) for _ in range(300)]
        floats += [0.0, -0.0, 1e300, 2**40 - 0.5, float("nan"), float("-inf")]
        places = rng.randrange(10)
        with np.errstate(all="ignore"):
            ours = fixed_point(np.array(floats), places).tolist()
        assert ours == [f"{one:.{places}f}" for one in floats]


def test_ints_are_written_as_python_writes_them():
    for rng in seeds(10):
        reach, width = 2 ** rng.choice([3, 14, 40, 63]) - 1, rng.choice([1, 2, 5, 25])
        rows = [0, reach, *(rng.randint(-reach, reach) >> rng.randrange(64) for _ in range(50))]
        assert digits(np.array(rows), width).tolist() == [f"{row:0{width}d}" for row in rows]


# JSON

NAMES = ["a", "b", "items", "a long name", "a long nap", "é", 'q"', ""]
SCALARS = [
    *("0", "-0", "12", "-7", "1.5", "-0.0", "1e3", "2E-2", "0.1234567890123456789", "1e999"),
    *("9223372036854775807", "9223372036854775808", "true", "false", "null", '""', '"x"'),
    *('"{[,:]}"', '" é "', r'"\u00e9\n"', r'"\""', r'"\\"', r'"a\":"', r'"\ud83d\ude00"'),
]


def json_value(rng, depth, space):
    kind = rng.random() if depth else 0.5
    if depth > 2 or kind < 0.45:
        return rng.choice(SCALARS) if rng.random() > 0.01 else rng.choice(["NaN", r'"\ud800"'])
    if kind > 0.75:
        items = [json_value(rng, depth + 1, space) for _ in range(rng.randrange(4))]
        return "[" + space() + ",".join(space() + item + space() for item in items) + "]"
    names = [json.dumps(one, ensure_ascii=rng.random() < 0.5) for one in NAMES]
    members = [
        f"{space()}{name}{space()}:{space()}{json_value(rng, depth + 1, space)}{space()}"
        for name in rng.choices([*names, r'"\u0061"'], k=rng.randrange(6))
    ]
    return "{" + space() + ",".join(members) + "}"


def compare_fields(column, values, rng):
    assert repr(column.tolist()) == repr(values)
    for rows, part in variants(column):
        some = [values[n] for n in rows]
        assert truth(part).tolist() == list(map(bool, some))
        if isinstance(part, JsonObjects):
            for name in rng.sample(NAMES, 3):
                assert part.has(name).tolist() == [name in one for one in some]
                agrees(lambda records: records.field(name), lambda one: one[name], part, some)  # noqa: B023
                compare_fields(part.get(name), [one.get(name) for one in some], rng)
        elif hasattr(part, "flattened"):
            compare_fields(part.flattened(), [item for one in some for item in one], rng)


def test_json_gives_pythons_values_at_every_depth():
    for rng in seeds(8):
        spaces = rng.choice([[""], [" "], ["", " ", "\t ", "\r"]])
        rows = [json_value(rng, 0, lambda: rng.choice(spaces)) for _ in range(80)]  # noqa: B023
        rows = [spoiled(rng, row, '"\\,:{}[]0.e- \x01') for row in rows]
        with pytest.raises(BadRows) as refusal:
            loads(column_of([*rows, ""], rng))
        good = [row for row, is_bad in zip(rows, refusal.value.rows) if not is_bad]
        assert len(good) > 45
        compare_fields(refusal.value.rest, list(map(json.loads, good)), rng)


def test_json_gives_only_the_fields_that_earlier_batches_needed(monkeypatch):
    wholes, whole = [], json_records._whole
    monkeypatch.setattr(json_records, "_whole", lambda lines: wholes.append(1) or whole(lines))
    monkeypatch.setattr(json_records, "_history", json_records._History())

    def compare(column, values, path):
        for rows, part in variants(column):
            some = [values[n] for n in rows]
            if isinstance(part, JsonObjects) and path:
                kept = sorted(rng.choices(range(len(some)), k=len(some)))
                got = part.take(np.array(kept)).get(path[0])
                compare(got, [some[n].get(path[0]) for n in kept], path[1:])
            elif hasattr(part, "flattened"):
                compare(part.flattened(), [item for one in some for item in one], path)
            elif not isinstance(part, JsonObjects):
                assert repr(part.tolist()) == repr(some)

    for rng in seeds(8):
        rows = [json_value(rng, 0, str) for _ in range(150)]
        rows = [row for row in rows if not re.search("NaN|ud800|1e999", row)]
        path, values = rng.choices(NAMES[:6], k=3), list(map(json.loads, rows))
        for _ in range(2):
            wholes.clear()
            rng.seed(0)
            compare(column := loads(Text.of(rows)), values, path)
        assert not wholes
        compare_fields(column, values, rng)


def test_a_value_may_neither_span_lines_nor_share_one():
    for rows in ['{"a": [{}', "{}]}", "{}{}"], ['{"a": {}', ', "b": {}}', "{} {}"], ["{}{}"]:
        with pytest.raises(BadRows) as refusal:
            loads(Text.of(rows))
        assert refusal.value.rows.all()


@pytest.mark.parametrize("default", [None, {}, [], 0, "none"])
def test_a_missing_field_gets_its_default(default):
    records = [{"o": {"x": 1}, "l": [{"x": 2}], "n": 1.5}, {}, {"o": {}, "l": [], "n": None}]
    column = loads(Text.of(list(map(json.dumps, records))))
    for name in "o", "l", "n", "absent":
        wanted = [record.get(name, default) for record in records]
        assert repr(for_stream(column.get(name, default)).tolist()) == repr(wanted)
    assert isinstance(column.get("o", {}), JsonObjects)


def test_whole_records_keep_the_order_of_their_fields():
    for second in '{"a": 2, "b": {"c": [2]}}', '{"b": 1, "a": 2}', '{"a": 1, "a": 2}':
        rows = ['{"a": 1, "b": {"c": []}}', second]
        assert repr(for_stream(loads(Text.of(rows))).tolist()) == repr(list(map(json.loads, rows)))


def test_nested_tables_and_their_times_become_columns():
    records = [
        {"on": date(2024, 2, n), "at": datetime(1969, 1, n, 3), "items": [{"n": n}, None] * (n % 3)}
        for n in range(1, 9)
    ]
    records.insert(3, dict.fromkeys(records[0]))
    column = table_records([pa.Table.from_pylist(records)[1:]], python_values).take(np.arange(1, 8))
    assert for_stream(column).tolist() == column.tolist() == records[2:]


# CSV


def test_a_line_of_csv_with_a_stray_quote_is_not_cut_inside_a_character():
    with pytest.raises(BadRows) as caught:
        csv_lines.fields(Text.of(['"a""b"é', "c"]))
    assert caught.value.rest.tolist() == [["c"]]


def test_csv_lines_are_cut_as_the_csv_module_cuts_them():
    cells = ["", "a", "é b", '"a,b"', '""', '"a""b"', '""""', '","', '""","""', " x", "1;2"]
    for rng in seeds(20):
        delimiter, choice = rng.choice(",;\t"), cells[: rng.choice([3, 5, 11])]
        rows = [delimiter.join(rng.choices(choice, k=rng.randrange(5))) for _ in range(120)]
        rows = [spoiled(rng, row, rng.choice(['"', '"\r\n\0'])) for row in rows]
        given = agrees(
            lambda text: csv_lines.fields(text, delimiter),  # noqa: B023
            lambda row: next(csv.reader([row], delimiter=delimiter)),  # noqa: B023
            column_of(rows, rng),
            rows,
        )
        assert given > 90


# URLs


def test_urls_and_queries(monkeypatch):
    asked, parsed = [], urls._parsed
    monkeypatch.setattr(urls, "_parsed", lambda *args: asked.append(args) or parsed(*args))
    pieces = [
        ["", "", "a", "http://A.b", "https://u@c:80", "http://"],
        ["", "/", "/a/b.c", "/a:b", "//a"],
        ["", "?", "?q=a+b&n=1&q=%C3%A9", "?a&b=&=c&d%3D=e=f"],
        ["", "#x?y"],
    ]
    for rng in seeds(5):
        rows = ["".join(map(rng.choice, pieces)) for _ in range(400)]
        rows = [spoiled(rng, row, " \t;[]:/?#&%é\u2100") for row in rows]
        text = column_of(rows, rng)
        for kernel, function in (
            (urls.urlparse, parse.urlparse),
            (partial(urls.urlparse, kind=parse.SplitResult), parse.urlsplit),
            (urls.parse_qs, parse.parse_qs),
        ):
            assert agrees(kernel, function, text, rows) > 250
        column = urls.urlparse(Text.of(list(filter(parsed, rows))))
        assert agrees(urls.Urls.hostname, lambda url: url.hostname, column, column.tolist()) > 250
    assert len(asked) < 1000 * SCALE


# Times

LAYOUTS = [
    *("%Y-%m-%d %H:%M:%S", "%d/%b/%Y:%H:%M:%S %z", "%Y%m%d%H%M", "%m/%d/%y %I:%M %p", "%H:%M"),
    *("%A, %B %d, %Y", "%Y-%m-%dT%H:%M:%S.%fZ", "%a %b %d %H:%M:%S %Y", "%Y-%m", "%I%% %Y%z"),
]
ZONES = [UTC, timezone(timedelta(hours=-7)), timezone(timedelta(hours=5, minutes=30))]


def moments(rng, zones=(None,), count=120):
    spread = rng.choice([10**6, 10**8, 10**9])
    return [
        datetime(2020, 3, 1, tzinfo=rng.choice(zones))
        + timedelta(0, rng.randint(-spread, spread), rng.choice([0, 120000, rng.randrange(10**6)]))
        for _ in range(count)
    ]


def counting_python(monkeypatch):
    """Return a list that gets the times which Python had to parse."""
    asked, convert = [], Moments.of
    monkeypatch.setattr(Moments, "of", lambda some: asked.extend(some) or convert(some))
    return asked


@pytest.mark.parametrize("layout", LAYOUTS)
def test_strptime(layout, monkeypatch):
    asked = counting_python(monkeypatch)
    for rng in seeds(2):
        rows = [one.strftime(layout) for one in moments(rng, ZONES)]
        if rng.random() < 0.5:
            rows = [re.sub(r"(?<=[/ ])0(?=\d\D)", "", row) for row in rows]
        rows = [spoiled(rng, row, "01369 :+-Zm٣", 0.15) for row in rows]
        given = agrees(
            lambda text: time_parsing.strptime(text, layout),
            lambda row: datetime.strptime(row, layout),
            column_of(rows, rng),
            rows,
        )
        assert given > 60
    assert len(asked) < 40 * SCALE


@pytest.mark.parametrize(("kind", "zones"), [(date, [None]), (datetime, [None]), (datetime, ZONES)])
def test_fromisoformat(kind, zones, monkeypatch):
    asked = counting_python(monkeypatch)
    for rng in seeds(4):
        specs = rng.sample(["auto", "minutes", "seconds", "milliseconds"], 2)
        rows = [one.isoformat(rng.choice("T "), rng.choice(specs)) for one in moments(rng, zones)]
        rows = [row[:10] if kind is date else row.replace("+00:00", "Z") for row in rows]
        rows = [spoiled(rng, row, "0249 :+-Z,W", 0.15) for row in rows]
        column = column_of(rows, rng)
        assert (
            agrees(
                lambda text: time_parsing.fromisoformat(text, kind),
                kind.fromisoformat,
                column,
                rows,
            )
            > 80
        )
    assert len(asked) < 40 * SCALE


STEP = timedelta(days=-3, hours=5, microseconds=7)
TIME_KERNELS = [
    (lambda column: pickle.loads(pickle.dumps(column)), lambda row: row),
    (lambda column: stacked([column.cut(0, 9), column.cut(9, len(column))]), lambda row: row),
    (lambda column: for_stream(times.date_of(column)), datetime.date),
    (lambda column: times.by_day(column, date.weekday), datetime.weekday),
    (lambda column: times.part(column, "minute"), lambda row: row.minute),
    (lambda column: times.isoformat(column), datetime.isoformat),
    (lambda column: times.strftime(column, "%a %d %b"), lambda row: row.strftime("%a %d %b")),
    (
        lambda column: times.strftime(column, "%H:%M, %j %%S.%f"),
        lambda row: f"{row:%H:%M, %j %%S.%f}",
    ),
    (lambda column: times.total_seconds(column), datetime.timestamp),
    (
        lambda column: times.replaced(column, minute=5, tzinfo=None),
        lambda row: row.replace(minute=5, tzinfo=None),
    ),
    (lambda column: times.shifted(column, STEP, -1), lambda row: row - STEP),
    (lambda column: times.shifted(times.date_of(column), STEP, -1), lambda row: row.date() - STEP),
    (
        lambda column: times.total_seconds(
            times.difference(column, times.replaced(column, hour=9))
        ),
        lambda row: (row - row.replace(hour=9)).total_seconds(),
    ),
]


@pytest.fixture
def summer_time(monkeypatch):
    """Make the local zone one whose clocks change, on the systems that allow that."""
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "EST5EDT,M3.2.0,M11.1.0")
        getattr(time, "tzset", int)()
        yield
    getattr(time, "tzset", int)()


@pytest.mark.usefixtures("summer_time")
@pytest.mark.parametrize("zones", [[None], ZONES])
def test_what_is_derived_from_a_time(zones):
    for rng in seeds(3):
        rows = moments(rng, zones)
        for kernel, function in TIME_KERNELS:
            assert agrees(kernel, function, from_values(rows), rows) > 60


@pytest.mark.usefixtures("summer_time")
@pytest.mark.parametrize("zone", [None, *ZONES[:2]])
def test_fromtimestamp(zone):
    for rng in seeds(3):
        floats = [one.timestamp() + rng.choice([0, 5e-7, 0.9999996]) for one in moments(rng, [UTC])]
        for rows in [-1.0, float("nan"), *floats], [2**62, *map(int, floats)]:
            given = agrees(
                lambda stamps: times.fromtimestamp(stamps, zone),
                lambda row: datetime.fromtimestamp(row, zone),
                np.array(rows),
                rows,
            )
            assert given > 60


TUPLE_KERNELS = [
    (lambda column: column, lambda row: row),
    (time_tuples.timegm, calendar.timegm),
    (time_tuples.mktime, time.mktime),
    *(
        (partial(time_tuples.strftime, layout), partial(time.strftime, layout))
        for layout in ("%Y-%m-%d %H", "%a %b %j, %M:%S")
    ),
    *(
        (partial(time_tuples.field, name=name), attrgetter(name))
        for name in time.struct_time.__match_args__[:8]
    ),
]


@pytest.mark.usefixtures("summer_time")
@pytest.mark.parametrize("layout", ["%d/%b/%Y:%H:%M:%S %z", "%Y-%m-%dT%H:%M:%S.%f", "%y%m%d"])
def test_the_tuples_of_the_time_module(layout):
    for rng in seeds(1):
        aware = moments(rng, ZONES, 60)
        strings = [spoiled(rng, one.strftime(layout), "0169 ") for one in aware]
        stamps = [one.timestamp() + rng.choice([0, 0.9999996]) for one in aware]
        for make, real, rows in (
            (partial(time_tuples.strptime, layout=layout), None, strings),
            (time_tuples.timetuple, datetime.timetuple, aware),
            (time_tuples.timetuple, date.timetuple, list(map(datetime.date, aware))),
            (partial(time_tuples.of_stamps, is_local=True), time.localtime, stamps),
            (partial(time_tuples.of_stamps, is_local=False), time.gmtime, [*map(int, stamps)]),
        ):
            are_good = np.ones(len(rows), bool)
            try:
                column = make(from_values(rows))
            except BadRows as error:
                are_good = ~error.rows
                column = error.rest or make(from_values(rows).take(np.flatnonzero(are_good)))
            real = real or (lambda row: time.strptime(row, layout))
            wanted = [real(row) for row, is_good in zip(rows, are_good) if is_good]
            zone = attrgetter("tm_zone", "tm_gmtoff")
            assert list(map(zone, column.tolist())) == list(map(zone, wanted))
            for kernel, function in TUPLE_KERNELS:
                if (real, function) != (time.gmtime, time.mktime):
                    assert agrees(kernel, function, column, wanted) > 20


@pytest.mark.parametrize(("kind", "count"), [(date, 3), (datetime, 3), (datetime, 6)])
def test_times_are_made_of_numbers(kind, count):
    for rng in seeds(3):
        odd = [-1, 0, 13, 24, 29, 31, 60, 9999, 10000, 2**62]
        rows = [one.timetuple()[:count] for one in moments(rng)]
        rows = [tuple(n if rng.random() < 0.9 else rng.choice(odd) for n in row) for row in rows]
        named = {"tzinfo": rng.choice([None, *ZONES])} if kind is datetime else {}
        given = agrees(
            lambda column, named=named: time_parsing.of_numbers(kind, *column.fields, **named),
            lambda row, named=named: kind(*row, **named),
            from_values(rows),
            rows,
        )
        assert given > 60


# Regular expressions

ATOMS = ["a", "b", "ab", " ", "1", "é", ".", r"\w", r"\S", r"\d", r"\s", "[ab]", "[^a]", r"[^\W1]"]
REPEATS = ["", "", "", "+", "+", "*", "?", "+?", "*?", "{2}", "{1,3}", "{2,}", "++", "??"]


def regex(rng, depth=0):
    parts = []
    for _ in range(rng.randint(1, 4 - depth)):
        kind = rng.random()
        if kind < 0.1:
            parts.append(rng.choice(["^", "$", r"\b", r"\b", r"\Z"]))
        elif kind < 0.17 and depth < 2:
            behind = "".join(rng.choices(ATOMS, k=rng.randint(1, 2)))
            look = rng.choice([f"<={behind}", f"<!{behind}", "=", "!"])
            parts.append(f"(?{look}{'' if '<' in look else regex(rng, depth + 1)})")
        elif kind < 0.4 and depth < 2:
            body = "|".join(regex(rng, depth + 1) for _ in range(rng.choice([1, 1, 2])))
            repeat = rng.choice(["", "", "", "?", "+", "*", "{2}", "{0,2}"])
            if sum(map(body.count, "+*?,")) > 2:  # Python could take hours over repeats of these.
                repeat = rng.choice(["", "?"])
            parts.append(f"({rng.choice(['', '?:'])}{body}){repeat}")
        else:
            parts.append(rng.choice(ATOMS) + rng.choice(REPEATS))
    return "".join(parts)


def groups_of(column):
    """Return each row's groups, read from the kernel's spans and not by matching again."""
    rows = [None] * len(column)
    for numbers, part in variants(column):
        if isinstance(part, regexes.Matches):
            for number, groups in zip(
                numbers, part.group(0, *range(part.pattern.groups + 1)).tolist()
            ):
                rows[number] = groups[1:]
    return rows


def test_regular_expressions_match_as_python_does(monkeypatch):
    asked, by_python, tried = [], regexes._by_python, 0
    monkeypatch.setattr(
        regexes, "_by_python", lambda *args: asked.extend(args[3]) or by_python(*args)
    )
    monkeypatch.setattr("daskmr.columnar.kernels.matching._FEW", 1)
    for rng in seeds(100):
        # Words have a kernel of their own.
        word = r"\b" * rng.randrange(2) + rng.choice(ATOMS) + rng.choice(["+", "{2,}", r"+\b"])
        pattern = re.compile(
            word if rng.random() < 0.2 else regex(rng),
            rng.choice([0, 0, 0, re.I, re.S, re.A, re.M]),
        )
        rows = strings(rng, rng.choice(["aab 1", "aabbA 1\n", "aab é1€"]), 60, 9)
        text, new = column_of(rows, rng), rng.choice(["", "-", "<é\n>", r"\g<0>é\1", r"<\g<0>"])
        for method in "match", "fullmatch", "search":
            found = map(getattr(pattern, method), rows)
            wanted = [one and (one[0], *one.groups()) for one in found]
            assert groups_of(regexes.matched(pattern, text, method)) == wanted, (pattern, method)
            tried += len(rows)
        with suppress(Unsupported):
            ours = regexes.finditer(pattern, text).tolist()
            assert repr(ours) == repr([list(pattern.finditer(row)) for row in rows])
        most = rng.choice([0, 0, 1, 2])
        for method, args, limit in (
            ("findall", (), ()),
            ("split", (), [most]),
            (rng.choice(["sub", "subn"]), [new], [most]),
        ):
            try:
                ours = getattr(regexes, method)(pattern, *args, text, *limit).tolist()
            except Unsupported:
                continue
            wanted = [getattr(pattern, method)(*args, row, *limit) for row in rows]
            assert ours == wanted, (pattern, method)
            tried += len(rows)
    assert len(asked) < tried / 3


@pytest.mark.parametrize(
    "source",
    [
        r'"([^"]*)"',
        r"(?<=[.é])\s+",
        r'(?<=a")\w+(?!\.)',
        r"\w+|[^\w\s]",
        r"^(.+?)(?: - .*)?$",
        r"-?\d+ ?a",
        r"\s*(-)\s*",
    ],
)
def test_common_searches_need_no_python(source, monkeypatch):
    monkeypatch.delattr(regexes, "_by_python")
    monkeypatch.setattr("daskmr.columnar.kernels.matching._FEW", 1)
    pattern = re.compile(source)
    for rng in seeds(3):
        rows = strings(rng, ['"', '"', "a", " ", ".", "é", "1", "x - y"], 100, 20)
        for method in "findall", "split":
            kernel = partial(getattr(regexes, method), pattern)
            assert agrees(kernel, getattr(pattern, method), column_of(rows, rng), rows) == len(rows)


def test_a_log_format_needs_no_python(monkeypatch):
    monkeypatch.delattr(regexes, "_by_python")
    pattern = re.compile(r'(\d+(?:\.\d+){3}) .*?\[(.*)\] "(GET|POST) (\S+)" (\d{3}) (\d+|-)$')
    rows = ['1.2.3.4 - é [1/Jan] "GET /a" 200 -', '10.2.3.44 [] "POST /" 404 12', "# note"] * 30
    wanted = [one and (one[0], *one.groups()) for one in map(pattern.match, rows)]
    assert groups_of(regexes.matched(pattern, Text.of(rows), "match")) == wanted


@pytest.mark.parametrize(
    "source", [r"(\d\d)-(\d{3}):é(\d\d) and so on", r"(?:(\d)-|\d)(ab|b|:)([^:]*)", r"(1|12)(\d):"]
)
def test_fixed_stretches_and_choices_of_words(source):
    pattern = re.compile(source)
    for rng in seeds(4):
        wrong = rng.choice(["/:9a\0", "é٣"])
        rows = [
            rng.choice(["12-345:é67 and so on", "1-ab" + "c" * 300, "123:"]) for _ in range(200)
        ]
        rows = [spoiled(rng, row, wrong, 0.5)[: rng.choice([3, 19, 400, 400])] for row in rows]
        for method in "match", "search":
            found = map(getattr(pattern, method), rows)
            wanted = [one and (one[0], *one.groups()) for one in found]
            assert groups_of(regexes.matched(pattern, column_of(rows, rng), method)) == wanted


def test_pythons_private_parser_gives_what_is_expected():
    start, _, run, _, choice, end = elements_of(re.compile(r"^([^\s,a-c]+)(?:xy|\.)$"))
    assert (start, end) == (Anchor("^"), Anchor("$"))
    assert choice == Choice(((Literal("xy"),), (Literal("."),)))
    assert run[1:] == (1, ENDLESS, "greedy")
    assert [char for char in " ,bd" if run.test(char)] == ["d"]
    assert elements_of(re.compile("()")) == (Mark(2), Mark(3))
    assert elements_of(re.compile(r"(a)\1")) is elements_of(re.compile("(?=(a))")) is None
