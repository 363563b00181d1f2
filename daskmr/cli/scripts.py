"""Finding the job in a Python file."""

from __future__ import annotations

import ast
import importlib.util
import os
import re
import runpy
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.machinery import SourceFileLoader
from typing import Any, NamedTuple

from daskmr.debug.exits import print_call_site, users_mistakes
from daskmr.errors import DaskmrError, PlanError
from daskmr.mrjob import alias

_NAMED = re.compile(r"(.+):([^\W\d]\w*)")
_MRJOB = re.compile(r"(daskmr\.)?mrjob(\.|$)")
#: The classes whose instances are jobs, by their modules.
_KINDS = {"daskmr.job": "Job", "daskmr.decorators": "MapReduceTask", "daskmr.pipeline": "Pipeline"}


class Script(NamedTuple):
    """What ``job.py`` or ``job.py:name`` says."""

    path: str
    name: str | None

    @classmethod
    def of(cls, argument: str) -> Script:
        match = _NAMED.fullmatch(argument)
        return cls(match[1], match[2]) if match else cls(argument, None)

    def starts_an_mrjob(self) -> bool:
        """Tell whether the file is written for mrjob, and runs its job when Python runs it."""
        tree = self._parsed()
        imported = [
            (node.module or "") if isinstance(node, ast.ImportFrom) else node.names[0].name
            for node in ast.walk(tree)
            if isinstance(node, ast.Import | ast.ImportFrom)
        ]
        return any(map(_MRJOB.match, imported)) and any(map(_starts_something, tree.body))

    def _parsed(self) -> ast.Module:
        with self._running(), open(self.path, "rb") as file:
            try:
                return ast.parse(file.read(), self.path)
            except (SyntaxError, ValueError):
                if self.path.endswith(".py"):
                    raise
            raise PlanError(f"{self.path} is not Python; the job's file comes before its inputs")

    def run_as_main(self) -> None:
        """Run the file as ``python`` would."""
        with self._running():
            runpy.run_path(self.path, run_name="__main__")

    def load(self) -> Any:
        """Import the file, and return its job: one of ``_KINDS``, or an ``MRJob`` class."""
        stem = os.path.splitext(os.path.basename(self.path))[0]
        is_free = stem.isidentifier() and stem not in (*sys.modules, *sys.stdlib_module_names)
        name, path = stem if is_free else "__job__", os.path.abspath(self.path)
        spec = importlib.util.spec_from_loader(name, SourceFileLoader(name, path))
        assert spec is not None
        module = sys.modules[name] = importlib.util.module_from_spec(spec)
        tree = self._parsed()
        with self._running():
            # Compiled here, since the loader would leave a __pycache__ beside the user's script.
            exec(compile(tree, path, "exec", dont_inherit=True), vars(module))
        if not self.path.endswith(".py"):
            # No worker could import it, and code that has no module is sent by value.
            del sys.modules[name]
        return self._choose(vars(module))

    @contextmanager
    def _running(self) -> Iterator[None]:
        if not os.path.isfile(self.path):
            raise PlanError(f"there is no Python file {self.path!r} to take a job from")
        folder = os.path.dirname(os.path.abspath(self.path))
        if folder not in sys.path[:1]:
            sys.path.insert(0, folder)
        alias.install()
        try:
            with users_mistakes():
                yield
        except DaskmrError as error:
            print_call_site(error)
            raise

    def _choose(self, variables: dict[str, Any]) -> Any:
        jobs = {name: value for name, value in variables.items() if _is_job(value)}
        if self.name is not None:
            if self.name not in jobs:
                found = f"its jobs are {', '.join(jobs)}" if jobs else "it has none"
                raise PlanError(f"{self.path} has no job named {self.name!r}; {found}")
            return jobs[self.name]
        if "job" in jobs:
            return jobs["job"]
        classes = [value for value in jobs.values() if isinstance(value, type)]
        bases = [base for cls in classes for base in cls.__mro__[1:]]
        names = {id(value): name for name, value in jobs.items() if value not in bases}
        if len(names) == 1:
            return jobs[names.popitem()[1]]
        if names:
            choices = ", ".join(f"{self.path}:{name}" for name in names.values())
            raise PlanError(f"{self.path} has several jobs; choose one of {choices}")
        raise PlanError(
            f"{self.path} has no job; define one at its top level, as in job = Job().map(...)"
        )


def _starts_something(statement: ast.stmt) -> bool:
    match statement:
        case ast.If(test=test):
            return "__main__" in ast.unparse(test)
        case ast.Expr(value=ast.Call(func=ast.Attribute(attr="run"))):
            return True
    return False


def _is_job(value: object) -> bool:
    # A kind whose module the script has not loaded cannot be there, and need not be loaded.
    kinds = [
        getattr(sys.modules[home], name) for home, name in _KINDS.items() if home in sys.modules
    ]
    if isinstance(value, type) and (mrjob := sys.modules.get("daskmr.mrjob.job")):
        return issubclass(value, mrjob.MRJob) and value is not mrjob.MRJob
    return isinstance(value, tuple(kinds))
