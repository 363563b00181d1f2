"""Names that mrjob dropped in 0.6 and 0.7, each with an error that gives its replacement."""

from __future__ import annotations

from functools import cached_property
from typing import Any, NoReturn

from daskmr.errors import PlanError


class RemovedName(PlanError, AttributeError):
    """A job uses a name that mrjob no longer has."""


def removed(replacement: str) -> Any:
    """Return a class attribute that raises when it is read. An instance may still set it."""

    def refuse(_: object) -> NoReturn:
        raise RemovedName(f"mrjob no longer has {attribute.attrname}; use {replacement}")

    attribute = cached_property(refuse)
    return attribute


class RemovedFromJob:
    """The attributes that ``MRJob`` used to have."""

    add_file_option = removed("add_file_arg")
    add_passthrough_option = removed("add_passthru_arg")
    args = removed("options.args")
    configure_options = removed("configure_args")
    is_mapper_or_reducer = removed("is_task")
    jar = removed("JarStep")
    load_options = removed("load_args")
    mr = removed("MRStep")
    option_parser = removed("arg_parser")
    parse_counters = removed("the runner's counters()")
    parse_output_line = removed("parse_output(runner.cat_output())")
    pass_through_option = removed("pass_arg_through")
