"""What the planner reads from bytecode. A doubt must lead to the slower plan, on every Python."""

import functools

import pytest

from daskmr.mrjob._adapter.introspection import (
    is_identity_reducer,
    may_give_pairs,
    yields_one_value,
)
from daskmr.mrjob.step import same_pairs

HEADER = [("header", None)]


def method(source):
    scope = {"HEADER": HEADER}
    exec(f"class Job:\n {source}", scope)
    return scope["Job"]().fn


class Proxy:
    """Shows the code of a function, as the wrappers of some libraries do, but runs its own."""

    def __init__(self, wrapped):
        self.__code__ = wrapped.__code__

    def __call__(self, *args):
        return HEADER


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("self.total = 0", False),
        ("if self: return\n  self.total = 0", False),
        ("with open('f') as file: self.words = set(file)", False),
        ("yield 1, 2", True),
        ("yield from HEADER", True),
        ("return HEADER", True),
        ("return ((1, 2),)", True),
        ("return HEADER or None", True),
        ("return HEADER if self else None", True),
        ("return None if self else HEADER", True),
        ("try: return HEADER\n  finally: self.done = None", True),
        ("with self: return HEADER", True),
    ],
)
def test_an_init_that_may_give_pairs(body, expected):
    assert may_give_pairs(method(f"def fn(self):\n  {body}")) is expected


@pytest.mark.parametrize(
    ("parameters", "body", "expected"),
    [
        ("k, vs", "for v in vs:\n   yield k, v", True),
        ("k, vs", "'Pass on.'\n  for v in vs:\n   yield (k, v)", True),
        ("k, vs", "for v in vs:\n   yield v, k", False),
        ("k, vs", "for k in vs:\n   yield k, k", False),
        ("k, vs", "for v in vs:\n   yield self, v", False),
        ("k, vs", "for v in vs:\n   yield k, v\n   break", False),
        ("k, vs", "for v in set(vs):\n   yield k, v", False),
        ("vs, k", "for v in vs:\n   yield k, v", False),
        ("k, *vs", "for v in vs:\n   yield k, v", False),
    ],
)
def test_a_reducer_that_only_passes_its_pairs_on(parameters, body, expected):
    assert is_identity_reducer(method(f"def fn(self, {parameters}):\n  {body}")) is expected


def test_a_wrapper_is_not_taken_for_the_function_in_it():
    def start():
        pass

    def reducer(key, values):
        for value in values:
            yield key, value

    assert not may_give_pairs(start)
    assert is_identity_reducer(reducer)
    for wrap in Proxy, functools.partial, functools.cache:
        assert may_give_pairs(wrap(start))
        assert not is_identity_reducer(wrap(reducer))


def _ones(key, values):
    if key:
        yield key, 1
    yield sum(values), 1


def _one_or_two(key, values):
    yield key, 2 if key else 1


def _one_and_true(key, values):
    yield key, 1
    yield key, True


def _constant_pair(key, values):
    yield key, 1
    yield "a", 2


@pytest.mark.parametrize("fn", [_ones, _one_or_two, _one_and_true, _constant_pair, same_pairs, len])
def test_only_a_literal_that_every_yield_shares_is_one_value(fn):
    assert yields_one_value(fn) == (fn is _ones)
