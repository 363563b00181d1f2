"""Which callbacks are trusted to yield pairs, and where a failure is said to be."""

import functools
import types
from itertools import islice

import pytest

from daskmr import Job, JobError
from daskmr.runtime import calls
from daskmr.runtime.calls import only_yields_pairs


def generator(body):
    namespace = {}
    exec("def fn(k, v):\n" + "\n".join(f"    {line}" for line in body.split("; ")), namespace)
    return namespace["fn"]


@pytest.mark.parametrize(
    "body",
    [
        "yield k, v",
        "yield 'a', 1",
        "for word in v.split():;     yield word, 1",
        "if v:;     yield k, 1 if k else 2; else:;     yield k, [x for x in v]",
        "try:;     yield k, int(v); except ValueError:;     yield k, None",
        "with v:;     yield k, v",
    ],
)
def test_a_plain_generator_is_trusted(body):
    assert only_yields_pairs(generator(body))
    assert only_yields_pairs(types.MethodType(generator(body), "self"))


@pytest.mark.parametrize(
    "body",
    [
        "yield v",
        "yield",
        "yield k, v; yield k, v, 3",
        "yield 1, 2, 3",
        "yield 'ab'",
        "yield k, *v",
        "yield (k, v)[1]",
        "yield from v",
        "yield from (v, v)",
        "yield from ('abc', 'abc')",
        "yield v if k else (k, v)",
        "yield (k, v) if not k else v",
        "yield v if k else (1, 2)",
        "yield v or (k, v)",
        "yield v and (k, v)",
        "for x in v:;     yield x if k else (k, x)",
        "yield k, (yield v)",
        "try:;     yield k, v; finally:;     yield v",
        "yield v or (" + " + ".join(f"k[{n}]" for n in range(300)) + ", v)",
        "return [(k, v)]",
        "return (x for x in v)",
    ],
    ids=lambda body: body[:40],
)
def test_whatever_might_give_something_else_is_not_trusted(body):
    assert not only_yields_pairs(generator(body))


def test_coroutines_and_wrappers_are_not_trusted():
    async def awaiting(k, v):
        await (k, v)

    async def asynchronous(k, v):
        yield k, v

    @functools.wraps(generator("yield k, v"))
    def wrapper(k, v):
        return v

    assert not any(map(only_yields_pairs, (awaiting, asynchronous, wrapper)))


def test_nothing_is_trusted_on_a_python_whose_bytecode_is_unknown(monkeypatch):
    monkeypatch.setattr(calls, "_BYTECODE_IS_KNOWN", False)
    assert not only_yields_pairs(generator("yield k, 'on another Python'"))


def test_a_conditional_yield_of_two_letters_is_not_taken_for_a_pair():
    with pytest.raises(JobError, match=r"record 1: it must give \(key, value\) pairs"):
        Job().map(generator("yield v if k else (k, v)")).run(["ab", "cd"], workers=1)


def test_a_function_that_reads_ahead_fails_at_or_before_a_line(tmp_path, where):
    def in_batches(pairs):
        while batch := list(islice(pairs, 32)):
            yield from [(int(line), 1) for _, line in batch]

    path = tmp_path / "n.txt"
    path.write_text("1\n2\nthree\n" + "4\n" * 50)
    with pytest.raises(JobError, match=r"failed at or before \S*n.txt:32: ValueError") as caught:
        Job().map_partitions(in_batches).run(path, partitions=1, **where)
    assert caught.value.place.endswith("n.txt:32")
