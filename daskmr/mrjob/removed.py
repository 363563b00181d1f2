"""Names that mrjob dropped in 0.6 and 0.7, each with an error that gives its replacement."""

from __future__ import annotations

from typing import Any, NoReturn

from daskmr.errors import PlanError


class RemovedName(PlanError, AttributeError):
    """A job uses a name that mrjob no longer has."""


class Removed:
    """A class attribute that explains itself when it is read. An instance may still set it."""

    def __init__(self, replacement: str) -> None:
        self.replacement = replacement

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else self.refuse()

    def refuse(self) -> NoReturn:
        """Raise the error."""
        raise RemovedName(f"mrjob no longer has {self.name}; use {self.replacement}")


class RemovedFromJob:
    """Those of ``MRJob``."""

    add_file_option = Removed("add_file_arg")
    add_passthrough_option = Removed("add_passthru_arg")
    args = Removed("options.args")
    configure_options = Removed("configure_args")
    is_mapper_or_reducer = Removed("is_task")
    jar = Removed("JarStep")
    load_options = Removed("load_args")
    mr = Removed("MRStep")
    option_parser = Removed("arg_parser")
    parse_counters = Removed("the runner's counters()")
    parse_output_line = Removed("parse_output(runner.cat_output())")
    pass_through_option = Removed("pass_arg_through")

    def _refuse_dead_methods(self, base: type) -> None:
        """Refuse a method that would never be called. A job that has the new one too is fine."""
        for name in ("configure_options", "load_options"):
            old = vars(RemovedFromJob)[name]
            has_new = getattr(type(self), old.replacement) is not getattr(base, old.replacement)
            if getattr(type(self), name) is not old and not has_new:
                old.refuse()
