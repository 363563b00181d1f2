"""Stand-ins for daskmr's readers. A record is one line, so a file can be cut at any line end."""

import csv
import json
import os
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, repeat
from typing import Any, NamedTuple

from benchmarks.jobs import Pairs
from benchmarks.reading import files

Parser = Callable[[str, Iterable[str]], Iterable[Any]]  # of a file's name and some of its lines


def _blocks(name: str, part: int, parts: int) -> Iterator[list[str]]:
    size = os.path.getsize(name)
    start, end = size * part // parts, size * (part + 1) // parts
    with open(name, "rb") as file:
        if start:
            file.seek(start - 1)
            file.readline()
        while (left := end - file.tell()) > 0:
            block = file.read(min(left, 2**16))
            if not block.endswith(b"\n"):
                block += file.readline()
            yield block.decode().removesuffix("\n").split("\n")


class Files(NamedTuple):
    names: list[str]
    parse: Parser
    keyed: bool = True  # by the file's name, or else by None

    def records(self, name: str, lines: Iterable[str]) -> Pairs:
        return zip(repeat(name if self.keyed else None), self.parse(name, lines))

    def pairs(self, part: int = 0, parts: int = 1) -> Pairs:
        """The records that start in one of so many equal ranges of each file's bytes."""
        return chain.from_iterable(
            self.records(name, chain.from_iterable(_blocks(name, part, parts)))
            for name in self.names
        )


class Listed(NamedTuple):
    items: list[tuple[Any, Any]]

    def pairs(self, part: int = 0, parts: int = 1) -> Pairs:
        size = len(self.items)
        return self.items[size * part // parts : size * (part + 1) // parts]


def _names(paths: str | list[str]) -> list[str]:
    return [name for path in ([paths] if isinstance(paths, str) else paths) for name in files(path)]


def read_text(paths: str | list[str]) -> Files:
    return Files(_names(paths), lambda name, lines: lines)


def read_jsonl(paths: str | list[str]) -> Files:
    return Files(_names(paths), lambda name, lines: map(json.loads, filter(None, lines)))


def read_csv(
    paths: str | list[str], types: dict[str, Any] | None = None, delimiter: str = ","
) -> Files:
    conversions = list((types or {}).items())

    def parse(name: str, lines: Iterable[str]) -> Iterator[dict[str, Any]]:
        with open(name, encoding="utf-8", newline="") as file:
            header = next(csv.reader(file, delimiter=delimiter))
        for cells in csv.reader(lines, delimiter=delimiter):
            if cells != header:
                row: dict[str, Any] = dict(zip(header, cells))
                for column, convert in conversions:
                    cell = row[column]
                    row[column] = convert(cell) if cell else None
                yield row

    return Files(_names(paths), parse)


def from_pairs(pairs: Pairs) -> Listed:
    return Listed(list(pairs))
