"""Compiled jobs as users run them: what compiles, what falls back, and what stays the same."""

import functools
import math
import random
import subprocess
import sys
import textwrap
import tracemalloc
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import daskmr
from daskmr import Job, JobError, agg, count, emit, read_csv, read_jsonl, read_parquet
from daskmr.columnar.compiler.evaluate import Evaluator
from daskmr.plan.steps import Reduce
from tests.columnar.both_paths import same, same_and_compiled, tallies
from tests.columnar.reducers import largest, listed, total


def words(path, line):
    for word in line.split():
        yield word, 1


def amounts(path, line):
    name, amount = line.split(",")
    yield name, float(amount)


def units(path, line):
    name, amount = line.split(",")
    yield name, int(amount)


@pytest.fixture
def explained(capsys):
    def explained(job, source, **options):
        job.explain(source, workers=1, **options)
        return capsys.readouterr().out

    return explained


def test_word_count_compiles_everywhere(text, where):
    source = text(["the cat  sat", "", "\tthe\xa0кошка\u2003sat "] * 50)
    result = Job().map(words).combine(total).reduce(total).run(source, **where)
    assert result.to_dict() == {"the": 100, "cat": 50, "sat": 100, "кошка": 50}
    assert tallies(result)["batches compiled"] and not tallies(result)["batches fell back"]


def test_keys_of_every_length_in_tables_that_grow(text):
    rng = random.Random(1)
    vocabulary = [
        f"{n:x}".rjust(rng.choice([1, 8, 9, 16, 17, 33, 64, 65]), "k") for n in range(9000)
    ]
    source = text(" ".join(rng.choices(vocabulary, k=10)) for _ in range(6000))
    same_and_compiled(Job().map(words).fold(agg.sum), source)


def test_keys_whose_stable_hashes_collide_keep_their_order(text):
    for pair in ("plumless buckeroo", "buckeroo plumless"):
        same_and_compiled(Job().map(words).fold(agg.count), text([pair]))


@pytest.mark.parametrize("ending", ["fold", "reduce", "sort"])
def test_a_small_budget_empties_the_tables(text, ending):
    source = text(f"k{n * 7919 % 20000},{n}" for n in range(40000))
    job = Job().map(units)
    job = {"fold": job.fold(agg.sum), "reduce": job.reduce(listed), "sort": job.sort()}[ending]
    counts = same(job, source, memory="4MB")
    assert counts["batches compiled"]
    assert ending != "fold" or counts["combine tables emptied early"]


def test_one_huge_key_still_spills(text):
    result = Job().map(units).reduce(lambda key, values: [(key, sum(values) / len(values))])
    counts = same(result, text(f"k,{n}" for n in range(100_000)), memory="4MB")
    assert counts["batches compiled"] and counts["spills of a key's values"]


@pytest.mark.usefixtures("small_batches")
@pytest.mark.parametrize("fold", [agg.sum, agg.mean, {"s": agg.sum, "m": agg.max}, agg.variance])
def test_floats_round_alike_around_batches_that_fall_back(text, fold):
    def careful(path, line):
        name, amount = line.split(",")
        try:
            yield name, float(amount)
        except ValueError as error:  # A clause that reads its error is never compiled.
            yield name, 0.1 * bool(error)

    rng = random.Random(2)
    cells = [
        rng.choice([rng.random() * 10 ** rng.randint(-8, 16)] * 99 + ["?"]) for _ in range(900)
    ]
    counts = same(Job().map(careful).fold(fold), text(f"{n % 3},{x}" for n, x in enumerate(cells)))
    assert counts["batches compiled"] and counts["records fell back"]


@pytest.mark.usefixtures("small_batches")
@pytest.mark.parametrize("fold", [agg.sum, agg.mean, agg.max])
def test_an_int_among_floats_changes_no_rounding(text, fold):
    def mixed(path, line):
        count("lines")
        yield "k", (3 if line == "three" else float(line))

    lines = ["0.1"] * 200 + ["three"] + ["0.7"] * 200
    assert same(Job().map(mixed).fold(fold), text(lines))["batches compiled"]


def test_sums_pass_64_bits(text):
    result = Job().map(units).fold(agg.sum).run(text([f"k,{2**62}"] * 5), workers=1)
    assert result.to_dict() == {"k": 5 * 2**62}


@pytest.mark.parametrize("cells", ["0.0 -0.0", "-0.0 0.0", "1 nan 2", "nan 1", "-inf", "-1 -0.0 0"])
def test_extremes_keep_pythons_ties_and_nans(text, cells):
    job, source = Job().map(amounts), text(f"k,{cell}" for cell in cells.split())
    for ended in job.fold(agg.max), job.fold(agg.min), job.combine(largest).reduce(largest):
        same_and_compiled(ended, source)


def test_numbers_are_read_as_python_reads_them(text):
    rng = random.Random(3)
    for longest in (8, 24):
        digits = [str(rng.getrandbits(80))[: rng.randint(1, longest - 1)] for _ in range(3000)]
        cuts = (rng.randint(0, len(one)) for one in digits)
        cells = [f"{rng.choice(['', '-'])}{d[:cut]}.{d[cut:]}" for d, cut in zip(digits, cuts)]
        same_and_compiled(Job().map(amounts), text(f"k,{cell}" for cell in cells))
        same_and_compiled(Job().map(units), text(f"k,-{one[:18]}" for one in digits))


@pytest.mark.parametrize("cell", ["1.2.3", "..", ".", "-", "", "1..", "1-", "1:", "/"])
def test_what_is_no_number_fails_at_its_line(text, cell):
    for mapper in amounts, units:
        source = text(["k,1", f"k,{cell}", "k,2"])
        with pytest.raises(JobError) as caught:
            Job().map(mapper).fold(agg.sum).run(source, workers=1)
        assert caught.value.place == f"{source}:2"
        assert isinstance(caught.value.__cause__, ValueError)


@pytest.mark.parametrize("reverse", [False, True])
def test_sort_and_top_keep_ties_in_order(text, reverse):
    rng = random.Random(4)
    cells = ["0.0", "-0.0", "1.5", "-1.5", "1e300", "-inf", "1.5000000000000002"]
    source = text(f"long-prefix-{n % 17},{rng.choice(cells)}" for n in range(500))
    for by in "key", "value":
        same_and_compiled(Job().map(amounts).sort(by=by, reverse=reverse), source)
        same_and_compiled(Job().map(amounts).top(90, by=by), source)


@pytest.mark.usefixtures("small_batches")
def test_text_that_keeps_falling_back_is_not_tried_for_long(text, monkeypatch):
    tries, run = [], Evaluator.run
    monkeypatch.setattr(Evaluator, "run", lambda *a: tries.append(1) or run(*a))

    def careful(path, line):
        try:
            yield line, int(line)
        except ValueError as error:
            yield line, len(error.args)

    for start, most in ([], 3), (["1234"] * 30, 12):
        tries.clear()
        counts = same(Job().map(careful).fold(agg.sum), text(start + ["no digit"] * 3000))
        assert len(tries) <= most and counts["batches fell back"] > 150


def test_many_small_files_keep_their_names(tmp_path):
    for number in range(20):
        (tmp_path / f"{number}.log").write_bytes(b"a b\r\n" * number + b"c" * (number % 2))

    def by_file(path, line):
        for word in line.split():
            yield (path, word), 1

    same_and_compiled(Job().map(by_file).fold(agg.sum), str(tmp_path / "*.log"))


def by_store(path, sale):
    if sale["units"] is not None and sale.get("store"):
        yield sale["store"], sale["units"] * 2


def test_records_with_gaps(tmp_path, text):
    sales = {"store": ["é", None, "b", "é"], "units": pa.array([1, 2, None, 4], pa.uint8())}
    table = pa.table(sales)
    pq.write_table(table, tmp_path / "a.parquet")
    coded = table.set_column(0, "store", table["store"].dictionary_encode())
    pq.write_table(coded, tmp_path / "b.parquet")
    jsonl = ['{"store": "é", "units": 1}', '{"units": 2}', '{"units": null}']
    for source in (
        read_parquet(tmp_path / "a.parquet"),
        read_parquet(tmp_path / "b.parquet"),
        read_csv(text(["id,store,units", "1,é,1", "2,,2", "3,b,"], ".csv"), types={"units": int}),
        read_jsonl(text(jsonl, ".jsonl")),
    ):
        same_and_compiled(Job().map(by_store).fold(agg.sum), source)


@pytest.mark.parametrize(
    "line",
    [
        '{"store": "a", "units": 1.0}',
        '{"store": 1, "units": true}',
        '{"store": "a", "units": 1, "units": 5}',
        '{"store": "a", "units": 1, "x": NaN}',
        '{"store": "a", "units": 1, "x": [1,]}',
        '{"store": "a", "units": 1, "x": 01}',
        '{"store": "a", "units": 1, "x": "\\q"}',
        '{"store": "a", "units": 1, "x": "\t"}',
        '{"store": "a", "units": 1, "x": "\udcff"}',
        '{"store": "\\ud800", "units": 1}',
        '{"st\\u006fre": "a", "units": 99999999999999999999}',
        '{"store": "a", "units": 1, "x": ' + "1" * 5000 + "}",
        '{"store": "a"}',
        '{"store": "a", "units": 1} {}',
        "[1]",
        "",
    ],
    ids=lambda line: ascii(line[-24:]),
)
def test_odd_json(text, line):
    lines = ['{"store": "a", "units": 1}', line, '{"store": "b", "units": 3}']
    same(Job().map(by_store).reduce(listed), read_jsonl(text(lines, ".jsonl")))


@pytest.mark.parametrize("skip_errors", [0, 1, 9])
def test_an_odd_line_of_json_costs_only_its_own_record(text, skip_errors):
    usual = ['{"store": "a", "units": 1}', '{"store": "b", "units": 3}']
    odd = ["", " ", '{"store": "c", "units": 2, "x": NaN}', "\ufeff" + usual[0], "{", '{"x": 1}']
    source = read_jsonl(text([line for one in odd for line in (*usual, one)] + usual, ".jsonl"))
    counts = same(Job().map(by_store).reduce(listed), source, skip_errors=skip_errors)
    if skip_errors > 1:
        assert counts["records fell back"] == 3 and not counts["batches fell back"]


class Splitter:
    def __init__(self, mark):
        self.mark = mark

    def pairs(self, path, line, field=0):
        yield line.split(self.mark)[field], 1

    __call__ = pairs


def test_closures_methods_partials_lambdas_and_chains(text):
    mark, splitter = ",", Splitter(",")
    first, second = lambda p, line: [(line.split(mark)[0], 1)], lambda p, line: [(line[-1], 2)]

    def unpacking(path, line):
        a, b = map(int, line.split(mark))
        c, d = [float(field) for field in line.split(mark)]
        if a > 100:
            raise ValueError(a)
        return [(a, c), (b, d)] if a else None

    source = text(["1,2", "0,3", "1,4"])
    mappers = first, second, unpacking, splitter, functools.partial(splitter.pairs, field=1)
    for mapper in (*mappers, splitter.pairs):
        same_and_compiled(Job().map(mapper).fold(agg.sum), source)
    chained = Job().map(units).map(lambda key, n: [(n % 2, key)]).reduce(listed)
    same_and_compiled(chained, source)


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ("yield line, id(line) > 0", ":6: `id(line)` is outside the subset"),
        ("yield len(line), 1", ":2: `input(text)` is outside the subset"),
        ("yield line, Box().size", ":6: `Box()` is outside"),
        ("yield line, BOX.size", ":6: `BOX.size` is outside"),
        ("print(line)", ":6: `print(line)` is outside"),
        ("yield line, missing", ":6: `missing` is not defined"),
        ("yield n, 1\n n = 0", ":6: `n` is unset here"),
        ("while line:\n  line = yield line, 1", ":6: `while line:` is outside"),
        ("for w in {1, 1}:\n  w = yield w, 1", ":6: `for w in {1, 1}:` is outside"),
        ("a = b = [line]\n a.append(1)\n yield line, b", ":7: `a.append(1)` is outside"),
        ("m = map(str, line)\n a = max(m)\n yield a, list(m)", ":8: `m` may be an iterator that"),
        ("global n\n n = 1", ":6: `global n` is outside"),
    ],
)
def test_explain_names_the_line_that_prevents_it(load, text, explained, body, reason):
    module = load(
        "\ndef len(text): return input(text) if not text else 0\n"
        "class Box: size = property(lambda self: 1)\nBOX = Box()\n"
        f"def mapper(path, line):\n {body}\n"
    )
    job, source = Job().map(module.mapper).reduce(listed), text(["a b"])
    assert f"(map mapper) is not compiled: {module.__file__}{reason}" in explained(job, source)
    assert "batches compiled" not in same(job, source)


def test_source_that_has_changed_is_not_believed(load, text, explained):
    module = load("def mapper(path, line):\n    yield line, 1\n")
    with open(module.__file__, "w") as file:
        file.write("def mapper(path, line):\n    yield line, 1.0\n")
    job, source = Job().map(module.mapper).fold(agg.sum), text(["a"])
    assert "no longer matches" in explained(job, source)
    assert repr(job.run(source, workers=1).to_dict()) == "{'a': 1}"
    unseen = eval("lambda path, line: [(line, 1)]")
    assert "is not available" in explained(Job().map(unseen), source)


@pytest.mark.usefixtures("small_batches")
@pytest.mark.parametrize("before", [1, 200])
def test_a_handler_may_change_what_the_mapper_reads(text, explained, before):
    skipped = {"none"}

    def mapper(path, line):
        name, amount = line.split(",")
        try:
            if name not in skipped:
                yield name, int(amount)
        except ValueError:
            skipped.add(name)

    job, source = Job().map(mapper).fold(agg.sum), text(["a,1"] * before + ["a,?"] + ["a,1"] * 400)
    assert "an except clause changes `skipped`" in explained(job, source)
    assert job.run(source, workers=1).to_dict() == {"a": before}


def test_a_handler_may_change_what_a_default_argument_is(text, explained):
    skipped = set()

    def mapper(path, line, known=skipped):
        try:
            yield line in known, int(line)
        except ValueError:
            skipped.add("1")

    assert "an except clause changes `skipped`" in explained(Job().map(mapper), text(["1"]))


def packed(*items):
    return items


def by_loop(key, values):
    subtotal = 0
    for value in values:
        subtotal += value
    yield key, subtotal


@pytest.mark.parametrize(
    ("mapper", "reducer", "note"),
    [
        (units, total, "just sum() of ints"),
        (units, by_loop, "just sum() of ints"),
        (units, lambda key, values: [(None, (max(values), key))], "just max() of ints"),
        (amounts, lambda key, values: [(key, len(values))], "just a count"),
        (amounts, lambda key, values: [(key, sum(1 for _ in values))], "just a count"),
        (amounts, total, None),
        (units, lambda key, values: [(key, (sum(values), len(values)))], None),
        (units, lambda key, values: [(key, sum(values, 10))], None),
        (units, lambda key, values, sum=math.prod: [(key, sum(values))], None),
        (units, lambda key, values: [(sum(values), values)], None),
        (units, lambda key, values: [(sum(values), packed(key, values))], None),
    ],
)
def test_a_reducer_is_lifted_only_where_that_is_exact(text, explained, mapper, reducer, note):
    job, source = Job().map(mapper).reduce(reducer), text(["a,1", "b,2", "a,3"] * 5)
    explanation = explained(job, source)
    assert note in explanation if note else "just" not in explanation
    same_and_compiled(job, source, partitions=2)


def distinct_words(path, line):
    for word in sorted(set(line.split())):
        id(word)  # This keeps the mapper in Python.
        yield word, 1
        yield [word], 2


def tenths(path, line):
    for word in sorted(set(line.split())):
        id(word)  # This keeps the mapper in Python.
        yield word, 1
        yield from [(word, 0.1)]


@pytest.mark.parametrize(
    ("mapper", "reducer", "shuffled"),
    [
        (distinct_words, total, 6),
        (tenths, total, 50),
        (tenths, lambda word, values: [(word, len(values))], 3),
        (distinct_words, listed, 50),
    ],
)
def test_a_reducer_is_lifted_behind_a_plain_mapper_too(text, mapper, reducer, shuffled):
    job, source = Job().map(mapper).reduce(reducer), text(["a b a", "c a b"] * 5)
    assert "batches compiled" not in same(job, source)
    assert job.run(source, workers=1).figures.stages[0].total("records_out") == shuffled


def test_the_decorator_front_ends_compile(text):
    source, results = daskmr.read_text(text(["b a", "c a b"])), []

    def split(line):
        for word in line.split():
            emit(word, 1)

    for compiling in True, False:
        with daskmr.process(workers=1, compile=compiling) as steps:
            steps.seed(source)
            steps.map(split)
            steps.combine(lambda word, ones: sum(ones))
            steps.reduce(lambda word, ones: sum(ones))
        results.append(steps.result)
    assert list(results[0]) == list(results[1]) == [("b", 2), ("a", 2), ("c", 1)]
    assert tallies(results[0])["batches compiled"]


@pytest.mark.usefixtures("small_batches")
@pytest.mark.parametrize("bad", ["0", "?", "99999999999999999999999"])
@pytest.mark.parametrize("skip_errors", [0, 5])
def test_a_later_step_in_python_still_names_its_record(text, bad, skip_errors):
    def twice(path, line):
        try:
            yield line, int(line)
            yield line, int(line)
        except ValueError:
            yield line, None

    def checked(line, n):
        print(end="")
        yield line, 1 / (n % 99999999999999999999999)

    source, first = text([*range(1, 200), bad, *range(1, 50)]), Job().map(twice)
    assert same(first.map(checked), source, skip_errors=skip_errors)[
        "batches compiled" if skip_errors else "errors"
    ]
    same(first.map_partitions(lambda pairs: (p for one in pairs for p in checked(*one))), source)
    with pytest.raises(JobError) as caught:
        first.map(checked).run(source, workers=1)
    assert caught.value.place == f"{source}:200"


def test_what_each_process_imports(tmp_path):
    script = tmp_path / "job.py"
    script.write_text(
        textwrap.dedent("""
        import sys
        from daskmr import agg
        from daskmr import Job

        def first(path, line):
            yield line[:1], 1

        def run(lines, **options):
            with open("in.txt", "w") as file:
                file.write(("a" * 99 + "\\n") * lines)
            result = Job().map(first).fold(agg.sum).run("in.txt", **options)
            assert result.to_dict() == {"a": lines}
            heavy = {"daskmr.columnar.compiler", "numpy", "pyarrow", "pandas"} & set(sys.modules)
            print(sorted(heavy), "batches compiled" in result.figures.tasks()[0].tallies)

        run(10, workers=1)
        run(90_000, workers=1, compile=False)
        run(90_000, workers=2)
        run(90_000, workers=1)
        """)
    )
    done = subprocess.run([sys.executable, script], cwd=tmp_path, capture_output=True, text=True)
    assert done.stdout.splitlines() == [
        "[] False",
        "[] False",
        "['daskmr.columnar.compiler'] True",
        "['daskmr.columnar.compiler', 'numpy'] True",
    ], done.stderr


def test_a_reducer_in_key_order_is_lifted_too(text):
    job = Job().map(words).then(Reduce(total, order="key"))
    same_and_compiled(job, text(["b a", "c a b"]))


@pytest.mark.parametrize(
    "body",
    [
        "for i in range(len(ws)): yield len(json.dumps(ws[i:])), 1",
        "for w in ws: yield (line + line + line + line)[9:], 1",
    ],
)
def test_a_batch_that_makes_too_much_for_the_budget_is_done_in_parts(load, text, body):
    head = "import json\ndef f(path, line):\n ws = line.split()\n ws[0] + ws[1]\n"
    job = Job().map(load(f"{head} {body}").f).fold(agg.sum)
    source = text([f"{n} " + "word " * (40 if n % 50 else 0) for n in range(1, 250)])
    options = {"memory": "8MB", "skip_errors": 4}
    counts = same(job, source, **options)
    assert counts["records fell back"] == 4 and not counts["batches fell back"]
    tracemalloc.start()
    try:
        job.run(source, workers=1, progress=False, **options)
        assert tracemalloc.get_traced_memory()[1] < 8_000_000
    finally:
        tracemalloc.stop()


def test_a_failing_sum_names_its_record_after_a_refused_one_gave_a_decimal(text, small_batches):
    def amounts(path, line):
        try:
            yield "total", 1 // len(line) + (0.5 if line == "half" else 1)
            if line == "half":
                yield "other", {line}
        except ZeroDivisionError:
            yield "total", Decimal(1)

    source = text(["a", "", *["b"] * 900, "half", *["c"] * 20])
    job = Job().map(amounts).fold(agg.sum)
    assert same(job, source)["errors"]


@pytest.mark.parametrize(
    "value", ["(ws, ws)", "[ws for _ in ws]", "{w: ws for w in ws}", "(ws, 1)", "json.loads(line)"]
)
def test_a_reducer_that_changes_a_list_changes_it_wherever_its_value_has_it(load, text, value):
    def grown(key, values):
        for value in values:
            parts = list(value.values() if isinstance(value, dict) else value)
            parts[0].append("more")
            yield key, repr(value)

    mapper = load(f"import json\ndef f(path, line):\n ws = line.split()\n yield 1, {value}").f
    counts = same(Job().map(mapper).reduce(grown), text(["[[1], [2]]"]))
    assert counts["batches compiled"] == (value in ("(ws, 1)", "json.loads(line)"))


def test_explain_says_why_a_list_is_not_compiled(explained):
    assert "have no columnar form" in explained(Job().map(words), ["a b"])


def test_explain_says_when_a_format_has_no_columnar_form(text, explained):
    from daskmr import read_pairs

    source = read_pairs(text(["a\t1"]))
    job = Job().map(lambda key, value: [(key, value)])
    assert "is not compiled: its records have no columnar form" in explained(job, source)
