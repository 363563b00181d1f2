"""Generated mappers on awkward input give the same, compiled or not."""

import csv
import json
import os
import random
from collections import Counter

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from daskmr import Job, agg, read_csv, read_jsonl, read_parquet
from daskmr.columnar import Unsupported
from daskmr.columnar.columns import repeated
from daskmr.columnar.columns.text import Text
from daskmr.columnar.compiler.evaluate import Evaluator
from daskmr.columnar.compiler.source import Library
from daskmr.columnar.compiler.translate import translate
from tests.columnar import grammar
from tests.columnar.both_paths import same
from tests.columnar.reducers import least, listed, size, total

#: Set DASKMR_MAPPERS for a longer search, and DASKMR_SEED for another one.
MAPPERS = int(os.environ.get("DASKMR_MAPPERS", "70"))
SEED = int(os.environ.get("DASKMR_SEED", "0"))


def ending(rng, job, value):
    endings = [
        lambda: job.reduce(listed),
        lambda: job.reduce(size),
        lambda: job.fold(agg.count),
        lambda: job.fold(agg.max),
        lambda: job.combine(least).reduce(least),
        lambda: job.reduce(least),
        lambda: job,
    ]
    if value != "f":  # A NaN is a fault of its own there, and a job reports only one.
        endings += [lambda: job.top(5), lambda: job.sort(by="value")]
    if value in ("i", "f", "b"):
        endings += [
            lambda: job.fold(agg.sum),
            lambda: job.fold(agg.mean),
            lambda: job.fold({"n": agg.count, "sum": agg.sum, "min": agg.min}),
            lambda: job.fold(agg.variance),
            lambda: job.combine(total).reduce(total),
            lambda: job.reduce(total),
        ]
    return rng.choice(endings)()


def number(convert, cell):
    try:
        value = convert(cell)
    except ValueError:
        return None
    return None if convert is int and abs(value) >= 2**63 else value


def table(rng, path, oddness):
    names, rows = ["word", "other", "n", "x"], grammar.rows(rng, 60, oddness)
    form = rng.choice(["csv", "parquet", "jsonl"])
    if form == "csv":
        with path.open("w", encoding="utf-8", newline="") as file:
            csv.writer(file).writerows([names, *rows])
        return read_csv(path, types=rng.choice([None, {"n": int, "x": float}]))
    records = [dict(zip(names, (a, b, number(int, n), number(float, x)))) for a, b, n, x in rows]
    if form == "jsonl":
        path.write_text("\n".join(map(json.dumps, records)))
        return read_jsonl(path)
    pq.write_table(pa.Table.from_pylist(records), path)
    return read_parquet(path)


@pytest.mark.parametrize("form", ["text", "table"])
@pytest.mark.usefixtures("small_batches")
def test_both_paths_agree(form, load, text, tmp_path):
    seen = Counter()
    for seed in range(SEED, SEED + MAPPERS):
        rng = random.Random(f"{form} {seed}")
        value = rng.choice(["i", "i", "f", "f", "b", "s", "si"])
        code = grammar.mapper_source(rng, form, value)
        job = ending(rng, Job().map(load(code).mapper), value)
        oddness = rng.choice([0, 0, 0.01, 0.03, 0.1])
        if form == "text":
            source = text(grammar.lines(rng, 60, oddness))
        else:
            source = table(rng, tmp_path / str(seed), oddness)
        options = {"skip_errors": rng.choice([0, 1000, 1000]), "partitions": rng.choice([1, 1, 2])}
        try:
            counts = same(job, source, **options)
        except Exception as error:
            error.add_note(f"seed {seed}:{code.removeprefix(grammar.HEADER)}")
            raise
        seen.update(
            name for name in ("batches compiled", "batches fell back", "errors") if counts[name]
        )
        seen["mixed"] += bool(counts["batches compiled"] and counts["records fell back"])
    assert seen["batches compiled"] > MAPPERS * 0.4
    assert min(seen["mixed"], seen["errors"]) > MAPPERS * 0.08


def test_kernels_agree_on_the_oddest_lines(load):
    """A line or a few at a time, so that one line's fallback does not hide its neighbours."""
    seen = Counter()
    for seed in range(SEED, SEED + 2 * MAPPERS):
        rng = random.Random(seed)
        code = grammar.mapper_source(rng, "text", rng.choice(["i", "f", "b", "s", "s"]))
        mapper = load(code).mapper
        evaluator = Evaluator(translate([mapper], Library(), str))
        for rows in (1, 1, 2, 3, 12):
            lines = ["\t".join(row) for row in grammar.rows(rng, rows, 0.5 / rows**0.5)]
            records = Text.lines("\n".join(lines).encode())
            try:
                outcome = evaluator.run(lambda rows=rows: repeated("a.txt", rows), records)
            except Unsupported:
                seen["unfit"] += 1
                continue
            ours = list(zip(*(column.tolist() for column in outcome.pairs or ())))
            kept = [line for row, line in enumerate(lines) if row not in outcome.refused]
            pythons = [pair for line in kept for pair in mapper("a.txt", line)]
            assert repr(ours) == repr(pythons), f"{lines}{code.removeprefix(grammar.HEADER)}"
            seen["compiled" if kept else "unfit"] += 1
    assert seen["compiled"] > seen["unfit"] / 2 > 0
