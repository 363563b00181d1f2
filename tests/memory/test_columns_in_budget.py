"""Combining and grouping in columns follow the budget too."""

import pytest

from daskmr import Job, agg
from daskmr.engine import planning
from tests.columnar.both_paths import tallies
from tests.memory.test_budget import MB, counted, first, peak_under

LINES = 3000


def many_keys(path, line):
    number, text = line.split(",")
    yield (number, text), int(number)


def one_key(path, line):
    number, text = line.split(",")
    yield 0, (int(number), text)


def nothing(key, value):
    if key == "never":
        yield key, value


OPERATORS = {
    "reduce": lambda job: job.reduce(counted),
    "combine": lambda job: job.combine(first).reduce(first),
    "count": lambda job: job.fold(agg.count),
    "top": lambda job: job.fold(agg.top(2)),
}


@pytest.fixture(autouse=True)
def always_compiled(monkeypatch):
    monkeypatch.setattr(planning, "COMPILE_BYTES", 0)


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """A file of 12 MB."""
    path = tmp_path_factory.mktemp("budget") / "lines.txt"
    path.write_text("".join(f"{n},{n:03994}\n" for n in range(LINES)))
    return path


@pytest.mark.parametrize(
    ("mapper", "operator"),
    [(many_keys, "count"), (one_key, "combine"), (one_key, "reduce"), (one_key, "top")],
)
def test_columns_stay_within_the_budget(source, mapper, operator):
    job = OPERATORS[operator](Job().map(mapper)).map(nothing)
    warm = source.with_name("warm.txt")
    warm.write_text("1,a\n")
    job.run(warm, workers=1)
    with peak_under(8 * MB):
        result = job.run(source, workers=1, memory="8MB")
    assert tallies(result)["batches compiled"]
    assert result.figures.stages[0].total("records_mapped") == LINES


def with_its_line(path, line):
    for word in line.split():
        yield word, line


def test_text_that_rows_share_is_not_copied_all_at_once(tmp_path):
    path = tmp_path / "line.txt"
    path.write_text(" ".join(["a" * 99] * 400))
    job = Job().map(with_its_line).reduce(counted)
    job.run(path, workers=1)
    with peak_under(8 * MB):
        result = job.run(path, workers=1, memory="8MB")
    assert list(result) == [(0, 400)]
    assert tallies(result)["batches compiled"]
