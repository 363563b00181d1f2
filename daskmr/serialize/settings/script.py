"""What the driver tells its workers about the script, once for each run."""

from __future__ import annotations

import os
import sys
import types
from collections.abc import Callable, Iterable, Iterator
from itertools import starmap
from typing import TYPE_CHECKING, Any, NamedTuple

from daskmr.errors import PlanError, shorten
from daskmr.serialize import Needs, find_unpicklable, imported_names, is_users
from daskmr.serialize.code import pickle_definitions
from daskmr.serialize.modules import is_importable
from daskmr.serialize.settings import loggers, patches, table, warning_filters
from daskmr.serialize.settings.environment import Environment
from daskmr.serialize.settings.messages import Send
from daskmr.serialize.settings.modules import Module

if TYPE_CHECKING:
    from daskmr.serialize.settings.hashing import Key

THIS_PROCESS = os.urandom(12).hex()
# Each core has a worker already, so numerical libraries should not start more threads.
ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")


class Script(NamedTuple):
    """The script as it was when a run began."""

    driver: str
    run: str
    #: Pickled: the values of its settings, and the names of the modules that it has imported.
    packed: bytes
    #: The level of Python's ``-O`` option.
    optimize: int
    #: None if the workers are this machine's own, which get its whole environment.
    environment: Environment | None
    #: Called in a task. Returns what sends its log records and warnings to the driver.
    connect: Callable[[], Send] | None
    #: These travel only if the user's code names them.
    argv: list[str] | None = None
    hash_key: Key | None = None
    patched: patches.Patches | None = None

    @classmethod
    def here(cls, *, local: bool, connect: Callable[[], Send] | None = None) -> Script:
        """Describe this process, for workers that are ``local`` or that may be anywhere."""
        values = table.read(name for name, row in table.TABLE.items() if local or not row.local)
        values["loggers"] = loggers.loggers_for_workers(values["loggers"])
        values["warnings"] = warning_filters.filters_for_workers(values["warnings"])
        if local:
            values["environment"], environment = ONE_THREAD | values["environment"], None
        else:
            environment = Environment.here()
        modules = sys.modules.copy().items()
        imported = {name for name, module in modules if "." not in name or is_users(module)}
        packed = _packed(values, imported)
        return cls(
            THIS_PROCESS, os.urandom(12).hex(), packed, sys.flags.optimize, environment, connect
        )

    @property
    def local(self) -> bool:
        return self.environment is None

    def including(self, code: bytes, needs: Needs, modules: Iterable[Module] = ()) -> Script:
        """Add what is used by a pickled stage, and by the ``modules`` that travel with it."""
        bytecode = [*(code for code, _ in needs.functions), *(each.code() for each in modules)]
        words = {word for each in bytecode for word in _words(each)}
        script = self._replace(patched=(self.patched or {}) | patches.find(code, words))
        if self.environment is not None:
            script = script._replace(environment=self.environment.including(code, words))
            script = script._replace(argv=list(sys.argv)) if "argv" in words else script
        if "hash" in words or (self.local and _imports_unread_code(needs, words)):
            from daskmr.serialize.settings.hashing import Key

            script = script._replace(hash_key=Key.here())
        return script


def _packed(values: table.Values, imported: set[str]) -> bytes:
    try:
        return pickle_definitions((values, imported), data=True)
    except Exception as error:
        path, culprit = find_unpicklable(values)
        raise PlanError(
            f"the script's settings cannot be sent to the workers, because {path} is "
            f"{shorten(culprit)}, which cannot be pickled. Undo that setting, or use workers=1"
        ) from error


def _words(code: types.CodeType) -> Iterator[str]:
    """Yield the names and the strings in ``code``."""
    # Only dicts and sets call such a method, unless other code names `hash` too.
    yield from code.co_names if code.co_name != "__hash__" else ()
    waiting = list(code.co_consts)
    while waiting:
        constant = waiting.pop()
        if isinstance(constant, str):
            yield constant
        elif isinstance(constant, tuple | frozenset):
            waiting += constant
        elif isinstance(constant, types.CodeType):
            yield from _words(constant)


def _imports_unread_code(needs: Needs, words: set[str]) -> bool:
    """Tell whether a local worker may import any of the user's modules from its disk."""
    names = needs.modules.union(*starmap(imported_names, needs.functions))
    return "import_module" in words or any(map(is_importable, names))


def deliver(message: dict[str, Any]) -> None:
    """In the driver: give the script a log record or a warning that a worker has sent."""
    (loggers.handle_record if "record" in message else warning_filters.show_warning)(**message)
