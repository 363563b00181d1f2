"""The interrupt that ends a slow call of Python's never reaches a clause of the user's."""

import pytest

from daskmr import Job
from tests.columnar.both_paths import same

SOURCE = """
def mapper(key, line):
    yield line, total(int(line))

def total(n):
    result = "failed"
    try:
        while n:
            n -= 1
        result = "done"
    {}
        return result
    return result
"""


@pytest.mark.parametrize("clause", ["except:", "finally:"])
def test_a_clause_that_would_swallow_it(load, text, monkeypatch, clause, recwarn):
    monkeypatch.setattr("daskmr.columnar.compiler.patience.PATIENCE_SECONDS", 0.001)
    # The fixture `recwarn` takes the warning of Python 3.14 about a return under `finally`.
    assert not same(Job().map(load(SOURCE.format(clause)).mapper), text([1_000_000]))["errors"]
