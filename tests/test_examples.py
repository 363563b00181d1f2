import io
import json
import math
import re
import runpy
import sqlite3
import sys
from collections import Counter
from pathlib import Path
from types import SimpleNamespace

import duckdb
import numpy as np
import pandas as pd
import pytest

from daskmr import from_pairs, read_csv

EXAMPLES = Path(__file__).parents[1] / "examples"


@pytest.fixture
def data(monkeypatch, tmp_path):
    """Write one of the sample files, and return its path."""
    monkeypatch.syspath_prepend(EXAMPLES)
    import sample_data

    def write(name, *sizes, suffix=".txt"):
        maker = getattr(sample_data, name)
        return sample_data.write(tmp_path / (name + suffix), lambda rng: maker(rng, *sizes))

    return write


@pytest.fixture
def run(data, monkeypatch, capsys):
    """Run an example as a command. Return its output, and its variables."""

    def run(name, *arguments):
        path = str(EXAMPLES / f"{name}.py")
        monkeypatch.setattr(sys, "argv", [path, *arguments])
        variables = {"__name__": "__main__", "__file__": path}
        exec(compile(Path(path).read_text(), path, "exec"), variables)
        out, err = capsys.readouterr()
        assert err == ""
        return out, SimpleNamespace(**variables)

    return run


def rows(text):
    return [line.split("\t") for line in text.splitlines()]


def rows_of(path):
    return rows(Path(path).read_text())


def test_the_index_lists_every_example():
    listed = set(re.findall(r"\w+\.py", (EXAMPLES / "README.md").read_text()))
    assert listed == {path.name for path in EXAMPLES.glob("*.py")}


def test_word_count(run, data):
    out, example = run("word_count")
    counts = Counter(Path(data("documents")).read_text().replace("-", " ").split())
    assert {word: int(n) for word, n in rows(out)} == dict(counts.most_common(10))
    example.job.check(data("documents"), limit=20)


@pytest.mark.parametrize(
    ("name", "cls", "query"),
    [
        ("ratings_histogram", "RatingsHistogram", "stars, count(*) FROM r GROUP BY 1 ORDER BY 1"),
        ("movies_by_ratings", "MoviesByRatings", "movie, count(*) FROM r GROUP BY 1 ORDER BY 2, 1"),
    ],
    ids=["histogram", "movies"],
)
def test_the_ratings_jobs_agree_with_sql(run, data, name, cls, query):
    path = data("ratings")
    database = sqlite3.connect(":memory:")
    database.execute("CREATE TABLE r (user INT, movie INT, stars INT, time INT)")
    database.executemany("INSERT INTO r VALUES (?, ?, ?, ?)", rows_of(path))
    expected = database.execute(f"SELECT {query}").fetchall()
    database.close()
    out, example = run(name, *[path] * (name == "movies_by_ratings"))
    assert [(int(key), int(n)) for key, n in rows(out)] == expected
    getattr(example, cls)([]).check(path, limit=60)


def test_most_repeated(run):
    out, example = run("most_repeated")
    assert out.endswith("[(4, 3), (7, 2), (9, 1)]) -> (4, 3)\n4 comes 3 times\n")
    example.task.check([1, 2, 2, 1, 2])


def test_traced_word_count(run):
    out, example = run("traced_word_count")
    assert out.startswith("words: (0, 'to be or') -> ('to', 1)\n")
    assert out.endswith("[('to', 2), ('be', 2), ('or', 1), ('not', 1)]\n")
    example.task.check(["a b a", "a c"])


def test_average_score(run):
    out, example = run("average_score")
    assert out == "owl averages 7\nfox averages 3\nhare averages 30\n"
    example.print_averages([]).check(example.COMMENTS)


def test_best_cars(run, data):
    out, example = run("best_cars")
    cars = pd.read_json(data("cars"), lines=True)
    found = {row.pop("country"): row for row in map(json.loads, out.splitlines())}
    assert found == {
        country: {
            "cars": len(own),
            "by_vote": pytest.approx(own.score.sum() / own.votes.sum()),
            "by_car": pytest.approx((own.score / own.votes).mean()),
        }
        for country, own in cars.groupby("country")
    }
    example.rate_countries(io.StringIO(), io.StringIO()).check(cars, limit=60)


def test_log_analysis(run, data):
    out, example = run("log_analysis")
    lines = Path(data("access_log")).read_text().splitlines()
    own = [line.split() for line in lines if "/checkout" in line]
    errors, sent = sum(w[-2] == "500" for w in own), sum(int(w[-1]) for w in own)
    expected = ["/checkout", len(own), errors, sent, len({w[0] for w in own})]
    assert out.splitlines()[1].split() == list(map(str, expected))
    assert out.endswith("lines that are not requests: 5\n")
    example.pipeline.check(lines, limit=60)


def test_tf_idf(run, data):
    out, example = run("tf_idf")
    texts = {name: text.split() for name, text in rows_of(data("documents"))}
    rarity = math.log(len(texts) / sum("whale" in words for words in texts.values()))
    best = max(texts, key=lambda name: texts[name].count("whale"))
    score = texts[best].count("whale") / len(texts[best]) * rarity
    assert f"whale\t{best}:{score:.4f}\t" in out
    example.counting.check(data("documents"), limit=20)
    example.indexing(20).check(data("documents"), limit=20)


def test_kmeans(run):
    out, example = run("kmeans")
    assert np.allclose(np.array(rows(out), float), [(0, 0), (3, 9), (8, 1)], atol=0.05)
    sample = [(None, (n / 7, n % 5 / 3)) for n in range(30)]
    example.parsing.check([{"x": "1", "y": "2"}] * 2)
    example.farthest_from([(0, 0)]).check(from_pairs(sample))
    example.one_round([(0, 0), (3, 1)]).check(from_pairs(sample))


def test_recommender(run, data):
    out, example = run("recommender")
    best = {int(movie): json.loads(others) for movie, others in rows(out)}
    assert all(other % 3 == movie % 3 for movie in (1, 2, 3) for other, _ in best[movie])
    ratings = pd.read_table(data("ratings"), header=None).pivot(index=0, columns=1, values=2)
    other, cosine = best[1][0]
    a, b = ratings.sub(ratings.mean(axis=1), axis=0)[[1, other]].dropna().to_numpy().T
    assert cosine == pytest.approx(a @ b / math.sqrt((a @ a) * (b @ b)), abs=1e-3)
    sample = ["\t".join(row) for row in rows_of(data("ratings")) if int(row[1]) < 4]
    assert "not tried" not in example.SimilarMovies(["--least-viewers=2"]).check(sample, limit=24)


def test_pagerank(run, data):
    out, example = run("pagerank")
    links = np.loadtxt(data("links"), int)
    names, numbered = np.unique(links, return_inverse=True)
    source, target = numbered.reshape(links.shape).T
    degree, ranks = np.bincount(source, minlength=len(names)), np.ones(len(names))
    for _ in range(100):
        received = np.bincount(target, ranks[source] / degree[source], len(names))
        ranks = 0.15 + 0.85 * (received + ranks[degree == 0].sum() / len(names))
    expected = {str(names[n]): ranks[n] for n in ranks.argsort()[-10:]}
    assert {name: float(rank) for name, rank in rows(out)} == pytest.approx(expected, rel=2e-3)
    example.graph.check(data("links"), limit=50)
    pages = example.graph.run(data("links"), limit=50, workers=1)
    example.one_round(0.1).check(pages)
    example.best.check(pages)


def test_large_join(run, data):
    out, example = run("large_join", "2000")
    customers, orders = (data(name, 2000, suffix=".csv") for name in ("customers", "orders"))
    joined = pd.read_csv(orders).merge(pd.read_csv(customers), how="left").fillna("unknown")
    expected = joined.groupby("region").cents.agg(["count", "sum"]).reset_index()
    assert rows(out) == expected.astype(str).to_numpy().tolist()
    example.regions.check(read_csv(customers), limit=50)
    example.revenue(example.regions.run(read_csv(customers))).check(read_csv(orders), limit=50)


def test_review_moods(run, data):
    out, _ = run("review_moods")
    table = pd.read_json(data("reviews"), lines=True)
    weights = {"bon": 1, "superbe": 2, "mauvais": -2, "lent": -1}
    means = table["text"].str.split().str[1].map(weights).groupby(table["product"]).mean()
    assert rows(out) == [[product, f"{mean:.2f}"] for product, mean in means.items()]


SESSIONS = r"""
with parsed as (
    select unnest(regexp_extract(line, '^(\S+) - - \[(.*)\] "GET (\S+) .*" 200 (\S+)$',
                                 ['visitor', 'moment', 'page', 'size']))
    from read_csv($log, columns={line: 'text'}, delim='\t', quote='', header=false)
), requests as (
    select visitor, page, coalesce(try_cast(size as int), 0) as size,
           epoch(strptime(moment, '%d/%b/%Y:%H:%M:%S %z')) as second
    from parsed where visitor != ''
), marked as (
    select *, coalesce(second - lag(second) over visit > 1800, true)::int as is_first
    from requests window visit as (partition by visitor order by second, page)
), numbered as (
    select *, sum(is_first) over (partition by visitor order by second) as session from marked
)
select make_timestamp(min(second)::bigint * 1000000)::date, visitor, min(second), max(second),
       first(page order by second, page), count(*), sum(size)
from numbered group by visitor, session order by all
"""


def test_web_sessions(data, tmp_path, monkeypatch, capsys):
    log = data("visits")
    monkeypatch.setattr(sys, "argv", ["web_sessions.py", log])
    example = runpy.run_path(str(EXAMPLES / "web_sessions.py"), run_name="__main__")
    expected = duckdb.execute(SESSIONS, {"log": log}).fetchall()
    out = capsys.readouterr().out
    assert out.startswith(f"{len(expected):,} sessions, 3 bad lines\n")
    daily = Counter(str(row[0]) for row in expected)
    assert {row.split()[0]: int(row.split()[1]) for row in out.splitlines()[2:]} == daily

    example["write_sessions"]([log], tmp_path)
    columns = "day, visitor, epoch(began), epoch(ended), entry, pages, bytes"
    query = f"select {columns} from read_parquet(?) order by all"
    assert duckdb.execute(query, [str(tmp_path / "sessions/*/*.parquet")]).fetchall() == expected
    bad = map(json.loads, (tmp_path / "bad_lines.jsonl").read_text().splitlines())
    lines = Path(log).read_text().splitlines()
    assert [(each["place"], each["record"]) for each in bad] == [
        (f"{log}:{number + 1}", lines[number]) for number in (17, 1017, 2017)
    ]


def test_deduplicate(run, data, tmp_path):
    path = data("corpus")
    out, example = run("deduplicate", path)
    records = sorted(map(json.loads, Path(path).read_text().splitlines()), key=lambda r: r["id"])
    texts = [record["text"].split() for record in records]
    triples = [set(zip(words, words[1:], words[2:])) for words in texts]
    expected = [
        record
        for at, (record, own) in enumerate(zip(records, triples))
        if all(len(own & other) / len(own | other) < 0.8 for other in triples[:at])
    ]
    different = len({record["text"] for record in records})
    assert len(expected) < different < len(records)
    assert out == f"{different} different texts, of which {len(expected)} are kept\n"
    example.deduplicate([path], tmp_path / "clean.jsonl")
    written = (tmp_path / "clean.jsonl").read_text(encoding="utf-8").splitlines()
    assert repr(list(map(json.loads, written))) == repr(expected)


def test_revenue_report(run, tmp_path):
    import sample_data

    out, _ = run("revenue_report", str(sample_data.write_shop(tmp_path, 2000)))
    query = """
        select region, category, count(*) as sales, sum(units) as units,
               sum(units * cents) as revenue
        from sales anti join refunds using (sale)
        join customers using (customer) join products using (product)
        group by all order by all
    """
    with duckdb.connect() as database:
        for table in tmp_path.glob("*.csv"):
            database.read_csv(str(table)).create(table.stem)
        database.sql(query).write_csv(str(tmp_path / "expected"))
    assert out == (tmp_path / "expected").read_text()
