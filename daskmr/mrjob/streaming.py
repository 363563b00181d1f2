"""The steps and protocols of an ``MRJob``, and running one of its tasks by hand."""

from __future__ import annotations

import argparse
import codecs
import sys
from collections.abc import Iterable, Iterator
from io import BytesIO, RawIOBase, TextIOBase
from typing import IO, Any, Self

from daskmr.core.records import Pair
from daskmr.mrjob.inputs import read_input
from daskmr.mrjob.protocol import JSONProtocol, RawValueProtocol
from daskmr.mrjob.step import FUNCTIONS, MRStep, SparkStep
from daskmr.mrjob.util import to_lines
from daskmr.mrjob.wires import Read, Write, runs


class Streaming:
    """The half of ``MRJob`` that says what the tasks do.

    Define ``mapper(key, value)``, ``combiner(key, values)`` or ``reducer(key, values)``, with
    their ``_init()`` and ``_final()`` if need be, or else ``steps()``. Each may yield pairs.
    """

    INPUT_PROTOCOL: Any = RawValueProtocol
    INTERNAL_PROTOCOL: Any = JSONProtocol
    OUTPUT_PROTOCOL: Any = JSONProtocol

    options: argparse.Namespace
    _stdin: Any = None
    _stdout: Any = None
    _stderr: Any = None

    def _undefined(self, *args: Any) -> Any:
        raise NotImplementedError

    mapper: Any = _undefined
    combiner: Any = _undefined
    reducer: Any = _undefined
    mapper_raw: Any = _undefined
    mapper_init: Any = _undefined
    mapper_final: Any = _undefined
    combiner_init: Any = _undefined
    combiner_final: Any = _undefined
    reducer_init: Any = _undefined
    reducer_final: Any = _undefined

    def steps(self) -> list[Any]:
        """Return the job's steps. By default there is one, made of the methods that it defines."""
        if hasattr(self, "spark"):
            return [SparkStep(self.spark)]
        methods = {name: getattr(self, name, self._undefined) for name in FUNCTIONS}
        defined = {name: method for name, method in methods.items() if method != self._undefined}
        return [MRStep(**defined)] if defined else []

    def input_protocol(self) -> Any:
        """Return the protocol that the first mapper reads with."""
        return self.INPUT_PROTOCOL()

    def internal_protocol(self) -> Any:
        """Return the protocol between tasks."""
        return self.INTERNAL_PROTOCOL()

    def output_protocol(self) -> Any:
        """Return the protocol that the last task writes with."""
        return self.OUTPUT_PROTOCOL()

    def pick_protocols(self, step_num: int, step_type: str) -> tuple[Read, Write]:
        """Return the ``read`` and ``write`` of a step's "mapper", "combiner" or "reducer"."""
        chain = [
            (number, role)
            for number, step in enumerate(self.steps())
            for role in ("mapper", "reducer")
            if role in step.description(number)
        ]
        # A combiner reads and writes what its mapper writes.
        task = (step_num, "mapper" if step_type == "combiner" else step_type)
        if task not in chain:
            raise ValueError(f"step {step_num} has no {step_type}")
        writer = self.output_protocol() if task == chain[-1] else self.internal_protocol()
        if step_type == "combiner":
            return writer.read, writer.write
        reader = self.input_protocol() if task == chain[0] else self.internal_protocol()
        return reader.read, writer.write

    def parse_output(self, chunks: Iterable[bytes]) -> Iterator[Pair]:
        """Yield the pairs in a runner's ``cat_output()``."""
        return map(self.output_protocol().read, to_lines(chunks))

    def map_pairs(self, pairs: Iterable[Pair], step_num: int = 0) -> Iterator[Pair]:
        """Run a step's mapper on plain pairs, with its ``_init`` and ``_final``."""
        if not self.__step(step_num)["mapper_raw"]:
            return self.__task("mapper", "mapper", step_num, pairs)
        if len(self.options.args) != 2:
            raise ValueError("mapper_raw takes two arguments: a file's path and its URI")
        return self.__task("mapper", "mapper_raw", step_num, [self.options.args])

    def combine_pairs(self, pairs: Iterable[Pair], step_num: int = 0) -> Iterator[Pair]:
        """Run a step's combiner on plain pairs, whose equal keys are next to each other."""
        return self.__task("combiner", "combiner", step_num, runs(pairs))

    def reduce_pairs(self, pairs: Iterable[Pair], step_num: int = 0) -> Iterator[Pair]:
        """Run a step's reducer on plain pairs, whose equal keys are next to each other."""
        return self.__task("reducer", "reducer", step_num, runs(pairs))

    def __step(self, step_num: int) -> Any:
        steps = self.steps()
        if step_num not in range(len(steps)):
            raise ValueError(
                f"there is no step {step_num}: they are numbered 0 to {len(steps) - 1}"
            )
        return steps[step_num]

    def __task(self, role: str, name: str, step_num: int, calls: Iterable[Any]) -> Iterator[Pair]:
        step = self.__step(step_num)
        start, fn, finish = step[f"{role}_init"], step[name], step[f"{role}_final"]
        if fn is None:
            raise ValueError(f"step {step_num} has no {role}")
        yield from (start and start()) or ()
        for key, value in calls:
            yield from fn(key, value) or ()
        yield from (finish and finish()) or ()

    def run_mapper(self, step_num: int = 0) -> None:
        """Run one mapper from the input to stdout, as ``--mapper`` does."""
        self.__pipe(self.map_pairs, step_num, "mapper")

    def run_combiner(self, step_num: int = 0) -> None:
        """Run one combiner from sorted input to stdout, as ``--combiner`` does."""
        self.__pipe(self.combine_pairs, step_num, "combiner")

    def run_reducer(self, step_num: int = 0) -> None:
        """Run one reducer from sorted input to stdout, as ``--reducer`` does."""
        self.__pipe(self.reduce_pairs, step_num, "reducer")

    def __pipe(self, process: Any, step_num: int, role: str) -> None:
        read, write = self.pick_protocols(step_num, role)
        pairs = process(map(read, self.__input_lines()), step_num=step_num)
        self.stdout.writelines(write(key, value) + b"\n" for key, value in pairs)

    def __input_lines(self) -> Iterator[bytes]:
        for path in self.options.args or ["-"]:
            if path == "-":
                yield from (line.rstrip(b"\r\n") for line in self.stdin)
                continue
            for split in read_input([path], decode=False).splits(1):
                for batch in split.batches():
                    yield from batch.records()

    @property
    def stdin(self) -> Any:
        """The job's standard input, as bytes."""
        return self._stdin or _binary(sys.stdin)

    @property
    def stdout(self) -> Any:
        """The job's standard output, as bytes."""
        return self._stdout or _for_bytes(sys.stdout)

    @property
    def stderr(self) -> Any:
        """The job's standard error, as bytes."""
        return self._stderr or _for_bytes(sys.stderr)

    def sandbox(
        self,
        stdin: Iterable[bytes] | None = None,
        stdout: IO[bytes] | None = None,
        stderr: IO[bytes] | None = None,
    ) -> Self:
        """Replace the job's three streams, by default with empty ``BytesIO`` objects."""
        self._stdin, self._stdout, self._stderr = (s or BytesIO() for s in (stdin, stdout, stderr))
        return self


def _binary(stream: IO[str]) -> Any:
    return getattr(stream, "buffer", stream)


def _for_bytes(stream: IO[str]) -> Any:
    binary = _binary(stream)
    return _Decoding(binary) if isinstance(binary, TextIOBase) else binary


class _Decoding(RawIOBase):
    """Writes bytes to a stream that takes only text, as a notebook's does."""

    def __init__(self, text: TextIOBase) -> None:
        self._text = text
        self._decode = codecs.getincrementaldecoder("utf-8")("backslashreplace").decode

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        self._text.write(self._decode(data))
        return len(data)
