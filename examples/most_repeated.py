"""The number that a list repeats most, with a trace of every step."""

from collections.abc import Iterator

from daskmr import MapReduceTask

task = MapReduceTask()


@task.map
def sighting(index: int, number: int) -> Iterator[tuple[int, int]]:
    yield number, 1


@task.reduce
def tally(number: int, ones: list[int]) -> Iterator[tuple[int, int]]:
    yield number, len(ones)


@task.map
def gather(number: int, times: int) -> Iterator[tuple[str, tuple[int, int]]]:
    yield "tallies", (number, times)


@task.reduce
def winner(_: str, tallies: list[tuple[int, int]]) -> Iterator[tuple[int, int]]:
    yield max(tallies, key=lambda tally: tally[1])


if __name__ == "__main__":
    [(number, times)] = task([4, 7, 4, 9, 7, 4])
    print(f"{number} comes {times} times")
