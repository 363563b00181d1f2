"""The shortcuts for small arrays keep all that NumPy's own pickles do."""

from __future__ import annotations

import pickle
from collections.abc import Callable
from typing import Any

import numpy as np
import pytest

from daskmr.serialize import dump_code, load_code
from daskmr.serialize.arrays import summary_of_table
from daskmr.serialize.state.variables import Variables

LAST = 1099
ACTS: dict[str, tuple[Callable[[Any], object], bool]] = {
    "read": (lambda table: table[0] @ table[1], False),
    "equal copy": (lambda table: table.update({0: table[0].copy()}), False),
    "element": (lambda table: table[LAST].put(3, 1), True),
    "sign of zero": (lambda table: table[0].put(0, -0.0), True),
    "shape": (lambda table: table.update({0: table[0].reshape(2, 2)}), True),
    "dtype": (lambda table: table.update({0: table[0].view("i8")}), True),
    "lock": (lambda table: table[0].setflags(write=False), True),
    "alias": (lambda table: table.update({0: table[1]}), True),
    "key": (lambda table: table.update({-1: table.pop(LAST)}), True),
    "order": (lambda table: table.update({0: table.pop(0)}), True),
    "removal": (lambda table: table.pop(5), True),
    "subclass": (lambda table: table.update({5: table[5].view(np.recarray)}), True),
}


@pytest.mark.parametrize("is_nested", [False, True])
@pytest.mark.parametrize("name", ACTS)
def test_a_table_has_changed_just_when_its_pickle_has(name: str, is_nested: bool) -> None:
    act, changes = ACTS[name]
    table = {key: np.zeros(4) for key in range(LAST + 1)}
    captured = [table] if is_nested else table
    assert (summary_of_table(captured) is None) == is_nested
    variables, before = Variables([lambda: captured]), pickle.dumps(table, 5)
    act(table)
    assert (pickle.dumps(table, 5) != before) == changes
    assert [variable.name for variable in variables.changed()] == ["captured"] * changes


def test_a_change_within_an_array_of_objects_is_seen() -> None:
    table = [np.array([{}], dtype=object)]
    variables = Variables([lambda: table])
    table[0][0]["seen"] = 1
    assert [variable.name for variable in variables.changed()] == ["table"]


def test_captured_arrays_arrive_as_they_were() -> None:
    grid, locked = np.arange(6.0).reshape(2, 3), np.ones(2)
    locked.setflags(write=False)
    table = [grid, grid, grid.T, locked, np.array(1j), np.ones(2, ">i2"), np.ones((0, 2))]
    copies = load_code(dump_code(lambda: table))()
    assert copies[0] is copies[1]
    for copy, original in zip(copies, pickle.loads(pickle.dumps(table, 5)), strict=True):
        np.testing.assert_array_equal(copy, original, strict=True)
        assert copy.flags.writeable == original.flags.writeable
        assert copy.flags.f_contiguous == original.flags.f_contiguous
