"""Word count on two lines, with a trace of every step."""

from collections.abc import Iterator

from daskmr import MapReduceTask

task = MapReduceTask()


@task.map
def words(index: int, line: str) -> Iterator[tuple[str, int]]:
    for word in line.split():
        yield word, 1


@task.reduce
def total(word: str, counts: list[int]) -> Iterator[tuple[str, int]]:
    yield word, sum(counts)


if __name__ == "__main__":
    print(task(["to be or", "not to be"]))
