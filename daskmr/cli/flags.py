"""The flags that several subcommands have, in groups, and what their values stand for."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable
from typing import Any

import click

from daskmr.io.formats import FORMATS


def count(*names: str, help: str, least: int = 1) -> Callable[[Any], Any]:
    """Return the flag for a whole number."""
    return click.option(*names, type=click.IntRange(least), metavar="N", help=help)


def _together(*decorators: Callable[[Any], Any]) -> Callable[[Any], Any]:
    return lambda fn: functools.reduce(lambda inner, outer: outer(inner), decorators[::-1], fn)


def _as_key(ctx: click.Context, option: click.Parameter, names: tuple[str, ...]) -> object:
    return names[0] if len(names) == 1 else names or None


def _unescaped(ctx: click.Context, option: click.Parameter, text: str | None) -> str | None:
    return text and re.sub(r"\\([nrt0\\])", lambda match: _ESCAPES[match[1]], text)


_ESCAPES = {"n": "\n", "r": "\r", "t": "\t", "0": "\0", "\\": "\\"}
_READABLE = ", ".join(name for name, format in FORMATS.items() if format.reader)
reading = _together(
    click.argument("job", metavar="JOB.py[:NAME]"),
    click.argument("inputs", metavar="[INPUT]...", nargs=-1),
    click.option("--format", metavar="FORMAT", help=f"{_READABLE}. Default: by the suffix."),
    click.option("--encoding", metavar="NAME", help="That of the inputs. Default: UTF-8."),
    click.option("--errors", metavar="HOW", help="For bad bytes in text: replace, ignore..."),
    click.option(
        "--delimiter",
        metavar="TEXT",
        callback=_unescaped,
        help=r"What ends a record of text, such as '\n\n', or a cell of CSV.",
    ),
    click.option(
        "--key",
        metavar="FIELD",
        multiple=True,
        callback=_as_key,
        help="The key of each record, in place of its path. Repeat it for a tuple.",
    ),
)
_WRITABLE = ", ".join(name for name, format in FORMATS.items() if format.writer)
writing = _together(
    click.option("-o", "--output", metavar="OUT", help="A file or a folder. Default: stdout."),
    click.option("--output-format", metavar="FORMAT", help=f"{_WRITABLE}. Default: by the suffix."),
    click.option("--key-as", metavar="NAMES", help="The key's columns, such as region,day."),
    click.option("--value-as", metavar="NAMES", help="The value's columns."),
    click.option("--no-key", is_flag=True, default=None, help="Leave out the keys."),
    click.option("--no-value", is_flag=True, default=None, help="Leave out the values."),
    click.option("--partition-by", metavar="NAMES", help="Make name=value folders of these."),
    click.option("--exact", is_flag=True, default=None, help="Mark no CSV cell for spreadsheets."),
)
resources = _together(
    click.option("--scheduler", "client", metavar="ADDRESS", help="Run on this Dask cluster."),
    count("--workers", help="Local processes. Default: one for each core."),
    click.option("--memory", metavar="SIZE", help="The budget of each worker, such as 500MB."),
    click.option("--scratch", metavar="DIR", help="A folder or a URL for data between stages."),
    click.option(
        "--checkpoint", metavar="DIR", help="Save work there, and go on from what is saved."
    ),
)
planning = _together(
    count("--partitions", help="Tasks in each stage. Default: by the size of the data."),
    click.option(
        "--compile/--no-compile", default=None, help="Whether mappers may run as columnar code."
    ),
)
watching = _together(
    click.option("--progress/--no-progress", default=None, help="Default: bars in a terminal."),
    click.option("--dashboard", is_flag=True, default=None, help="Serve a live dashboard."),
    click.option("--report", metavar="FILE", help="Save a report of the run."),
)


def reader_options(options: dict[str, Any]) -> dict[str, Any]:
    """Take the flags that stand for a reader's arguments out of ``options``."""
    names = "format", "encoding", "errors", "delimiter", "key"
    return {name: options.pop(name, None) for name in names}


def output_shape(options: dict[str, Any]) -> dict[str, Any]:
    """Take the flags that stand for arguments of ``write_to`` out of ``options``."""
    plain = {"output_format": "format", "exact": "exact"}
    shape = {name: options.pop(flag) for flag, name in plain.items() if flag in options}
    for flag, name in ("key_as", "key"), ("value_as", "value"), ("partition_by", "partition_by"):
        if flag in options:
            names = tuple(each.strip() or None for each in options.pop(flag).split(","))
            shape[name] = names if len(names) > 1 else names[0] or ""
        if options.pop(f"no_{name}", False):
            if name in shape:
                raise click.UsageError(f"give either --{name}-as or --no-{name}")
            shape[name] = None
    return shape
