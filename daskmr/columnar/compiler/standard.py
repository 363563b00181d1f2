"""Which of Python's own functions are pure, and which objects are only data.

Compiled code may make a pure call at any time, in any order, and once for equal operands. Data has
no code of the user's behind it, so any method of it is pure unless it is named below. Everything is
known by its module's name, so that nothing need be imported.
"""

from __future__ import annotations

import functools
import os
from collections.abc import Iterable
from enum import Enum, EnumType
from itertools import chain
from types import (
    BuiltinFunctionType,
    FunctionType,
    MethodDescriptorType,
    MethodType,
    ModuleType,
    NoneType,
)
from typing import Any

#: The pure functions and classes of each module. A star stands for all of them.
_PURE = {
    "builtins": "abs all any ascii bin bool bytes chr complex dict divmod enumerate filter float "
    "format frozenset hash hex int isinstance iter len list map max min next oct ord pow range "
    "repr reversed round set slice sorted str sum tuple type zip NoneType dict_items dict_keys "
    "dict_values",
    "operator": "abs add and_ concat contains countOf eq floordiv ge getitem gt index indexOf "
    "invert itemgetter le lshift lt mod mul ne neg not_ or_ pos pow rshift sub truediv truth xor",
    "itertools": "accumulate chain combinations combinations_with_replacement compress dropwhile "
    "filterfalse groupby islice pairwise permutations product starmap takewhile zip_longest "
    "batched",
    "ast": "literal_eval",
    "base64": "b64decode b64encode urlsafe_b64decode urlsafe_b64encode",
    "bisect": "bisect_left bisect_right",
    "calendar": "isleap monthrange timegm weekday",
    "collections": "Counter OrderedDict defaultdict deque",
    "collections.abc": "Mapping Sequence",
    "copy": "copy",  # `deepcopy` fills the memo that it is given.
    "csv": "reader DictReader",
    "dataclasses": "asdict astuple",
    "decimal": "Decimal",
    "fractions": "Fraction",
    "functools": "reduce",
    "heapq": "merge nlargest nsmallest",
    "io": "StringIO",
    "json": "dumps loads",
    "os": "getenv",
    "shlex": "split",
    "time": "gmtime localtime mktime strftime strptime",
    "zlib": "adler32 crc32",
    "zoneinfo": "ZoneInfo",
    **dict.fromkeys(["posixpath", "ntpath"], "basename dirname join normpath split splitext"),
    **dict.fromkeys(["math", "cmath", "statistics", "re", "string", "textwrap", "html"], "*"),
    **dict.fromkeys(["datetime", "urllib.parse", "hashlib", "unicodedata", "ipaddress"], "*"),
    **dict.fromkeys(["fnmatch", "binascii"], "*"),
}
#: These read the clock unless they are given so many arguments.
NEEDS_ARGUMENTS = {"time.gmtime": 1, "time.localtime": 1, "time.strftime": 2}
#: These take a time that grows with the value of the operand in that place.
GROWING = {"builtins.pow": 1, "operator.pow": 1, "operator.lshift": 1} | {
    f"math.{name}": 0 for name in ("factorial", "comb", "perm")
}
#: These give iterators, as all of ``itertools`` does.
LAZY = frozenset(
    {f"builtins.{name}" for name in ("enumerate", "filter", "iter", "map", "reversed", "zip")}
    | {"csv.reader", "csv.DictReader", "heapq.merge", "io.StringIO", "re.finditer"}
)
LAZY_METHODS = frozenset({"elements", "finditer", "from_iterable"})
#: The other pure functions and methods that may give iterators. Only Python calls these.
OTHER_LAZY = frozenset(
    {"hosts", "subnets", "address_exclude", "collapse_addresses", "summarize_address_range"}
    | {"parse"}
)
#: These functions, modules and methods do the same with an iterator as with a list of its items.
_ITERATING = frozenset(
    {
        "all",
        "any",
        "dict",
        "frozenset",
        "iter",
        "list",
        "max",
        "min",
        "set",
        "sorted",
        "sum",
        "tuple",
    }
    | {"Counter", "OrderedDict", "deque", "reduce", "reader", "fsum", "prod", "contains"}
    | {"heapq", "itertools", "from_iterable", "fromkeys", "join", "DictReader"}
    | {"mean", "fmean", "median", "mode", "variance", "pvariance", "stdev", "pstdev"}
    | {"union", "intersection", "difference", "issubset", "issuperset", "isdisjoint"}
)
_ITERATED_COUNTS = {
    "repeat": 0,
    "sum": 1,
    "fromkeys": 1,
    "contains": 1,
    "DictReader": 1,
    "reduce": 2,
}
#: The methods of data that change it.
MUTATORS = frozenset(
    {"append", "extend", "insert", "pop", "remove", "clear", "sort", "reverse", "add", "discard"}
    | {"update", "difference_update", "intersection_update", "symmetric_difference_update"}
    | {"setdefault", "popitem", "subtract", "move_to_end", "appendleft", "popleft", "extendleft"}
    | {"rotate"}
)
#: The functions that change their first argument, and nothing else.
MUTATING_FUNCTIONS = frozenset(
    {"heappush", "heappop", "heapify", "heappushpop", "heapreplace", "insort"}
)
_IMPURE_METHODS = MUTATORS.union(
    {"now", "utcnow", "today", "samples", "clear_cache", "send", "close", "register", "scanner"}
)
_NAMEDTUPLE_METHODS = frozenset({"_make", "_replace", "_asdict", "_fields"})
_MAX_DEPTH = 8
_CACHED = type(functools.cache(len))


def full_name(function: Any) -> str:
    """Return a name such as ``"heapq.nlargest"``, which a wrapper cannot borrow, or ``""``."""
    function = uncached(function)
    if type(function) is FunctionType:
        module, name = function.__globals__.get("__name__"), function.__code__.co_qualname
    elif type(function) is BuiltinFunctionType and type(function.__self__) is ModuleType:
        module, name = function.__self__.__name__, function.__name__
    elif isinstance(function, type):
        module, name = function.__module__, function.__qualname__
    else:
        return ""
    return f"{str(module).lstrip('_')}.{name}"


def only_iterates(name: str) -> bool:
    """Tell whether the function or method of this name takes an iterator as it takes a list."""
    return not _ITERATING.isdisjoint(name.split("."))


def iterated_count(name: str, given: int) -> int:
    """Return how many of its ``given`` arguments such a function iterates. It may keep the rest."""
    name = name.rpartition(".")[2]
    return 0 if name in ("min", "max") and given > 1 else _ITERATED_COUNTS.get(name, given)


def is_pure_module(name: str) -> bool:
    """Tell whether this is a standard module that has pure functions, or a package with one."""
    return name in (*_PURE, "urllib", "os.path", "sys")


def uncached(function: Any) -> Any:
    """Return the function behind a ``functools.cache``, or else ``function``."""
    return function.__wrapped__ if type(function) is _CACHED else function


def is_pure_attribute(name: str) -> bool:
    """Tell whether reading or calling this attribute of any data is pure."""
    is_public = not name.startswith("_") or name in _NAMEDTUPLE_METHODS
    return is_public and name not in _IMPURE_METHODS


def is_pure(function: Any) -> bool:
    """Tell whether ``function`` is one of Python's that changes nothing, when it is given data."""
    if type(function) is MethodDescriptorType:
        return is_pure(function.__objclass__) and is_pure_attribute(function.__name__)
    module, _, name = full_name(function).rpartition(".")
    if not name and type(function) in (BuiltinFunctionType, MethodType):
        owner = str if function is str.maketrans else function.__self__
        return is_pure_attribute(function.__name__) and is_data(owner)
    if type(function) is FunctionType and getattr(function, "reads_only_settings", False):
        return True
    if is_enum(function):
        return True
    if is_namedtuple(function) or (isinstance(function, type) and _is_error(function, module)):
        return True
    names = _PURE.get(module, "")
    is_listed = names == "*" or name in names.split()
    return is_listed and is_pure_attribute(name.removeprefix("_") if names == "*" else "name")


def _is_error(kind: type, module: str) -> bool:
    return issubclass(kind, Exception) and module.partition(".")[0] in _PURE


def is_namedtuple(kind: Any) -> bool:
    """Tell whether ``kind`` is the class of a named tuple, to which no code has been added."""
    if not isinstance(kind, type):
        return False
    added = [
        name
        for name, value in vars(kind).items()
        if isinstance(value, FunctionType | property | classmethod | staticmethod)
        and not name.startswith("__annotate")
    ]
    usual = {"__new__", "__repr__", "__getnewargs__", "__replace__", *_NAMEDTUPLE_METHODS}
    return kind.__bases__ == (tuple,) and hasattr(kind, "_fields") and usual.issuperset(added)


def is_enum(kind: Any) -> bool:
    """Tell whether ``kind`` is an ``Enum`` with no code, whose members equal only themselves."""
    if type(kind) is not EnumType or kind.__bases__ != (Enum,):
        return False
    own = (one for name, one in vars(kind).items() if name not in kind.__members__)
    functions = (getattr(one, "__func__", one) for one in own if hasattr(one, "__get__"))
    is_bare = all(full_name(one).startswith("enum.") for one in functions)
    members: Any = kind.__members__.values()
    attributes = [kept for one in members for name, kept in vars(one).items() if name[0] != "_"]
    return is_bare and not attributes and is_data([one.value for one in members])


def keeps_identity(kind: type) -> bool:
    """Tell whether a column gives back the very objects of this type, so that ``is`` works."""
    return kind in (NoneType, bool, type) or is_enum(kind)


def is_data(value: Any) -> bool:
    """Tell whether ``value``, and all that it holds, is of Python's own types, or is pure."""
    level: list[Any] = [value]
    for _ in range(_MAX_DEPTH):
        held: list[Iterable[Any]] = []
        for kind in set(map(type, level)) - {str, int, float, bool, NoneType}:
            alike: list[Any] = [one for one in level if type(one) is kind]
            if kind is type(os.environ) or is_enum(kind):
                continue
            if issubclass(kind, type | FunctionType | BuiltinFunctionType | MethodDescriptorType):
                if not all(is_pure(one) and full_name(one) not in NEEDS_ARGUMENTS for one in alike):
                    return False
            elif not is_pure(kind) or hasattr(kind, "__next__") or hasattr(kind, "default_factory"):
                return False  # Reading an iterator changes it, and so may reading a defaultdict.
            elif hasattr(kind, "__iter__") and kind.__module__ != "ipaddress":
                held += [] if kind in (range, bytes) or issubclass(kind, int) else alike
                held += map(dict.values, alike) if issubclass(kind, dict) else []
        if not (level := list(chain.from_iterable(held))):
            return True
    return False
