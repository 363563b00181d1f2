"""The functions of ``mrjob.util`` that jobs and their tests call."""

from __future__ import annotations

import ast
import logging
import os
import shlex
import shutil
import sys
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import chdir, contextmanager, suppress
from datetime import timedelta
from pathlib import Path
from typing import IO, Any, TypeVar

T = TypeVar("T", bound=Hashable)

NullHandler = logging.NullHandler
shlex_split = shlex.split


def cmd_line(args: Iterable[object]) -> str:
    """Return the shell command with these arguments."""
    return shlex.join(map(str, args))


def expand_path(path: str | None) -> str | None:
    """Expand ``~`` and environment variables."""
    return path and os.path.expanduser(os.path.expandvars(path))


def file_ext(filename: str) -> str:
    """Return all the suffixes of a name, such as ``.tar.gz``."""
    _, dot, suffixes = filename.lstrip(".").partition(".")
    return dot + suffixes


def log_to_null(name: str | None = None) -> None:
    """Give a logger a handler that writes nothing."""
    logging.getLogger(name).addHandler(logging.NullHandler())


def log_to_stream(
    name: str | None = None,
    stream: IO[str] | None = None,
    format: str | None = None,
    level: int | None = None,
    debug: bool = False,
) -> None:
    """Send a logger's messages, by default from ``INFO`` up, to ``stream`` or to stderr."""
    handler = logging.StreamHandler(stream)
    handler.setFormatter(logging.Formatter(format))
    logger = logging.getLogger(name)
    logger.addHandler(handler)
    logger.setLevel((logging.DEBUG if debug else logging.INFO) if level is None else level)


def random_identifier() -> str:
    """Return 16 random hexadecimal digits."""
    return os.urandom(8).hex()


class _Constructors(ast.NodeTransformer):
    """Replaces the calls that the ``repr`` of a built-in value can hold by their results."""

    def visit_Call(self, node: ast.Call) -> ast.AST:
        kinds: dict[str, Any] = {"set": set, "frozenset": frozenset, "range": range}
        if not isinstance(node.func, ast.Name) or node.func.id not in kinds:
            return node
        arguments = [ast.literal_eval(self.visit(argument)) for argument in node.args]
        return ast.Constant(kinds[node.func.id](*arguments))


def safeeval(expr: str | bytes) -> Any:
    """Return the value of a Python literal, which may hold sets and ranges. No code is run."""
    return ast.literal_eval(_Constructors().visit(ast.parse(expr.strip(), mode="eval")))


@contextmanager
def save_current_environment() -> Iterator[None]:
    """Undo the block's changes to ``os.environ``."""
    before = dict(os.environ)
    try:
        yield
    finally:
        for name in os.environ.keys() - before.keys():
            del os.environ[name]
        os.environ.update(before.items() - os.environ.items())


def save_cwd() -> chdir[str]:
    """Return to the present folder after the block."""
    return chdir(os.curdir)


@contextmanager
def save_sys_path() -> Iterator[None]:
    """Undo the block's changes to ``sys.path``."""
    before = sys.path.copy()
    try:
        yield
    finally:
        sys.path[:] = before


@contextmanager
def save_sys_std() -> Iterator[None]:
    """Put back the standard streams that the block replaces, and flush on both sides of it."""

    def flush() -> None:
        for stream in sys.stdout, sys.stderr:
            with suppress(Exception):  # The block may have closed it, or put anything there.
                stream.flush()

    before = sys.stdin, sys.stdout, sys.stderr
    flush()
    try:
        yield
    finally:
        flush()
        sys.stdin, sys.stdout, sys.stderr = before


def strip_microseconds(delta: timedelta) -> timedelta:
    """Return ``delta`` in whole seconds."""
    return delta - timedelta(microseconds=delta.microseconds)


def to_lines(chunks: Iterable[bytes]) -> Iterator[bytes]:
    """Cut chunks into lines, with their line feeds. An empty chunk marks the end of a file."""
    rest = b""
    for chunk in chunks:
        *lines, rest = (rest + chunk).split(b"\n")
        yield from [line + b"\n" for line in lines]
        if rest and not chunk:
            yield rest
            rest = b""
    if rest:
        yield rest


def unique(items: Iterable[T]) -> Iterator[T]:
    """Yield each item once, in order."""
    seen: set[T] = set()
    for item in items:
        if item not in seen:
            seen.add(item)
            yield item


def unarchive(archive_path: str, dest: str | Path) -> None:
    """Unpack a tar or zip file into the folder ``dest``. No member can land outside it."""
    import tarfile
    import zipfile

    # A tar file whose last member is a zip file would pass for a zip file.
    if tarfile.is_tarfile(archive_path):
        if not hasattr(tarfile, "data_filter"):
            raise OSError(f"unpacking {archive_path} safely needs Python 3.11.4 or later")
        with tarfile.open(archive_path) as tar:
            tar.extractall(dest, filter="data")
    elif zipfile.is_zipfile(archive_path):
        with zipfile.ZipFile(archive_path) as archive:
            archive.extractall(dest)
    else:
        raise OSError(f"{archive_path} is neither a tar nor a zip file")


def which(cmd: str, path: str | None = None) -> str | None:
    """Return where the program ``cmd`` is on ``path``, by default ``$PATH``."""
    return shutil.which(cmd, path=path)


def zip_dir(
    dir: str, out_path: str, filter: Callable[[str], object] | None = None, prefix: str = ""
) -> None:
    """Zip the files in a folder, under ``prefix``. ``filter`` chooses them by relative path."""
    import zipfile

    if not os.path.isdir(dir):
        raise NotADirectoryError(f"{dir} is not a folder")
    walk = os.walk(dir, followlinks=True)
    paths = [os.path.join(folder, name) for folder, _, names in walk for name in names]
    with zipfile.ZipFile(out_path, "w", zipfile.ZIP_DEFLATED) as archive:
        for path in paths:
            relative = os.path.relpath(path, dir)
            if filter is None or filter(relative):
                archive.write(path, os.path.join(prefix, relative))
