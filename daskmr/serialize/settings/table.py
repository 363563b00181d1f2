"""The settings of the interpreter and of common libraries that can change a callback's answer.

To carry one more, add a row to ``TABLE``. Its values should be plain data, so that a worker can
unpickle them without importing the library.
"""

from __future__ import annotations

import sys
import threading
import time
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from daskmr.errors import ClusterError, shorten
from daskmr.serialize.settings import messages

#: The items of one setting, by name.
Items = dict[str, Any]
#: The items of several settings, by the name of the setting.
Values = dict[str, Items]

_umask_lock = threading.Lock()


class Setting(NamedTuple):
    """How to read and change one setting."""

    #: The setting is left alone in a process that has not imported this module.
    module: str
    #: Takes the module, and returns all items.
    get: Callable[[Any], Items]
    #: Takes the module, and the items that must change.
    set: Callable[[Any, Items], object]
    #: Each thread has a value of its own.
    per_thread: bool = False
    #: Items can be added, and the value None removes one.
    open_ended: bool = False
    #: It describes the script's machine, so it does not go to a cluster as it is.
    local: bool = False


def _functions(module: str, getter: str, setter: str, *, per_thread: bool = False) -> Setting:
    """Return the setting behind a pair of functions."""
    return Setting(
        module,
        lambda home: {getter: getattr(home, getter)()},
        lambda home, changes: getattr(home, setter)(changes[getter]),
        per_thread,
    )


def _attributes(module: str, *names: str, local: bool = False) -> Setting:
    """Return the setting that consists of some of a module's variables."""
    return Setting(module, lambda home: _get_each(home, names), _set_each, local=local)


def _list(name: str) -> Setting:
    """Return the setting for a list in ``sys``. Other code holds it, so it is changed in place."""
    return Setting(
        "sys",
        lambda sys: {name: list(getattr(sys, name))},
        lambda sys, changes: getattr(sys, name).__setitem__(slice(None), changes[name]),
        local=True,
    )


def _get_each(owner: object, names: tuple[str, ...]) -> Items:
    return {name: getattr(owner, name) for name in names}


def _set_each(owner: object, changes: Items) -> None:
    for name, value in changes.items():
        setattr(owner, name, value)


def _get_folder(os: Any) -> Items:
    with suppress(FileNotFoundError):
        return {"getcwd": os.getcwd()}
    return {"getcwd": None}  # The folder has been deleted.


def _set_folder(os: Any, changes: Items) -> None:
    with suppress(FileNotFoundError):
        os.chdir(changes["getcwd"] or os.curdir)


def _set_environment(os: Any, changes: Items) -> None:
    for name, value in changes.items():
        if value is not None:
            os.environ[name] = value
        else:
            del os.environ[name]
    if "TZ" in changes and sys.platform != "win32":
        time.tzset()


def _get_umask(os: Any) -> Items:
    if os.name == "nt":
        return {}  # Windows reports 0, with which a Linux worker would let anyone write its files.
    # It can be read only by setting it. A file made meanwhile is private rather than open.
    with _umask_lock:
        os.umask(mask := os.umask(0o077))
    return {"umask": mask}


def _get_locale(locale: Any) -> Items:
    names = "LC_CTYPE", "LC_COLLATE", "LC_TIME", "LC_MONETARY", "LC_NUMERIC"
    return {name: locale.setlocale(getattr(locale, name)) for name in names}


def _set_locale(locale: Any, changes: Items) -> None:
    for name, value in changes.items():
        try:
            locale.setlocale(getattr(locale, name), value)
        except locale.Error:
            # Python sets this one by itself, to a name that only the script's machine may know.
            # `text_encoding` makes up for it.
            if name != "LC_CTYPE":
                raise


def _get_decimal(decimal: Any) -> Items:
    context = decimal.getcontext()
    items = _get_each(context, ("prec", "rounding", "Emin", "Emax", "capitals", "clamp"))
    return items | {"traps": {signal.__name__: bool(on) for signal, on in context.traps.items()}}


def _set_decimal(decimal: Any, changes: Items) -> None:
    if "traps" in changes:
        changes["traps"] = {getattr(decimal, name): on for name, on in changes["traps"].items()}
    _set_each(decimal.getcontext(), changes)


def _get_dialects(csv: Any) -> Items:
    names = "delimiter", "doublequote", "escapechar", "lineterminator", "quotechar", "quoting"
    fields = *names, "skipinitialspace", "strict"
    return {name: _get_each(csv.get_dialect(name), fields) for name in csv.list_dialects()}


def _set_dialects(csv: Any, changes: Items) -> None:
    for name, fields in changes.items():
        if fields is not None:
            csv.register_dialect(name, **fields)
        else:
            csv.unregister_dialect(name)


def _set_filters(warnings: Any, changes: Items) -> None:
    warnings.resetwarnings()
    warnings.filters.extend(changes["filters"])


def _flattened(tree: Items, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in tree.items():
        if isinstance(value, dict) and name != "formatter":
            yield from _flattened(value, f"{prefix}{name}.")
        else:
            yield prefix + name, value


def _set_pandas(pandas: Any, changes: Items) -> None:
    # The script has already heard of any option that is deprecated.
    with warnings.catch_warnings(action="ignore"):
        for name, value in changes.items():
            pandas.set_option(name, value)


TABLE = {
    "folder": Setting("os", _get_folder, _set_folder, local=True),
    "environment": Setting(
        "os", lambda os: dict(os.environ), _set_environment, open_ended=True, local=True
    ),
    "sys.path": _list("path"),
    "sys.argv": _list("argv"),
    "bytecode files": _attributes("sys", "dont_write_bytecode", local=True),
    "temporary folder": _attributes("tempfile", "tempdir", local=True),
    "umask": Setting("os", _get_umask, lambda os, changes: os.umask(changes["umask"])),
    "recursion limit": _functions("sys", "getrecursionlimit", "setrecursionlimit"),
    "digits of an int": _functions("sys", "get_int_max_str_digits", "set_int_max_str_digits"),
    "locale": Setting("locale", _get_locale, _set_locale),
    "socket timeout": _functions("socket", "getdefaulttimeout", "setdefaulttimeout"),
    "first weekday": _functions("calendar", "firstweekday", "setfirstweekday"),
    "CSV field limit": _functions("csv", "field_size_limit", "field_size_limit"),
    "CSV dialects": Setting("csv", _get_dialects, _set_dialects, open_ended=True),
    "decimal context": Setting("decimal", _get_decimal, _set_decimal, per_thread=True),
    "warnings": Setting("warnings", lambda _: {"filters": list(warnings.filters)}, _set_filters),
    "loggers": Setting("logging", messages.get_loggers, messages.set_loggers, open_ended=True),
    "logging.disable": Setting(
        "logging",
        lambda logging: {"level": logging.root.manager.disable},
        lambda logging, changes: logging.disable(changes["level"]),
    ),
    "NumPy errors": Setting(
        "numpy", lambda np: np.geterr(), lambda np, changes: np.seterr(**changes), per_thread=True
    ),
    "NumPy error handler": _functions("numpy", "geterrcall", "seterrcall", per_thread=True),
    "NumPy print options": Setting(
        "numpy",
        lambda np: np.get_printoptions(),
        lambda np, changes: np.set_printoptions(**np.get_printoptions() | changes),
        per_thread=True,
    ),
    # pandas has no public way to list its options. A test pins this one.
    "pandas options": Setting("pandas", lambda pd: dict(_flattened(pd.options.d)), _set_pandas),
    "Pillow size limit": _attributes("PIL.Image", "MAX_IMAGE_PIXELS"),
    "Pillow truncated images": _attributes("PIL.ImageFile", "LOAD_TRUNCATED_IMAGES"),
    "Pillow PNG limits": _attributes("PIL.PngImagePlugin", "MAX_TEXT_CHUNK", "MAX_TEXT_MEMORY"),
}
MODULES = frozenset(setting.module for setting in TABLE.values())
PER_THREAD = [name for name, setting in TABLE.items() if setting.per_thread]
PER_PROCESS = [name for name, setting in TABLE.items() if not setting.per_thread]


def read(names: Iterable[str] = TABLE) -> Values:
    """Return the values of those settings whose modules are imported."""
    values = {}
    for name in names:
        setting = TABLE[name]
        if module := sys.modules.get(setting.module):
            with suppress(AttributeError):  # The module is still being imported.
                values[name] = setting.get(module)
    return values


def write(values: Values, *, exactly: bool = False, present: Values | None = None) -> None:
    """Change what differs from ``values``. With ``exactly``, remove items that they lack.

    ``present`` is what ``read`` has just returned, if the caller has that.
    """
    present = read(values) if present is None else present
    for name in filter(present.__contains__, values):
        setting, wanted, now = TABLE[name], values[name], present[name]
        if not setting.open_ended:
            # Another version of a library may have other options.
            wanted = {item: wanted[item] for item in now.keys() & wanted.keys()}
        elif exactly:
            wanted = dict.fromkeys(now) | wanted
        if changes := {item: value for item, value in wanted.items() if value != now.get(item)}:
            try:
                setting.set(sys.modules[setting.module], changes)
            except Exception as error:
                raise ClusterError(
                    f"a worker cannot take on the script's {name}, {shorten(changes)}: {error}. "
                    "Make that possible on the workers, or undo the setting before the job runs"
                ) from None
