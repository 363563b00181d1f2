"""Joins with a hot key, or with a small left side, give what a plain join gives, in one order."""

import random

import pytest

from daskmr import Job, from_pairs
from daskmr.engine import join_order, planning
from daskmr.memory.blocks import Block
from daskmr.shuffle import routing
from daskmr.shuffle.segments import Segment
from daskmr.shuffle.sharing import Share


@pytest.fixture(autouse=True)
def shuffled(monkeypatch):
    monkeypatch.setattr(join_order, "LOOKUP_BYTES", 0)
    monkeypatch.setattr(routing, "_HOT_BYTES", 1000)


def side(rng, hot, others, label):
    keys = ["hot"] * hot + [f"k{rng.randrange(300)}" for _ in range(others)]
    rng.shuffle(keys)
    return [(key, f"{label}{n:060}") for n, key in enumerate(keys)]


def plain_join(left, right, how):
    found = [(k, (a, b)) for k, a in left for other, b in right if k == other]
    if how != "inner":
        found += [(k, (a, None)) for k, a in left if k not in dict(right)]
    if how == "outer":
        found += [(k, (None, b)) for k, b in right if k not in dict(left)]
    return found


@pytest.mark.parametrize("path", ["rows", "spilled", "columns"])
@pytest.mark.parametrize(
    ("lefts", "rights", "how"),
    [
        *[(4000, 1, "inner"), (1, 4000, "left"), (4000, 2, "outer"), (0, 4000, "outer")],
        *[(4000, 3, "semi"), (4000, 0, "anti")],
    ],
)
def test_a_hot_key_is_spread_over_tasks(lefts, rights, how, path, monkeypatch):
    rng = random.Random(lefts + rights)
    left, right = side(rng, lefts, 200, "a"), side(rng, rights, 200, "b")
    job = Job().join(from_pairs(right), how=how)
    expected = list(job.run(from_pairs(left), workers=1))
    if path == "columns":
        monkeypatch.setattr(planning, "COMPILE_BYTES", 0)
        monkeypatch.setattr("daskmr.runtime.loops.converting.SAMPLE_PAIRS", 10)
    memory = "200kB" if path == "spilled" else None
    result = job.run(from_pairs(left), workers=1, partitions=4, memory=memory)
    assert list(result) == expected
    stage = result.figures.stages[-1]
    assert max(task.records_out for task in stage.tasks) < 0.45 * len(expected)
    assert stage.total("records_in") == sum(
        s.total("records_out") for s in result.figures.stages[:2]
    )
    assert any(task.tallies["batches joined in columns"] for task in stage.tasks) == (
        path == "columns"
    )


@pytest.mark.parametrize("how", ["inner", "left"])
def test_shares_meet_even_if_a_sender_that_ran_again_left_out_other_pairs(how):
    def cut(share, unmatched):
        segment = Segment(0, 0, [Block(b"", unmatched + 1001, 0, 0)], share=share)
        return Share([segment], how).cut([0, 1], [unmatched, 1000])

    first, second = routing.Route([1, 1], [(0, 50)], {0: (100, 1031)})._sharers(0)
    (start, middle), (also_middle, stop) = cut(first[1], 30), cut(second[1], 200)
    assert (start, middle, stop) == (0, also_middle, 1000)


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize("how", ["inner", "left", "outer"])
def test_a_small_left_side_is_broadcast_so_that_less_is_shuffled(how, compiled, monkeypatch):
    left = [(7.0, "a"), (30_000, "b"), (-1, "c"), (7, "d"), ([1], "e")][: 4 if compiled else 5]
    right = [(n, n) for n in range(40_000)]
    job = Job().join(from_pairs(right), how=how)
    monkeypatch.setattr(planning, "COMPILE_BYTES", 0 if compiled else 2**30)
    result = job.run(from_pairs(left), workers=1, memory="8MB")
    monkeypatch.setattr("daskmr.plan.sizing.LOOKUP_BYTES", 0)
    assert list(result) == list(job.run(from_pairs(left), workers=1))
    if how == "inner":
        assert sorted(result) == sorted(plain_join(left, right, how))
    shuffled = result.figures.stages[1].total("records_out")
    assert shuffled == len(right) if how == "outer" else shuffled < len(right) / 2
