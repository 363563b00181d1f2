"""Programs that mypy checks, and nothing runs: types follow a chain, and refuse no correct job."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, assert_type

from daskmr import Job, Result, agg, from_pairs, read_csv, read_text

# This is how mypy shows a type that it has followed. See `daskmr.core.generics`.
Str = str | Any
Int = int | Any


def words(key: Any, line: str) -> Iterator[tuple[str, int]]:
    yield line, 1


def swapped(word: str, n: int) -> Iterator[tuple[int, str]]:
    yield n, word


def types_follow_a_chain() -> None:
    counts = Job().map(words).fold(agg.sum)
    assert_type(counts.sort().top(3).run("book.txt").to_dict(), dict[Str, Int] | Any)
    assert_type(counts.map(swapped).run("book.txt").head(), list[tuple[Int, Str]] | Any)
    assert_type(counts.then(Job().map(swapped)), Job[Int, Str] | Any)
    assert_type(counts.fold(agg.distinct), Job[Str, set[Int]] | Any)
    assert_type(counts.reduce(lambda word, ns: [(len(ns), word)]), Job[Int, Str] | Any)
    counts.sort(by=lambda word, n: word.no_such_method())  # type: ignore[union-attr]
    other = Job().map(swapped).run("book.txt")
    assert_type(counts.join(other), Job[Str, tuple[Int, Str]] | Any)
    assert_type(counts.join(read_text("a.txt")), Job[Str, tuple[Int, Str]] | Any)
    assert_type(counts.filter(lambda word, n: n > 1).distinct(), Job[Str, Int] | Any)
    assert_type(counts.join(other, how="anti"), Job[Str, Int] | Any)
    assert_type(counts.join({"a": "b"}), Job[Str, tuple[Int, Str]] | Any)
    assert_type(counts.join(from_pairs([("a", 1)])), Job[Str, tuple[Int, Int]] | Any)


def lists(key: object, value: object) -> Iterator[Sequence[int]]:
    yield [1, 2]


def tagged(key: str, value: object) -> list[tuple[str, object]]:
    return [(key, 1), (key, "one")]


def total(key: str, values: Iterator[float]) -> Iterable[object]:
    return [(key, sum(values))]


def loose_programs_pass(anything: object, fn: Callable[..., Any], items: list[object]) -> Result:
    job = Job().map(words)
    job = job.map(swapped)
    job = job.map(lists).map(tagged).map(swapped).reduce(total).map(fn)
    job = job.join(anything, how="outer").join(read_csv("a.csv")).fold({"n": agg.count})
    result = job.run(from_pairs(items))
    result = Job().map(words).run(result)
    shares: dict[str, float] = result.to_dict()
    jobs: list[Job] = [job, Job().map(words), Job().map(swapped)]
    return jobs[0].run(shares)
