"""Library functions that the script has replaced, as in ``json.loads = partial(json.loads, ...)``.

A worker imports its libraries afresh, so a callback would call the original there. Arguments that
were bound to the original are bound there too. Any other replacement keeps the job in one process.
"""

from __future__ import annotations

import importlib
import sys
from collections.abc import Iterator, Set
from contextlib import ExitStack
from functools import partial
from types import FunctionType, ModuleType
from typing import Any

from daskmr.core.context import NeedsOneProcess
from daskmr.serialize import is_users
from daskmr.serialize.code import load_definitions, pickle_definitions

#: For each module and name, the pickled arguments that the script has bound.
Patches = dict[tuple[str, str], bytes]


def _is_the_users(module: Any) -> bool:
    return module == "__main__" or is_users(sys.modules.get(module))


def _comes_from_the_script(value: Any) -> bool:
    if type(value) is partial:
        return _comes_from_the_script(value.func)
    if type(value) is FunctionType:
        return _is_the_users(value.__globals__.get("__name__"))
    home = (value if issubclass(type(value), type) else type(value)).__module__
    return callable(value) and (home == "unittest.mock" or _is_the_users(home))


def _named(code: bytes, words: Set[str]) -> Iterator[tuple[str, str, Any]]:
    """Yield the members of libraries that the user's code may use, with their modules and names."""
    for library, module in sys.modules.copy().items():
        names = vars(module).keys() & words if type(module) is ModuleType else ()
        is_exempt = library.startswith(("daskmr", "__", "unittest.mock"))
        if names and not is_exempt and not _is_the_users(library):
            last = library.rpartition(".")[2]
            if last in words or library == "builtins" or library.encode() in code:
                yield from ((library, name, vars(module)[name]) for name in names)


def find(code: bytes, words: Set[str]) -> Patches:
    """In the driver: return the patches that a pickled stage, which has these ``words``, needs."""
    patches = {}
    for library, name, value in _named(code, words):
        replaced = NeedsOneProcess(f"the script has replaced {library}.{name}")
        if _comes_from_the_script(value):
            raise replaced
        if type(value) is partial and getattr(value.func, "__name__", None) == name:
            try:
                patches[library, name] = pickle_definitions((value.args, value.keywords))
            except Exception as error:
                raise replaced from error
    return patches


def apply(patches: Patches, stack: ExitStack) -> None:
    """On a worker: make the patches, until ``stack`` is unwound."""
    for (library, name), pickled in patches.items():
        module = importlib.import_module(library)
        original, (arguments, keywords) = getattr(module, name), load_definitions(pickled)
        # If it is a partial here too, the library itself has made it.
        if type(original) is not partial:
            stack.callback(setattr, module, name, original)
            setattr(module, name, partial(original, *arguments, **keywords))
