"""A Result keeps its pairs in columns, and gives rows to whoever asks for them."""

import pickle

import pytest

from daskmr import Job, JobError, agg

LINES = [f"w{n % 37}é,{n}" for n in range(9000)]
PAIRS = [(f"w{n % 37}é", (n, n / 4, None)) for n in range(9000)]


def parsed(path, line):
    word, number = line.split(",")
    yield word, (int(number), int(number) / 4, None)


def test_stored_columns_give_the_pairs_to_every_reader(text, where):
    result = Job().map(parsed).run(text(LINES), partitions=2, memory="2MB", **where)
    assert result.source.has_columns()
    assert repr(list(result)) == repr(PAIRS)
    assert list(pickle.loads(pickle.dumps(result))) == PAIRS
    assert list(Job().run(result, partitions=7, **where)) == PAIRS
    assert list(Job().run(result, limit=5, **where)) == PAIRS[:5]
    assert sum(Job().fold(agg.count).run(result, **where).to_dict().values()) == len(PAIRS)


def test_a_failure_names_its_record_among_stored_columns(text):
    def fails(word, value):
        yield word, 1 / (value[0] - 2345)

    result = Job().map(parsed).run(text(LINES), workers=1, memory="1MB")
    with pytest.raises(JobError, match="record 2345"):
        Job().map(fails).run(result, workers=1, partitions=3)


def test_a_few_pairs_are_stored_as_rows(text):
    assert not Job().map(parsed).run(text(LINES[:99]), workers=1).source.has_columns()
