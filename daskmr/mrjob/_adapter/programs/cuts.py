"""Telling whether a file can be cut between mappers, without changing what they write.

Hadoop gives a mapper 128 MB at a time, so people write mappers that count on having all of a file:
they number its lines, stop at a limit, or remember a heading. daskmr cuts far smaller files, and no
trial run could rule those out. So it cuts only for a mapper whose text shows that it treats each
line by itself: a standard filter, or a Python script that ``scripts`` can read.
"""

from __future__ import annotations

import getopt
import os
import re
import shlex
from codecs import BOM_UTF8
from collections.abc import Callable, Iterator
from contextlib import suppress
from io import BytesIO
from itertools import chain, islice
from pathlib import Path

from daskmr.core.context import NeedsWholeFiles
from daskmr.io.files.input_file import Piece
from daskmr.io.files.lines import LineReader, unix_lines
from daskmr.mrjob._adapter.programs.lines import PieceName
from daskmr.mrjob._adapter.programs.scripts import Reading, reading_of_script

_HEAD_BYTES = 2**14
#: A pipeline in which a shell would expand nothing and redirect nothing.
_PIPELINE = r"""(?:[\w \t./,:=+@%|-]|'[^']*'|"[^"$`]*")*"""
#: Characters for ``tr``, none of which can be a line end.
_CHARACTERS = r"(?:\[:(?:upper|lower|alpha|digit|punct):\]|\\[tr](?!-)|[ -Z^-~])*"
#: Commands of ``sed`` that substitute, or that drop or print the lines that match.
_SUBSTITUTION = r"s([/|#,:@])(?:(?:(?!\1)[^\\]|\\.)*\1){2}[gip]*"
_EDITS = rf"(?:\s*(?:{_SUBSTITUTION}|/(?:[^/\\]|\\.)+/!?[dp])\s*(?:;|\Z))*"
_AWK_WORDS = "print|printf|sprintf|if|else|next|NF|tolower|toupper|length|substr|index|int|g?sub"
_AWK_TEXT = r'"(?:[^"\\\n]|\\.)*"|(?:^|(?<=[~(!&|{};,]))\s*/(?:[^/\\\n]|\\.)*/'
_AWK_SEPARATORS = r"^\s*BEGIN\s*\{(?:\s*O?FS *= *0\s*;?)*\s*\}"
#: A loop that counts, with its variable, its condition and its body.
_AWK_LOOP = (
    r"for *\( *([a-z]) *= *\d+ *;([^;]*); *\1\+\+ *\)"
    r"(\s*[^;{}\n]*(?:\{(?:[^{}]|\{[^{}]*\})*\})?)"
)


def _is_plain_awk(program: str) -> bool:
    """Tell whether an awk program sets no variable, and has no range of lines, pipe or file."""
    text = re.sub(_AWK_SEPARATORS, "", re.sub(_AWK_TEXT, " 0 ", program))
    text = re.sub(_AWK_LOOP, lambda m: re.sub(rf"\b{m[1]}\b", "0", f"({m[2]}){m[3]}"), text)
    if re.search(r"[^\W\d]|[=|]|\+\+|--", re.sub(rf"\b(?:{_AWK_WORDS})\b|[=!<>]=|\|\|", " ", text)):
        return False
    # Within brackets, a comma makes no range and a ">" names no file.
    while (shorter := re.sub(r"\([^()]*\)", " ", text)) != text:
        text = shorter
    return not re.search(r"(?:^|\})[^{]*,|print[^;}]*>", text)


def _are_edits(operands: list[str]) -> bool:
    return len(operands) == 1 and bool(re.fullmatch(_EDITS, operands[0]))


#: The options with which each filter remembers nothing, as for ``getopt``, and a test of its
#: operands. Any further operand would be a file to read.
_FILTERS: dict[str, tuple[str, Callable[[list[str]], bool]]] = {
    "cat": ("u", lambda operands: not operands),
    "cut": ("b:c:d:f:s", lambda operands: not operands),
    "grep": ("EFGPaiovwxe:f:", lambda operands: len(operands) <= 1),
    "tr": ("d", lambda operands: bool(re.fullmatch(_CHARACTERS, operands[0]))),
    "sed": ("Enre:", _are_edits),
    "awk": ("F:v:", lambda operands: len(operands) == 1 and _is_plain_awk(operands[0])),
}


def pipeline_of(arguments: list[str]) -> list[list[str]]:
    """Return the words of each command of a shell's plain pipeline, or else just ``arguments``."""
    match arguments:
        case [shell, "-c", text, *_] if Path(shell).name in ("sh", "bash") and "||" not in text:
            parts = re.findall(r"""(?:[^|'"]|'[^']*'|"[^"]*")+""", text)
            with suppress(ValueError):
                commands = list(map(shlex.split, parts))
                if re.fullmatch(_PIPELINE, text) and commands and all(commands):
                    return commands
    return [arguments]


def reading_of(arguments: list[str], folder: str) -> Reading | None:
    """Return how a program reads its lines, or None unless it surely treats each by itself."""
    *earlier, last = pipeline_of(arguments)
    # A line that is left open shows at the end of the output, unless a later command ends it.
    for words in earlier:
        is_filter = Path(words[0]).name in _FILTERS and "printf" not in " ".join(words)
        if not (is_filter and _reading_of_one(words, folder)):
            return None
    reading = _reading_of_one(last, folder)
    return None if earlier and reading != Reading() else reading


def _reading_of_one(words: list[str], folder: str) -> Reading | None:
    program, *rest = words
    name = "" if program.startswith((folder, os.curdir)) else Path(program).name
    with suppress(getopt.GetoptError, OSError, ValueError, IndexError):
        if re.fullmatch(r"(?:python|pypy)[\d.]*(?:\.exe)?", name, re.IGNORECASE):
            options, operands = getopt.getopt(rest, "BEIOSsuW:X:c:")
            code = dict(options).get("-c") or Path(folder, operands.pop(0)).read_bytes()
            return reading_of_script(code, has_arguments=bool(operands))
        if name in _FILTERS:
            letters, are_harmless = _FILTERS[name]
            options, operands = getopt.gnu_getopt(rest, letters)
            # These options stand for the first operand.
            if given := [text for option, text in options if option in "-e-f" and name != "cut"]:
                operands.insert(0, ";".join(given))
            variables = [text for option, text in options if option == "-v" and name == "awk"]
            if are_harmless(operands) and all(re.match("O?FS=", each) for each in variables):
                return Reading()
    return None


def uncut(command: str, why: str) -> NeedsWholeFiles:
    """Return what makes the job start again with whole files."""
    return NeedsWholeFiles(f"the mapper {command!r} {why}")


def with_header(
    chunks: Iterator[bytes], name: object, reading: Reading | None, command: str
) -> Iterator[bytes]:
    """Return all that a mapper needs for ``chunks``, which are only a part of its input."""
    if reading is None:
        raise uncut(command, "may remember earlier lines; if it does not, --cut-files is faster")
    count, delimiter = reading
    if count:
        if not isinstance(name, PieceName):
            raise uncut(command, "reads a header")
        header = _first_lines(name.reader, count)
        # The first piece must hold all the header, even with a byte order mark and CRLFs.
        is_too_long = len(BOM_UTF8) + len(header) + count > (name.start or name.length)
        # A row of CSV is one line only if it is not blank and leaves no quotes open.
        rows = header.splitlines() if delimiter else []
        if is_too_long or any(not row or _is_open(row, delimiter) for row in rows):
            raise uncut(command, "reads a header")
        chunks = chain([header], chunks) if name.start else chunks
    return _whole_rows(chunks, delimiter, command) if delimiter else chunks


def _whole_rows(chunks: Iterator[bytes], delimiter: str, command: str) -> Iterator[bytes]:
    is_open = False
    for chunk in chunks:
        is_open = _is_open(chunk, delimiter, is_open)
        yield chunk
    if is_open:
        raise uncut(command, "reads CSV whose cells have line breaks")


def _is_open(lines: bytes, delimiter: str, was_open: bool = False) -> bool:
    from daskmr.io.formats.csv.dialect import Dialect

    return Dialect(delimiter).inside_after(lines, was_open)


def _first_lines(reader: LineReader, count: int) -> bytes:
    """Return so many lines from the start of the file that ``reader`` reads a piece of."""

    def lines() -> Iterator[bytes]:
        for chunk in LineReader(Piece(reader.piece.file), reader.form, _HEAD_BYTES):
            data = unix_lines(chunk.data) if reader.form.encoding else chunk.data
            yield from BytesIO(data.replace(b"\r\n", b"\n"))

    return b"".join(islice(lines(), count)).removeprefix(BOM_UTF8)
