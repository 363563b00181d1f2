"""What an expression in a callback may stand for, and what is known about libraries."""

from __future__ import annotations

import io
import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import Enum
from numbers import Number
from types import CodeType
from typing import Any


class Change(Exception):
    """Ends the search. Its text says who changes what."""


@dataclass(eq=False)
class Shared:
    """An object that exists before the job starts, and the variable that leads to it."""

    target: Any
    name: str


@dataclass(eq=False)
class Made:
    """The objects that one place in the code makes. They may hold shared ones."""

    #: The number of the callback that makes them.
    born: int
    cls: type | None = None
    name: str = ""
    items: set[Thing] = field(default_factory=set)
    attributes: dict[str, set[Thing]] = field(default_factory=dict)
    #: Attributes that have been assigned by now, and so hide those of the class.
    settled: set[str] = field(default_factory=set)
    #: Stands for the parts that a library put inside, and for their parts too.
    inner: Made | None = None


@dataclass(frozen=True)
class Method:
    """The attribute ``name`` of ``owner``: a function of the user's, or else a library's."""

    owner: Thing
    name: str
    function: Shared | None = None


@dataclass(eq=False)
class Body:
    """A function's code, with the variables around it."""

    code: CodeType
    globals: dict[str, Any]
    #: Real cells for a function that exists already, and ``Made`` for one that a callback defines.
    cells: dict[str, Any]
    defaults: dict[str, Value] = field(default_factory=dict)
    #: The defaults of a function that a callback defines, not told apart.
    any_default: Made | None = None


@dataclass(frozen=True)
class Parent:
    """What ``super()`` returns in a method of ``cls``."""

    owner: Thing
    cls: type


Thing = Shared | Made | Method | Body | Parent
#: Everything that an expression may be. What cannot change, or is the job's data, is left out.
Value = frozenset[Thing]
NOTHING: Value = frozenset()
Named = dict[str, Value]


def class_of(thing: Thing) -> type | None:
    """Return the class of ``thing``, if it is known."""
    if isinstance(thing, Shared):
        return type(thing.target)
    return thing.cls if isinstance(thing, Made) else None


class Part:
    """Stands for a part of a shared object that cannot be looked at, such as a row of an array."""


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


#: Methods that change their object, in the built-in types and by custom in libraries.
CHANGING_METHODS = _words("""
    __delattr__ __delitem__ __iadd__ __ior__ __next__ __setattr__ __setitem__ add append appendleft
    clear commit dequeue difference_update discard enqueue execute executemany extend extendleft
    fill fit fit_transform get_nowait insert intersection_update move_to_end partial_fit pop
    popitem popleft push put put_nowait remove resize reverse rotate send setdefault sort subtract
    symmetric_difference_update update write writeheader writelines writerow writerows
""")
CHANGING_PREFIXES = ("add_", "insert_", "remove_", "set_", "update_")
#: Library functions that change their first argument.
CHANGING_FUNCTIONS = _words("""
    at copyto delattr delitem fill_diagonal heapify heappop heappush heappushpop heapreplace iadd
    iconcat insort insort_left insort_right ior next setattr setitem shuffle
""")
#: Library functions that hand their starting value to a function, which may change it.
FOLDERS = _words("accumulate reduce")
#: Calls that return an item of their object or argument, not a new object.
PICKERS = _words("__getitem__ choice get getitem heappop max min next pop popleft setdefault")
#: Calls that may return a view of an array, through which it can be changed.
VIEWS = _words("asarray diagonal ravel reshape squeeze swapaxes to_numpy transpose view")
#: All that changes a pandas object without ``inplace=``. Its ``add`` and ``set_index`` do not.
CHANGING_IN_PANDAS = _words("__delitem__ __setitem__ insert pop update")
#: Calls whose items are tuples of their arguments' items.
PAIRING = _words("combinations enumerate groupby items permutations product zip zip_longest")
#: Functions that only look at their arguments, and return a string or a number.
INSPECTORS = _words("bool callable float hasattr hash id int isinstance issubclass len repr str")
_FIXED_MODULES = _words("datetime logging pathlib re uuid zoneinfo")
_SEED_CALL = re.compile(r"^[^#]*\b(random\.seed\(|seed\((\d|\w*(?i:seed)))")


def is_fixed(target: object) -> bool:
    """Tell whether ``target`` cannot change, or changes in no way that a result depends on."""
    if target is None or isinstance(target, str | bytes | Number | Enum | range):
        return True
    if type(target).__module__.partition(".")[0] in _FIXED_MODULES:
        return True
    streams = (sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__)
    return target is sys.path or any(target is stream for stream in streams)


def is_used_up(target: object) -> bool:
    """Tell whether any use of ``target`` moves it on, as with a file or an iterator."""
    return isinstance(target, Iterator | io.IOBase) or is_random(target)


def is_random(target: object) -> bool:
    """Tell whether ``target`` is a generator of pseudo-random numbers."""
    kind = type(target)
    drawn = hasattr(kind, "shuffle") and hasattr(kind, "uniform")
    return drawn and kind.__name__ != "SystemRandom"


def is_default_random(target: object) -> bool:
    """Tell whether ``target`` is the generator behind ``random.random`` or NumPy's like it."""
    modules = (sys.modules.get("random"), sys.modules.get("numpy.random"))
    return any(module and module.random.__self__ is target for module in modules)


def seeds_random(code: CodeType) -> bool:
    """Tell whether the file of ``code`` seeds the default generator, and so expects one stream."""
    import linecache

    return any(map(_SEED_CALL.match, linecache.getlines(code.co_filename)))
