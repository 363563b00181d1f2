"""The functions of ``mrjob.util`` that jobs and their tests call."""

from __future__ import annotations

import ast
import logging
import os
import shlex
from collections.abc import Hashable, Iterable, Iterator
from typing import IO, Any, TypeVar

T = TypeVar("T", bound=Hashable)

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
    return iter(dict.fromkeys(items))
