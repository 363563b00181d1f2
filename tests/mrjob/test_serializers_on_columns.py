"""On columns, each serializer does exactly what it does to rows."""

import os
import random
from json import dumps

import numpy as np
import pytest

from daskmr.columnar import Unsupported
from daskmr.columnar.columns import Lists, from_values, merged
from daskmr.columnar.columns.producing import Columns
from daskmr.mrjob import protocol
from daskmr.mrjob._adapter import json_order
from daskmr.mrjob._adapter.keyfields import KeyFields
from daskmr.mrjob._adapter.serializers import JsonSerializer, output_for
from tests.columnar.shapes import maker

SEEDS = range(120)


def random_pairs(seed):
    """Return pairs of random shapes, as rows and as columns."""
    rng = random.Random(seed)
    key, value = maker(rng, 2), maker(rng, 2)
    pairs = [(key(rng), value(rng)) for _ in range(rng.choice([1, 4, 40]))]
    return pairs, Columns(*map(from_values, zip(*pairs)))


def rows(columns):
    return list(zip(columns.keys.tolist(), columns.values.tolist()))


def test_pairs_travel_under_json_as_rows_do():
    json = protocol.JSONProtocol()
    serializer, done = JsonSerializer(json.read, json.write, KeyFields()), 0
    for seed in SEEDS:
        try:
            pairs, columns = random_pairs(seed)
            packed = serializer.pack_columns(columns)
        except Unsupported:
            continue
        sent = [one for pair in pairs for one in serializer.pack(*pair)]
        assert repr(rows(packed)) == repr(sent)
        lines = [json.write(*pair) for pair in pairs]
        # A task may also get columns that were made from rows.
        for arrived in packed, Columns(*map(from_values, zip(*sent))):
            read = [protocol.JSONProtocol().read(line) for line in lines]
            assert repr(rows(serializer.unpack_columns(arrived))) == repr(read)
            ranks = serializer.key_order.of_column(arrived.keys).tolist()
            assert ranks == [line.partition(b"\t")[0].decode() for line in lines]
        values, half = [value for _, value in sent], len(sent) // 2
        groups = Columns(
            from_values([1, 2]),
            Lists.of_lengths(packed.values, np.array([half, len(values) - half])),
        )
        expected = [sorted(some, key=protocol.to_json) for some in (values[:half], values[half:])]
        assert repr(serializer.unpack_sorted_columns(groups).values.tolist()) == repr(expected)
        done += 1
    assert done > len(SEEDS) // 2


@pytest.mark.parametrize("name", ["JSON", "JSONValue", "Raw", "RawValue"])
def test_columns_give_the_lines_of_the_output_protocol(name):
    write = getattr(protocol, f"{name}Protocol")().write
    output, done = output_for(write), 0
    texts = [[(key, "é\tb"), (key, "")] for key in ("k", None)] + [[("k", None)], [(None, None)]]
    for case in *SEEDS, *texts:
        try:
            pairs = case if case in texts else random_pairs(case)[0]
            packed = output.pack_columns(Columns(*map(from_values, zip(*pairs))))
        except Unsupported:
            continue
        expected = b"".join(write(*pair) + b"\n" for pair in pairs)
        assert output.lines_of(packed) == output.render(rows(packed)) == expected
        done += 1
    assert done > (len(SEEDS) // 2 if "JSON" in name else 2)


@pytest.mark.parametrize(
    "firsts",
    [
        ["a", "a ", "a!", "a#", "", 'a"', "é"],
        ["ab", "a ", "b!", "\n", '"', "\\", "]a"],
        [1, 10, -1, 2, 100],
        [1, 1.5, 1e22, None, True, "1"],
        [[1], [1, 2], [], [12]],
        [None],
    ],
)
def test_sorted_values_are_in_the_order_of_their_json(firsts):
    rng = random.Random(0)
    values = [[rng.choice(firsts), rng.choice([1, 10, 2]), rng.choice([1, 12])] for _ in range(150)]
    groups = Columns(np.arange(3), Lists.of_lengths(from_values(values), np.array([1, 9, 140])))
    expected = [sorted(some, key=protocol.to_json) for some in groups.values.tolist()]
    assert repr(JsonSerializer.unpack_sorted_columns(groups).values.tolist()) == repr(expected)


def test_ints_and_tagged_lists_are_in_the_order_of_their_json():
    for rng in map(random.Random, range(int(os.environ.get("EXAMPLES", 100)))):
        width, signs = rng.choice([1, 2, 3, 17, 18]), rng.choice([[1], [1, -1]])
        texts = ("".join(rng.choices("0199", k=rng.randint(1, width))) for _ in range(12))
        ints = [int(text) * rng.choice(signs) for text in texts]
        tags = rng.choice([["a", "a ", "b"], [1, 10, None], ["a", "a", "b"]])
        kinds = rng.sample([0, 1, 2], rng.randint(0, 3))
        values = rng.choices(ints, k=150)
        if kinds:
            drawn = rng.choices(kinds, k=150)
            values = [[tags[n], *[rng.random() < 0.5] * n, *rng.choices(ints, k=2)] for n in drawn]
        shapes = [np.flatnonzero([len(one) == 3 + n for one in values]) for n in kinds]
        parts = [(rows, from_values([values[row] for row in rows])) for rows in shapes]
        groups = Lists.of_lengths(merged(parts) if kinds else np.array(values), np.array([9, 141]))
        expected = [sorted(some, key=dumps) for some in (values[:9], values[9:])]
        assert repr(JsonSerializer.sort_columns(groups).tolist()) == repr(expected)
        if len({tags[n] for n in kinds}) == len(kinds) > 1:
            assert json_order._by_first_item(groups.items, groups.lengths()) is not None


def test_the_short_ways_to_json_give_the_usual_text():
    odd = [float("nan"), -float("inf"), 1e22, -0.0, "é\n", 2**70, True, None, [], {"a": (1,)}]
    for value in *odd, *(kind((one, 1, "a")) for one in odd for kind in (tuple, list)):
        assert protocol.to_json(value) == dumps(value)
