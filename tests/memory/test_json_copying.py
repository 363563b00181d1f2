"""A copy that stands for a trip through JSON is the same as that trip, or is refused."""

import enum
import json
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from daskmr.memory.copying import footprint
from daskmr.memory.json_copying import NotPlain, json_copy


def containers(members):
    lists = st.lists(members, max_size=4)
    return lists | lists.map(tuple) | st.dictionaries(st.text(max_size=3), members, max_size=4)


ATOMS = st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5)


@given(containers(st.recursive(ATOMS, containers, max_leaves=8)))
def test_plain_values_come_back_as_from_json(value):
    assert repr(json_copy(value)[0]) == repr(json.loads(json.dumps(value)))


def test_the_copy_shares_no_container_and_weighs_about_what_it_takes():
    value = {"a": [{"text": "x" * 5000}], "k" * 5000: [1.5] * 100}
    new, weight = json_copy(value)
    assert new["a"] is not value["a"] and new["a"][0] is not value["a"][0]
    assert 0.5 < weight / footprint(value) < 2


@pytest.mark.parametrize(
    "odd", [{1: 2}, {1}, b"x", Counter("a"), enum.StrEnum("Kind", "a").a, [[1j]]]
)
def test_what_json_would_change_or_refuse_is_left_to_it(odd):
    with pytest.raises(NotPlain):
        json_copy({"a": [odd]})
