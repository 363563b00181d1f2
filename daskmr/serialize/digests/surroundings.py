"""What a callback's answer can rest on outside its own variables: libraries and settings.

A library's files count by their bytes, or by size and time if they are over 1 MB and are not
source. Of the environment variables that a library reads, those of the terminal or the machine are
left out, as are names with a word that ends in ``KEY``, ``TOKEN``, ``THREADS`` or the like.
"""

from __future__ import annotations

import functools
import hashlib
import os
import re
import sys
import time
from collections.abc import Iterable, Iterator, Set
from contextlib import suppress
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from types import FunctionType

from daskmr.core.version import __version__
from daskmr.serialize.inspection import is_users_spec, users_modules
from daskmr.serialize.look_ups import NOT_OF_THE_ANSWER
from daskmr.serialize.settings import assignments, table, text_encoding

#: Those of ``table.TABLE`` that say where messages go, or how soon a callback fails.
_HARMLESS = frozenset(
    {"umask", "recursion limit", "socket timeout", "warnings", "loggers", "logging.disable"}
    | {"CSV field limit"}
)
#: A shell or a test runner sets these anew for each command.
_PASSING = frozenset({"PYTHONHASHSEED", "PYTEST_CURRENT_TEST", "OLDPWD", "SHLVL", "_"})
#: The starts of January and July in some years, at which time zones differ.
_MOMENTS = range(0, 2**31, 15_778_800 * 3)
#: A library's larger files, such as compiled code and weights, are known by their size and time.
_HASHED_BYTES = 2**20
_SEEDING = re.compile(rb"seed|set_?state", re.IGNORECASE)


def interpreter() -> Iterator[tuple[str, object]]:
    """Yield what any job rests on, each with its name."""
    yield "the version of daskmr", __version__
    yield "the version of Python", (sys.implementation.name, sys.version_info[:2])
    yield "Python's -O option", sys.flags.optimize
    yield "the default text encoding", text_encoding.here()
    yield "the time zone", [time.localtime(moment).tm_gmtoff for moment in _MOMENTS]
    yield from settings(sys.stdlib_module_names)


def settings(packages: Set[str]) -> Iterator[tuple[str, object]]:
    """Yield the script's settings of ``packages``."""
    for name, row in table.TABLE.items():
        if row.module.partition(".")[0] in packages and not row.local and name not in _HARMLESS:
            # Whether it had been imported must make no difference.
            yield f"the setting of {name}", row.get(import_module(row.module))
    for option, value in assignments.assigned(packages.__contains__).items():
        if not NOT_OF_THE_ANSWER.search(option[-1]):
            yield f"the setting of {'.'.join(option)}", value


def whole_environment() -> list[tuple[str, str]]:
    """Return the environment, for code that computes the names of the variables that it reads."""
    return sorted(item for item in os.environ.items() if item[0] not in _PASSING)


def library_of(module: str) -> str | None:
    """Name the library that has ``module``, if any does. Python and daskmr are both ``""``."""
    package = module.partition(".")[0]
    if package in sys.stdlib_module_names or package == "daskmr":
        return ""
    # A package of the user's may have a compiled module in it.
    for name in package, *[module] * (module in sys.modules):
        with suppress(ImportError, ValueError):
            if name != "__main__" and (spec := find_spec(name)) and not is_users_spec(spec):
                return name
    return None


@functools.cache
def library_digest(name: str) -> bytes:
    """Return a digest of the files of a library.

    A version would not do: a package of one's own is often installed again under the same one.
    """
    digest, spec = hashlib.sha256(), find_spec(name)
    assert spec is not None
    for top in spec.submodule_search_locations or [spec.origin or ""]:
        with suppress(OSError):
            digest.update(Path(top).read_bytes())  # It is a single module, or an archive.
        for folder, inner, files in os.walk(top):
            inner[:] = sorted(set(inner) - {"__pycache__", "tests"})
            for file in (Path(folder, each) for each in sorted(files)):
                with suppress(OSError):
                    status = file.stat()
                    digest.update(repr((file.name, status.st_size)).encode())
                    is_read = file.suffix == ".py" or status.st_size <= _HASHED_BYTES
                    digest.update(file.read_bytes() if is_read else b"%d" % status.st_mtime_ns)
    return digest.digest()


def may_be_seeded(functions: Iterable[FunctionType] = ()) -> bool:
    """Tell whether the script may have seeded the generator of ``random`` or of ``numpy.random``.

    If it has not, any numbers are as right as any others, and those of an earlier run will do.
    """
    with_source = (one for one in users_modules().values() if vars(one).get("__file__"))
    modules = [sys.modules["__main__"], *with_source]
    # The file of some of the user's ``functions`` may have been run without being imported.
    homes = [
        *map(vars, modules),
        *(f.__globals__ for f in functions if "__file__" in f.__globals__),
    ]
    try:
        paths = {home["__file__"] for home in homes}
        return any(_SEEDING.search(Path(path).read_bytes()) for path in paths)
    except (KeyError, TypeError, OSError):  # A notebook's earlier cells cannot be read.
        return True
