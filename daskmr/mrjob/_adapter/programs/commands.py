"""From the text of a command to the files that it needs, and to the arguments that start it.

If a script's first line names an interpreter that is not at that path, the one on the ``PATH`` runs
it. If there is no ``python`` or ``python3``, daskmr's own does. An absolute path that is not among
the uploads must exist on the workers.
"""

from __future__ import annotations

import os
import re
import shlex
import shutil
import stat
import sys
from codecs import BOM_UTF8
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from daskmr.errors import PlanError

#: Hadoop's names for the tasks that pass their lines on. No process is started for them.
IDENTITY_MAPPER = "org.apache.hadoop.mapred.lib.IdentityMapper"
IDENTITY_REDUCER = "org.apache.hadoop.mapred.lib.IdentityReducer"

_BETWEEN_NAMES = re.compile(r"""[\s'"=|;&<>()]+""")
_PYTHON = re.compile(r"python3?")
_BY_SUFFIX = {".py": "python3", ".sh": "sh", ".pl": "perl", ".rb": "ruby", ".R": "Rscript"}
_FIRST_LINE_BYTES = 1024


def words_of(command: str) -> list[str]:
    """Split a command as a shell would, with nothing expanded."""
    # On Windows a backslash is part of a path.
    text = command.replace("\\", "\\\\") if os.sep == "\\" else command
    try:
        words = shlex.split(text)
    except ValueError as error:
        raise PlanError(f"cannot read the command {command!r}: {str(error).lower()}") from None
    if not words:
        raise PlanError("a command must name a program, but this one is empty")
    return words


def files_named_by(command: str) -> Iterator[str]:
    """Yield the relative paths in ``command`` that are files within the current folder."""
    for word in filter(None, [*words_of(command), *_BETWEEN_NAMES.split(command)]):
        if _is_within(word) and os.path.isfile(word):
            yield os.path.normpath(word)


def files_used_in_place(command: str) -> Iterator[str]:
    """Yield the files that ``command`` names but does not take along, such as its interpreter."""
    words = list(filter(None, [*words_of(command), *_BETWEEN_NAMES.split(command)]))
    for word in [*filter(None, map(shutil.which, words[:1])), *words]:
        if not _is_within(word) and os.path.isfile(word):
            yield word


def _is_within(path: str) -> bool:
    # A link to an interpreter, as in `.venv/bin/python`, would not work as a copy.
    is_linked_program = os.path.islink(path) and not _first_line(path).startswith(b"#!")
    is_linked_program = is_linked_program and os.access(path, os.X_OK) and not Path(path).suffix
    return not (os.path.isabs(path) or os.pardir in Path(path).parts or is_linked_program)


def as_tasks_see_it(command: str, copies: dict[str, str]) -> list[str]:
    """Return the words of ``command``, with a path that tasks can use for each file it names.

    ``copies`` has the name in the working folder of each file that is sent there, by its path.
    """

    def seen(word: str) -> str:
        if not os.path.dirname(word) or _is_within(word) or not os.path.isfile(word):
            return word
        path = os.path.abspath(word)
        return os.path.join(os.curdir, copies[path]) if path in copies else path

    return list(map(seen, words_of(command)))


def make_runnable(path: str) -> None:
    """Let a task run its copy of a file, even a script that was saved on Windows."""
    os.chmod(path, os.stat(path).st_mode | stat.S_IRWXU)
    first = _first_line(path)
    is_script = first.startswith(b"#!") or path.endswith(".sh")
    # A script may have an archive after its text, as a zipapp does.
    if is_script and b"\0" not in (text := Path(path).read_bytes()):
        text = text.removeprefix(BOM_UTF8)
        Path(path).write_bytes(text.replace(b"\r\n", b"\n") if first.endswith(b"\r\n") else text)


def arguments(words: list[str], folder: str, search_path: str | None) -> list[str]:
    """Return what starts a command in ``folder``, or raise ``FileNotFoundError``.

    A script's first line is read here and not by the system. So it works with no executable bit,
    on Windows, and on a machine that keeps the interpreter somewhere else.
    """
    name, *rest = words
    if not os.path.dirname(name) and (found := shutil.which(name, path=search_path)):
        return [found, *rest]
    path = os.path.join(folder, name)
    if not os.path.isfile(path):
        return [_interpreter(name, search_path), *rest]
    if not os.path.isabs(name):  # It may have come in a folder or an archive.
        make_runnable(path)
    if not (interpreter := _interpreter_named_by(path)):
        return [path, *rest]
    return [_interpreter(interpreter[0], search_path), *interpreter[1:], path, *rest]


def can_be_found(name: str, search_path: str | None) -> bool:
    """Tell whether a command that starts with ``name`` could start on this machine."""
    with suppress(FileNotFoundError):
        return os.path.isfile(name) or bool(_interpreter(name, search_path))
    return False


def _interpreter_named_by(script: str) -> list[str]:
    first = _first_line(script)
    if not first.startswith(b"#!"):
        return [name] if (name := _BY_SUFFIX.get(Path(script).suffix)) else []
    words = os.fsdecode(first[2:]).split()
    is_looked_up = words[1:] and Path(words[0]).name == "env" and re.fullmatch(r"[\w.]+", words[1])
    return words[1:] if is_looked_up else words


def _interpreter(name: str, search_path: str | None) -> str:
    base = os.path.basename(name)
    found = shutil.which(name, path=search_path)
    if not found and os.path.isabs(name):
        found = shutil.which(base, path=search_path)
    if not found and not _PYTHON.fullmatch(base if os.path.isabs(name) else name):
        raise FileNotFoundError(f"there is no program {name!r}")
    return found or sys.executable


def _first_line(path: str) -> bytes:
    with suppress(OSError), open(path, "rb") as file:
        return file.readline(_FIRST_LINE_BYTES).removeprefix(BOM_UTF8)
    return b""
