"""What the driver tells its workers about the script, once for each run.

That includes *patches*: library functions that the script has replaced, as in
``json.loads = partial(json.loads, ...)``. A worker imports its libraries afresh, so a callback
would call the original there. Arguments that were bound to the original are bound there too. Any
other replacement keeps the job in one process.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Set
from functools import partial
from types import CodeType, FunctionType, ModuleType
from typing import TYPE_CHECKING, Any, NamedTuple

from daskmr.core.context import NeedsOneProcess
from daskmr.errors import PlanError, shorten
from daskmr.serialize.code import pickle_definitions
from daskmr.serialize.culprits import find_unpicklable
from daskmr.serialize.inspection import (
    Needs,
    codes_in,
    is_importable,
    is_users,
    modules_named,
    users_modules,
)
from daskmr.serialize.settings import ONE_THREAD, assignments, messages, table, text_encoding
from daskmr.serialize.settings.environment import Environment
from daskmr.serialize.settings.messages import Send
from daskmr.serialize.settings.modules import Module

if TYPE_CHECKING:
    from daskmr.serialize.settings.hashing import Key

THIS_PROCESS = os.urandom(12).hex()
#: A process that has not imported this module has no such values.
PER_WORKER = "daskmr.serialize.per_worker"
#: In a pickle of up to this size, to search for each package is quicker than to look into them all.
_QUICK_TO_SEARCH = 30_000


class Script(NamedTuple):
    """The script as it was when a run began."""

    driver: str
    run: str
    #: Pickled: the values of its settings, and the names of the modules that it has imported.
    packed: bytes
    #: The level of Python's ``-O`` option.
    optimize: int
    encodings: text_encoding.Encodings
    #: None if the workers are this machine's own, which get its whole environment.
    environment: Environment | None
    #: Called in a task. Returns what sends its log records and warnings to the driver.
    connect: Callable[[], Send] | None
    #: These travel only if the user's code names them.
    argv: list[str] | None = None
    hash_key: Key | None = None
    #: For each module and function, the pickled arguments that the script has bound to it.
    patches: Mapping[tuple[str, str], bytes] = {}
    #: The pickled value of each option of a library that the script has assigned.
    options: Mapping[assignments.Option, bytes] = {}
    #: The tokens of the ``per_worker`` values that the script may still use.
    per_worker: frozenset[str] = frozenset()

    @classmethod
    def here(cls, *, local: bool, connect: Callable[[], Send] | None = None) -> Script:
        """Describe this process, for workers that are ``local`` or that may be anywhere."""
        values = table.read(name for name, row in table.TABLE.items() if local or not row.local)
        values["loggers"] = dict(messages.loggers_for_workers(values["loggers"]))
        values["warnings"] = messages.filters_for_workers(values["warnings"])
        if local:
            values["environment"] = ONE_THREAD | values["environment"]
        imported = {name for name in list(sys.modules) if "." not in name}.union(users_modules())
        try:
            packed = pickle_definitions((values, imported), data=True)
        except Exception as error:
            path, culprit = find_unpicklable(values)
            raise PlanError(
                f"the script's settings cannot be sent to the workers, because {path} is "
                f"{shorten(culprit)}, which cannot be pickled. Undo that setting, or use workers=1"
            ) from error
        environment = None if local else Environment.here()
        run, encodings = os.urandom(12).hex(), text_encoding.here()
        script = cls(THIS_PROCESS, run, packed, sys.flags.optimize, encodings, environment, connect)
        values_module = sys.modules.get(PER_WORKER)
        return script._replace(per_worker=values_module.tokens()) if values_module else script

    @property
    def local(self) -> bool:
        return self.environment is None

    def including(self, code: bytes, needs: Needs, modules: Iterable[Module] = ()) -> Script:
        """Add what is used by a pickled stage, and by the ``modules`` that travel with it."""
        bytecode = [*(code for code, _ in needs.functions), *(each.code() for each in modules)]
        words = {word for each in codes_in(*bytecode) for word in _words(each)}
        script = self._replace(patches={**self.patches, **_patches(code, words)})
        assigned = assignments.assigned(lambda name: name in words or name.encode() in code)
        options = {option: pickle_definitions(value) for option, value in assigned.items()}
        script = script._replace(options={**self.options, **options})
        if self.environment is not None:
            script = script._replace(environment=self.environment.including(code, words))
            script = script._replace(argv=list(sys.argv)) if "argv" in words else script
        # A local worker imports the user's modules from its disk, so their words are not known.
        imports_more = "import_module" in words or any(map(is_importable, needs.imported()))
        if "hash" in words or (self.local and imports_more):
            from daskmr.serialize.settings.hashing import Key

            script = script._replace(hash_key=Key.here())
        return script


def _words(code: CodeType) -> Iterator[str]:
    """Yield the names and the strings in ``code``."""
    # Only dicts and sets call such a method, unless other code names `hash` too.
    yield from code.co_names if code.co_name != "__hash__" else ()
    constants = list(code.co_consts)
    for constant in constants:
        if isinstance(constant, str):
            yield constant
        elif isinstance(constant, tuple | frozenset):
            constants += constant


def _is_the_users(module: Any) -> bool:
    return module == "__main__" or is_users(sys.modules.get(module))


def _comes_from_the_script(value: Any) -> bool:
    if type(value) is partial:
        return _comes_from_the_script(value.func)
    if type(value) is FunctionType:
        return _is_the_users(value.__globals__.get("__name__"))
    home = (value if issubclass(type(value), type) else type(value)).__module__
    return callable(value) and (home == "unittest.mock" or _is_the_users(home))


def _library_members(code: bytes, words: Set[str]) -> Iterator[tuple[str, str, Any]]:
    """Yield the members of libraries that the user's code may use, with their modules and names."""

    def may_be_in_code(package: str) -> bool:
        return package != "daskmr" and (len(code) > _QUICK_TO_SEARCH or package.encode() in code)

    for library in modules_named([*words, "builtins"], may_be_in_code):
        module = sys.modules.get(library)
        names = vars(module).keys() & words if type(module) is ModuleType else ()
        if names and not library.startswith(("daskmr", "__", "unittest.mock")):
            last = library.rpartition(".")[2]
            is_named = last in words or library == "builtins" or library.encode() in code
            if is_named and not _is_the_users(library):
                yield from ((library, name, vars(module)[name]) for name in names)


def _patches(code: bytes, words: Set[str]) -> dict[tuple[str, str], bytes]:
    """Return the patches that a pickled stage, which has these ``words``, needs."""
    patches = {}
    for library, name, value in _library_members(code, words):
        refusal = NeedsOneProcess(f"the script has replaced {library}.{name}")
        if _comes_from_the_script(value):
            raise refusal
        if type(value) is partial and getattr(value.func, "__name__", None) == name:
            try:
                patches[library, name] = pickle_definitions((value.args, value.keywords))
            except Exception as error:
                raise refusal from error
    return patches
