"""The step that passes chunks through a program, in a working folder and an environment."""

from __future__ import annotations

import errno
import logging
import os
import signal
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, suppress
from itertools import chain, groupby
from operator import itemgetter
from pathlib import Path
from typing import Any

from daskmr.core.classes import lazy_dataclass
from daskmr.core.context import count, current
from daskmr.core.records import Pair
from daskmr.errors import JobError
from daskmr.io.files.lines import MAX_RECORD
from daskmr.memory.budget import TaskMemory
from daskmr.mrjob._adapter.environment import Environment, input_variables
from daskmr.mrjob._adapter.programs import commands, cuts
from daskmr.mrjob._adapter.programs.lines import PieceName
from daskmr.mrjob._adapter.programs.process import Process
from daskmr.serialize.side_files import SideFile

log = logging.getLogger("mrjob")

#: These exit with status 1 if no line matches, which in one part of the input is no failure.
_SEARCHERS = frozenset({"grep", "egrep", "fgrep", "rg"})


@lazy_dataclass(frozen=True)
class Program:
    """A mapper, a combiner, a reducer or a filter. It starts anew for each key of its chunks."""

    command: str
    #: The words of the command, or None for a filter, which a shell runs.
    words: list[str] | None
    environment: Environment
    step_num: int
    role: str
    jobconf: Mapping[str, str]
    #: The user has asked for files of more bytes than this to be cut, whatever the mapper does.
    cut_bytes: int | None = None

    def __essence__(self) -> object:
        """Return what a checkpoint compares. Another program's file counts only if it is named."""
        uploads, text = self.environment.uploads, os.fsencode(self.command)
        can_search = b"*" not in text and all(each.kind == "file" for each in uploads)
        unused = [each for each in uploads if can_search and each.name in self.environment.named]
        found = [each for each in uploads if can_search and each not in unused]
        while True:
            text += b"".join(Path(each.path).read_bytes() for each in found)
            if not (
                found := [each for each in unused if os.fsencode(Path(each.name).stem) in text]
            ):
                break
            unused = [each for each in unused if each not in found]
        used = tuple(each for each in uploads if each not in unused)
        others = list(map(SideFile, dict.fromkeys(commands.files_used_in_place(self.command))))
        return vars(self) | {"environment": self.environment._replace(uploads=used)}, others

    def __call__(self, batches: Iterable[list[Pair]], memory: TaskMemory) -> Iterator[list[Pair]]:
        folder = tempfile.mkdtemp(prefix="program-", dir=memory.spill_folder)
        for upload in self.environment.uploads:
            upload.copy_into(folder)
            if upload.kind == "file":
                commands.make_runnable(os.path.join(folder, upload.name))
        # A mapper in Python may have put the name of its own file there, in capitals on Windows.
        variables = {key: os.environ[key] for key in os.environ if "map_input_" not in key.lower()}
        # Many containers set this for their logs. It would make a script several times slower.
        variables.pop("PYTHONUNBUFFERED", None)
        variables |= self.environment.variables(folder, self.step_num, self.role, self.jobconf)
        # A script's sets must have the same order in each piece of a file.
        variables.setdefault("PYTHONHASHSEED", "0")
        # A failure further on leaves this generator waiting, and the task must end its program.
        running = current().cleanup.enter_context(ExitStack())
        for key, chunks in _runs(chain.from_iterable(batches)):
            name = key[0] if isinstance(key, tuple) else key
            is_watched = self._watches_cuts(name)
            seen = name.whole_file() if is_watched and isinstance(name, PieceName) else name
            own = variables | (input_variables(seen) if name else {}) | {**self.environment.cmdenv}
            # Only a method after a filter needs more than plain text, which is quick to weigh.
            passed_on = str(name) if name and self.words else name
            if is_watched:
                chunks = self._as_of_whole_file(chunks, name, folder, own.get("PATH"))
            with running:
                running.callback((process := self._start(folder, own, memory.share // 8)).stop)
                for lines in self._checked(process, chunks, name, folder, is_watched):
                    yield [(passed_on, lines)]
                self._report(process, name, folder)

    def _watches_cuts(self, name: Any) -> bool:
        """Tell whether these lines are a part of some input, of which the user may expect all."""
        if self.step_num or self.role != "mapper":
            return False
        if not isinstance(name, PieceName):
            return self.cut_bytes != 0 and current().metrics.origin > 0
        file, start, end = name.reader.piece
        is_asked_for = self.cut_bytes is not None and (file.size or 0) > self.cut_bytes
        return bool(start or end) and not is_asked_for

    def _as_of_whole_file(
        self, chunks: Iterator[bytes], name: Any, folder: str, search_path: str | None
    ) -> Iterator[bytes]:
        """Return the input of a mapper that gets only a part, or raise ``NeedsWholeFiles``."""
        reading, words = None, self.words or ["sh", "-c", self.command]
        # A mapper that may fail unnoticed stops at a line, and that is a kind of memory.
        if not self._is_lenient():
            with suppress(OSError):
                reading = cuts.reading_of(commands.arguments(words, folder, search_path), folder)
        return cuts.with_header(chunks, name, reading, self.command)

    def _start(self, folder: str, variables: dict[str, str], room: int) -> Process:
        try:
            if self.words is None:
                return Process(self.command, room, shell=True, cwd=folder, env=variables)
            arguments = commands.arguments(self.words, folder, variables.get("PATH"))
            return Process(arguments, room, cwd=folder, env=variables)
        except (OSError, ValueError) as error:
            why = str(error).replace(folder + os.sep, "")
            if getattr(error, "errno", None) == errno.ENOEXEC:
                why = "it is not built for this machine, and has no first line like #!/bin/sh"
            raise self._failure(f"it cannot start: {why}", None) from None

    def _whole_lines(self, blocks: Iterable[bytes], name: Any, is_cut: bool) -> Iterator[bytes]:
        """Cut a program's output into chunks. As on Hadoop, a CRLF is a line end."""
        held: list[bytes] = []
        for block in blocks:
            lines, end, rest = block.rpartition(b"\n")
            if end:
                chunk, held = b"".join([*held, lines, end]), []
                yield chunk.replace(b"\r\n", b"\n") if b"\r" in chunk else chunk
            held.append(rest)
            if sum(map(len, held)) > MAX_RECORD:
                raise self._failure(f"it wrote a line of over {MAX_RECORD:,} bytes", name)
        if any(held):
            if is_cut:
                raise cuts.uncut(self.command, "leaves its last line open")
            yield b"".join(held).removesuffix(b"\r") + b"\n"

    def _checked(
        self, process: Process, chunks: Iterator[bytes], name: Any, folder: str, is_cut: bool
    ) -> Iterator[bytes]:
        """Yield the program's output for ``chunks``, and then raise its failure, if it had one."""
        yield from self._whole_lines(process.exchange(chunks), name, is_cut)
        if not self._has_succeeded(process):
            messages = process.messages
            said = (
                f"; its stderr ends:{messages.end(folder)}"
                if messages.count
                else ", and no message"
            )
            if "No such file" in said or "No module named" in said:
                said += "\neach task has a working folder of its own; send files there with --files"
            raise self._failure(f"it {_ending(process.status)}{said}", name)

    def _report(self, process: Process, name: Any, folder: str) -> None:
        """Count what the program has counted, and show its stderr."""
        messages = process.messages
        for counter, amount in messages.counters.items():
            count((self.step_num, *counter), amount)
        if messages.status is not None:
            log.debug("status: %s", messages.status)
        if messages.count:
            where = f", on {name}," if name else ""
            log.info("the %s %r%s wrote:%s", self.role, self.command, where, messages.end(folder))

    def _has_succeeded(self, process: Process) -> bool:
        if process.status < 0:
            return False
        # A filter is usually `grep`, at the end of a pipeline that only the shell can read.
        searches = not self.words or Path(cuts.pipeline_of(self.words)[-1][0]).stem in _SEARCHERS
        if searches and process.status == 1 and not process.messages.count:
            return True
        return self._is_lenient() or not process.status

    def _is_lenient(self) -> bool:
        return self.jobconf.get("stream.non.zero.exit.is.failure", "").lower() == "false"

    def _failure(self, problem: str, name: Any) -> JobError:
        if current().skip_errors:
            problem += "\nskip_errors cannot help, as a program does not say which line was bad"
        if (start := getattr(name, "start", 0)) and self.cut_bytes is not None:
            problem += "\nthe file was cut; if the mapper needs all of it, use --whole-files"
        return JobError(
            problem,
            step=self.step_num + 1,
            role=self.role if self.words else f"{self.role}_pre_filter",
            function=self.command,
            place=name and f"{name}" + (f", from byte {start:,}" if start else ""),
        )


def _runs(chunks: Iterable[Pair]) -> Iterator[tuple[Any, Iterator[bytes]]]:
    """Yield each key with its lines. With no chunks, the program still runs once."""
    has_run = False
    # A file that is named twice has two readers.
    for (key, _), alike in groupby(chunks, lambda pair: (pair[0], getattr(pair[0], "reader", 0))):
        yield key, map(itemgetter(1), alike)
        has_run = True
    if not has_run:
        yield None, iter(())


def _ending(status: int) -> str:
    if status >= 0:
        return f"exited with status {status}"
    with suppress(ValueError):
        return f"was killed by {signal.Signals(-status).name}"
    return f"was killed by signal {-status}"
