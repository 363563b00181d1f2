"""The steps that ``MRJob.steps`` returns."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any, ClassVar

from daskmr.errors import DaskmrError
from daskmr.mrjob.util import cmd_line

ROLES = ("mapper", "combiner", "reducer")
#: The keywords of ``MRStep`` that are also methods of ``MRJob``.
FUNCTIONS = (
    "mapper_raw",
    *(role + end for role in ROLES for end in ("", "_init", "_final", "_cmd", "_pre_filter")),
)
#: Those of them that are commands. The method of ``MRJob`` returns the command.
COMMANDS = tuple(name for name in FUNCTIONS if name.endswith(("_cmd", "_pre_filter")))

# Placeholders in the arguments of Jar and Spark steps.
INPUT = "<input>"
OUTPUT = "<output>"
GENERIC_ARGS = "<generic args>"


def same_pair(key: Any, value: Any) -> Iterator[tuple[Any, Any]]:
    """The mapper of a step that names none."""
    yield key, value


def same_pairs(key: Any, values: Iterable[Any]) -> Iterator[tuple[Any, Any]]:
    """The combiner or reducer of a step that names only its ``_init`` or ``_final``."""
    for value in values:
        yield key, value


class StepFailedException(DaskmrError):
    """A step failed under ``-r local``. ``step_num`` counts from 0."""

    def __init__(
        self,
        reason: str | None = None,
        step_num: int | None = None,
        num_steps: int | None = None,
        step_desc: str | None = None,
    ) -> None:
        super().__init__(reason, step_num, num_steps, step_desc)
        self.reason, self.step_num, self.num_steps, self.step_desc = self.args

    def __str__(self) -> str:
        step = "Step"
        if self.step_num is not None:
            step += f" {self.step_num + 1}" + (f" of {self.num_steps}" if self.num_steps else "")
        return f"{self.step_desc or step} failed" + (f": {self.reason}" if self.reason else "")


class MRStep:
    """A mapper, a combiner and a reducer, any of which may be absent.

    Each has an ``_init`` and a ``_final`` too. ``mapper_raw(path, uri)`` takes the place of the
    first step's ``mapper``, and ``jobconf`` holds Hadoop settings for this step alone.

    A ``_cmd``, which is a string or a list of words, is a program that takes the place of the
    task. A ``_pre_filter`` is a shell command through which the task's input passes first.
    """

    def __init__(self, **kwargs: Any) -> None:
        for name in sorted(kwargs.keys() - {*FUNCTIONS, "jobconf"}):
            raise TypeError(f"MRStep() got an unexpected keyword argument {name!r}")
        if kwargs.keys().isdisjoint(FUNCTIONS):
            raise ValueError("an MRStep needs a mapper, a combiner or a reducer")
        self._given = {name: value for name, value in kwargs.items() if value}
        conflicts = [("mapper", "mapper_raw"), ("mapper_pre_filter", "mapper_raw")]
        conflicts += [(name, f"{name.partition('_')[0]}_cmd") for name in FUNCTIONS]
        for one, other in conflicts:
            if one != other and {one, other} <= self._given.keys():
                raise ValueError(f"an MRStep takes {one} or {other}, not both")
        self.has_explicit_mapper = self._has("mapper")
        self.has_explicit_combiner = self._has("combiner")
        self.has_explicit_reducer = self._has("reducer")

    def _has(self, role: str) -> bool:
        return any(name.startswith(role) for name in self._given)

    def __getitem__(self, name: str) -> Any:
        if name in self._given:
            return self._given[name]
        if name not in (*FUNCTIONS, "jobconf"):
            raise KeyError(name)
        if name == "mapper":
            return same_pair
        return same_pairs if name in ROLES and self._has(name) else None

    def __eq__(self, other: object) -> bool:
        return isinstance(other, MRStep) and self._given == other._given

    def __repr__(self) -> str:
        given = ", ".join(f"{name}={value!r}" for name, value in self._given.items())
        return f"{type(self).__name__}({given})"

    def description(self, step_num: int = 0) -> dict[str, Any]:
        """Say which tasks the step has. The first step, and one that combines, always maps."""
        roles = {role for role in ROLES if self._has(role)}
        if step_num == 0 or "combiner" in roles:
            roles.add("mapper")
        described: dict[str, Any] = {"type": "streaming"}
        described |= {role: self._described(role) for role in ROLES if role in roles}
        if self["mapper_raw"]:
            described["input_manifest"] = True
        if self["jobconf"]:
            described["jobconf"] = self["jobconf"]
        return described

    def _described(self, role: str) -> dict[str, str]:
        if command := self[f"{role}_cmd"]:
            text = command if isinstance(command, str) else cmd_line(command)
            return {"type": "command", "command": text}
        pre_filter = self[f"{role}_pre_filter"]
        return {"type": "script"} | ({"pre_filter": pre_filter} if pre_filter else {})


class ForeignStep:
    """A step for Hadoop or Spark. A job can be imported with one, but daskmr does not run it."""

    needs: ClassVar[str] = "Spark"

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        vars(self).update(kwargs)


class JarStep(ForeignStep):
    """A step that runs a Java archive."""

    needs = "Hadoop"


class SparkStep(ForeignStep):
    """A step that runs a method on Spark."""


class SparkJarStep(ForeignStep):
    """A step that runs a Java archive on Spark."""


class SparkScriptStep(ForeignStep):
    """A step that runs a script on Spark."""
