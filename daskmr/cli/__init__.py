"""The ``daskmr`` command."""

from __future__ import annotations

from collections.abc import Sequence

from daskmr.cli.commands import commands


def main(args: Sequence[str] | None = None) -> None:
    """Run the command line ``args``, by default the process's own. Only a failure exits."""
    try:
        commands.main(args, prog_name="daskmr")
    except SystemExit as end:
        if end.code:
            raise
