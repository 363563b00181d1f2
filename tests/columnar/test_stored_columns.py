"""A Result keeps its pairs in columns, and gives rows to whoever asks for them."""

import pickle
import random

import pandas as pd
import pytest

from daskmr import Job, JobError, agg
from daskmr.columnar.columns import from_values
from daskmr.columnar.comparing.keys import KeyNumbers
from daskmr.io.frames import stored_frame, to_frame
from tests.columnar.values import maker, stored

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


def test_a_frame_is_that_of_the_rows():
    frames = 0
    for rng in map(random.Random, range(40)):
        key, value = maker(rng), maker(rng)
        source = stored(*([(key(), value()) for _ in range(9)] for _ in range(3)))
        if (frame := stored_frame(source.blocks)) is not None:
            pd.testing.assert_frame_equal(frame, to_frame(source))
            frames += 1
    assert frames > 20


def test_small_and_large_ints_get_one_number_each():
    rng, numbers, known = random.Random(0), KeyNumbers(), {}
    for low, high in (0, 50), (-20, 300), (0, 120), (200, 400), (0, 10**6), (0, 3000), (-9, 300):
        ints = [rng.randrange(low, high) for _ in range(99)]
        found = numbers.number(from_values(ints), add=False).tolist()
        assert found == [known.get(n, -1) for n in ints]
        found = numbers.number(from_values(ints)).tolist()
        assert found == list(map(known.setdefault, ints, found))
    assert sorted(known.values()) == list(range(numbers.count))


def test_a_few_pairs_are_stored_as_rows(text):
    assert not Job().map(parsed).run(text(LINES[:99]), workers=1).source.has_columns()
