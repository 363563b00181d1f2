import json
import os
from decimal import Decimal

import pytest

import daskmr
from daskmr import Job, OutputError, PlanError, agg, from_pairs

MARKUP = "<img src=x onerror=alert(1)>"


def words(_, line):
    daskmr.count("lines")
    for word in line.split():
        yield word, 1


def total(word, counts):
    yield word, sum(counts)


def each(key, values):
    for value in values:
        yield key, value


def figures(result, *names):
    return [tuple(stage[name] for name in names) for stage in result.report.to_dict()["stages"]]


def advice(job, pairs, **options):
    return job.run(from_pairs(pairs), workers=1, partitions=2, **options).report.advice


def test_figures_are_exact(where):
    result = Job("wc").map(words).reduce(total).run(["a b a", "a c"] * 50, partitions=2, **where)
    assert figures(result, "steps", "tasks_finished", "records_in", "records_out", "done") == [
        (["map words"], 2, 100, 250, 1),
        (["reduce total"], 2, 250, 3, 1),
    ]
    report = result.report.to_dict()
    first, second = report["stages"]
    assert first["bytes_shuffled"] > 250 and second["bytes_shuffled"] == 0
    assert first["skew"] == {"ratio": 1, "mean": 50, "per_bar": 1, "bars": [50, 50]}
    assert second["heavy_keys"][0] == {"key": "'a'", "values": 150, "share": 0.6, "exact": True}
    assert report["counters"] == [{"name": "lines", "value": 100}]
    assert report["advice"] == []


def test_figures_are_exact_after_a_worker_dies_in_each_stage(tmp_path):
    def die_once(name):
        if not (tmp_path / name).exists():
            (tmp_path / name).touch()
            os._exit(1)

    def mapper(index, line):
        yield from words(index, line)
        if index == 40:
            die_once("map")

    def reducer(word, counts):
        daskmr.count("words")
        if word == "c":
            die_once("reduce")
        yield word, sum(counts)

    result = Job().map(mapper).reduce(reducer).run(["a b a", "a c"] * 50, workers=2, progress=True)
    assert sorted(os.listdir(tmp_path)) == ["map", "reduce"]
    assert figures(result, "records_in", "records_out") == [(100, 250), (250, 3)]
    assert result.counters == {"lines": 100, "words": 3}


def test_the_table_has_a_row_for_each_stage():
    result = Job("wc").map(words).reduce(total).run(["a b a"] * 1000, workers=1)
    lines = [line.split() for line in str(result.report).splitlines()]
    assert lines[0][:3] == ["wc:", "finished", "in"]
    assert lines[4][:4] == ["1", "map", "words", "1"] and lines[4][6:8] == ["1,000", "3,000"]
    assert lines[5][:4] == ["2", "reduce", "total", "1"] and lines[5][6:8] == ["3,000", "2"]
    assert ["lines", "1,000"] in lines and ["'a'", "2,000", "67%"] in lines


@pytest.mark.parametrize("job", [Job(), Job().fold(agg.sum).sort().top(1), Job().join({1: 2})])
def test_a_job_with_no_input_has_a_report(job):
    result = job.run([], workers=1)
    assert "finished" in str(result.report) and "finished" in result.report._repr_html_()
    assert "0 pairs" in result._repr_html_()


def test_heavy_keys_are_estimated_ahead_of_a_combiner():
    pairs = [(key, 1) for n in range(50_000) for key in ("hot", -1, "hot", n)]
    job = Job().combine(total).reduce(total)
    result = job.run(from_pairs(pairs), workers=1, compile=False)
    hot, warm = result.report.to_dict()["stages"][1]["heavy_keys"]
    assert (hot["key"], hot["exact"], warm["key"]) == ("'hot'", False, "-1")
    assert hot["share"] == pytest.approx(0.5, abs=0.08)
    assert warm["share"] == pytest.approx(0.25, abs=0.08)
    assert result.report.advice == []


def test_many_partitions_share_bars():
    result = Job().run(range(130), workers=1, partitions=130)
    assert figures(result, "skew") == [({"ratio": 1, "mean": 1, "per_bar": 3, "bars": [1] * 44},)]


def test_advice_names_a_key_with_most_of_the_data():
    pairs = [(None if n % 4 else n, 1) for n in range(20_000)]
    [said] = advice(Job().reduce(each), pairs)
    assert said.startswith("The key None has 75% of the values of 'reduce each' in stage 2")


@pytest.mark.parametrize(("partitions", "is_hot"), [(1, False), (2, False), (30, True)])
def test_advice_on_a_key_follows_its_skew(partitions, is_hot):
    pairs = from_pairs([(n if n % 3 else "hot", 1) for n in range(30_000)])
    said = Job().reduce(each).run(pairs, workers=1, partitions=partitions).report.advice
    assert ["or 10.0 times a task's even share" in line for line in said] == [True] * is_hot


def test_advice_names_a_combiner_that_saves_nothing():
    pairs = [(n, 1) for n in range(20_000)]
    [said] = advice(Job().combine(total).reduce(total), pairs)
    assert "'combine total' in stage 1 saves next to nothing: it took 20,000 pairs" in said
    assert advice(Job().fold(agg.sum), pairs) == advice(Job().reduce(total), pairs) == []


def test_advice_names_a_missing_combiner():
    pairs = [(n % 10, 1) for n in range(20_000)]
    [said] = advice(Job().reduce(total), pairs)
    assert "got 20,000 values for only 10 keys" in said and "20 pairs or fewer" in said
    for job in Job().combine(total).reduce(total), Job().reduce(each), Job().sort():
        assert advice(job, pairs) == []


def test_a_spill_is_counted_and_advised_on():
    result = Job().reduce(each).run(from_pairs([(0, "x" * 99)] * 5000), workers=1, memory="100kB")
    assert figures(result, "bytes_spilled")[1][0] > 0
    [said] = result.report.advice
    assert said.startswith("Stage 2 outgrew its memory budget")


def test_json_holds_any_counter(tmp_path):
    def counts(key, value):
        daskmr.count(("group", "name"), 10**30)
        daskmr.count("price", Decimal("1.5"))
        daskmr.count("\udcff", float("inf"))

    report = Job().map(counts).run([0], workers=1).report
    report.save(path := tmp_path / "new" / "report.JSON")
    saved = json.loads(path.read_text(), parse_constant=pytest.fail)
    assert saved == report.to_dict()
    assert [count["value"] for count in saved["counters"]] == [10**30, 1.5, "inf"]
    report.save(tmp_path / "report.html")


def test_a_report_that_cannot_be_saved_says_why(tmp_path):
    report = Job().run([0], workers=1).report
    with pytest.raises(PlanError, match=r"must end in \.html or \.json, got '.*report\.txt'"):
        report.save(tmp_path / "report.txt")
    with pytest.raises(PlanError, match="not at a URL: memory://reports/"):
        report.save("memory://reports/run.json")
    (tmp_path / "folder.json").mkdir()
    with pytest.raises(OutputError, match=r"cannot write the report .*folder\.json"):
        report.save(tmp_path / "folder.json")


def test_control_characters_are_spelt_out(awkward):
    text = str(awkward[1].report)
    assert text.replace("\n", "").isprintable()
    assert text.count(MARKUP + r"\x1b[2J\x9b\u202e\r") == 4


def test_a_notebook_shows_only_the_first_pairs():
    html = Job().run(range(1000, 3000), workers=1)._repr_html_()
    assert "2,000 pairs" in html and "1009" in html and "1010" not in html


@pytest.mark.parametrize(("bad", "total"), [(10, []), (12, ["daskmr: skipped 12 records in all"])])
def test_the_first_ten_skipped_records_are_named(bad, total, capsys):
    job = Job().map(lambda key, value: [(key, 1 // value)])
    job.run([0] * bad + [1], skip_errors=bad, workers=1)
    lines = capsys.readouterr().err.splitlines()
    assert [line.split(": ")[1] for line in lines[:10]] == [
        f"skipped record {n}" for n in range(10)
    ]
    assert lines[10:] == total
