"""A regular expression as a sequence of simple elements. This module does not need NumPy.

Python's own parser reads the pattern. It is private, so a test pins what it gives, and a pattern
that is not understood here is matched by Python.
"""

from __future__ import annotations

import re
import warnings
from collections.abc import Callable, Iterator
from functools import lru_cache
from importlib import import_module
from typing import Any, NamedTuple, TypeAlias

#: The ``most`` of a repetition that has no limit.
ENDLESS = 2**31
#: A group is repeated by writing it out, at most this many times.
_MAX_COPIES = 8
_CATEGORIES = {"DIGIT": "d", "SPACE": "s", "WORD": "w"}
_ANCHORS = {"BEGINNING": "^", "BEGINNING_STRING": "^", "END": "$", "END_STRING": "Z"}

#: A function that says whether a character belongs to a class.
Test: TypeAlias = Callable[[str], object]


class Literal(NamedTuple):
    """These very characters."""

    text: str


class Repeat(NamedTuple):
    """From ``least`` to ``most`` characters that pass a ``test``."""

    test: Test
    least: int
    most: int
    #: ``"greedy"`` tries the longest run first, ``"lazy"`` the shortest, ``"possessive"`` only it.
    manner: str = "greedy"


class Mark(NamedTuple):
    """The start of group ``number // 2``, or its end if the number is odd."""

    number: int


class Anchor(NamedTuple):
    """``^``, ``$``, ``Z`` for the very end, or ``b`` for the edge of a run that passes ``word``."""

    name: str
    word: Test | None = None


class Choice(NamedTuple):
    """The first of some ``options`` that lets the rest of the pattern match."""

    options: tuple[Elements, ...]


class Loop(NamedTuple):
    """A ``body`` that is never empty, as many times as let the rest of the pattern match."""

    body: Elements


class Look(NamedTuple):
    """A test of whether a ``body`` with no groups comes next, or has just ended."""

    body: Elements
    is_behind: bool
    is_wanted: bool


Elements: TypeAlias = tuple[Literal | Repeat | Mark | Anchor | Choice | Loop | Look, ...]


@lru_cache(maxsize=64)
def elements_of(pattern: re.Pattern[str], ignored: int = 0) -> Elements | None:
    """Return the elements of ``pattern`` without some flags, or ``None`` if it has other things."""
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = import_module("re._parser").parse(pattern.pattern, pattern.flags)
        return (
            _sequence(tree, pattern.flags & ~ignored) if isinstance(pattern.pattern, str) else None
        )
    except Exception:
        return None


def shortest(elements: Elements) -> int:
    """Return the fewest characters that ``elements`` can match."""
    total = 0
    for element in elements:
        if isinstance(element, Choice):
            total += min(map(shortest, element.options))
        elif isinstance(element, Literal | Repeat):
            total += len(element.text) if isinstance(element, Literal) else element.least
    return total


def openers(elements: Elements, passed: Any = Mark) -> tuple[Elements, bool]:
    """Return the simple elements that may come first, and whether all of them can be left out.

    Those of the types ``passed`` are passed over.
    """
    found: Elements = ()
    for element in (one for one in elements if not isinstance(one, passed)):
        if isinstance(element, Choice | Loop):
            inner = [openers(option, passed) for option in _options(element)]
            found += tuple(one for firsts, _ in inner for one in firsts)
            is_optional = any(may_be_empty for _, may_be_empty in inner)
        else:
            found += (element,)
            is_optional = isinstance(element, Repeat) and not element.least
        if not is_optional:
            return found, False
    return found, True


def inner_marks(elements: Elements) -> Iterator[int]:
    """Yield the numbers of the marks that are within a choice or a loop."""
    for element in elements:
        for option in _options(element) if isinstance(element, Choice | Loop) else ():
            yield from (one.number for one in option if isinstance(one, Mark))
            yield from inner_marks(option)


def _options(element: Choice | Loop) -> tuple[Elements, ...]:
    return element.options if isinstance(element, Choice) else (element.body, ())


def _sequence(tree: Any, flags: int) -> Elements:
    elements: list[Any] = []
    for code, argument in tree:
        for element in _element(code.name, argument, flags):
            if elements and type(element) is type(elements[-1]) is Literal:
                element = Literal(elements.pop().text + element.text)
            elif elements and _are_one_run(elements[-1], element):
                count = elements.pop().least + element.least
                element = Repeat(element.test, count, count)
            elements.append(element)
    return tuple(elements)


def _are_one_run(*elements: Any) -> bool:
    r"""Tell whether two elements are fixed numbers of one class, as in ``\d\d``."""
    are_fixed = all(type(one) is Repeat and one.least == one.most for one in elements)
    return are_fixed and elements[0].test is elements[1].test


def _element(name: str, argument: Any, flags: int) -> Iterator[Any]:
    if name == "LITERAL" and not flags & re.IGNORECASE:
        yield Literal(chr(argument).encode().decode())  # This refuses a lone surrogate.
    elif name == "SUBPATTERN":
        group, added, removed, body = argument
        if (added | removed) & (re.ASCII | re.UNICODE):
            raise NotImplementedError
        inner = _sequence(body, (flags | added) & ~removed)
        yield from (Mark(2 * group), *inner, Mark(2 * group + 1)) if group else inner
    elif name == "BRANCH":
        yield Choice(tuple(_sequence(option, flags) for option in argument[1]))
    elif name in ("ASSERT", "ASSERT_NOT"):
        inner = _sequence(argument[1], flags)
        if any(inner_marks((Loop(inner),))):
            raise NotImplementedError
        yield Look(inner, argument[0] < 0, name == "ASSERT")
    elif name == "AT" and argument.name == "AT_BOUNDARY":
        yield Anchor("b", _test(r"\w", flags & re.ASCII))
    elif name == "AT" and not flags & re.MULTILINE:
        yield Anchor(_ANCHORS[argument.name.removeprefix("AT_")])
    elif name.endswith("_REPEAT"):
        manner = {"MAX": "greedy", "MIN": "lazy", "POSSESSIVE": "possessive"}[name[:-7]]
        yield from _repeated(argument[0], min(argument[1], ENDLESS), argument[2], manner, flags)
    else:
        yield Repeat(_class(name, argument, flags), 1, 1)


def _repeated(least: int, most: int, tree: Any, manner: str, flags: int) -> Iterator[Any]:
    if len(tree) == 1 and tree[0][0].name in ("LITERAL", "NOT_LITERAL", "ANY", "IN", "CATEGORY"):
        yield Repeat(_class(tree[0][0].name, tree[0][1], flags), least, most, manner)
        return
    body = _sequence(tree, flags)
    if (
        manner != "greedy"
        or not shortest(body)
        or least > _MAX_COPIES
        or _MAX_COPIES < most < ENDLESS
    ):
        raise NotImplementedError
    optional: Elements = (Loop(body),) if most == ENDLESS else ()
    for _ in range(least, 0 if optional else most):
        optional = (Choice((body + optional, ())),)
    yield from body * least + optional


def _class(name: str, argument: Any, flags: int) -> Test:
    """Spell a class of characters again, so that Python can say which characters belong."""
    source = "." if name == "ANY" else f"[{_members(name, argument)}]"
    return _test(source, flags & (re.ASCII | re.DOTALL | re.IGNORECASE))


def _members(name: str, argument: Any) -> str:
    if name == "IN":
        return "".join(_members(code.name, member) for code, member in argument)
    if name == "RANGE":
        return "-".join(_members("LITERAL", bound) for bound in argument)
    if name == "CATEGORY":
        letter = _CATEGORIES[argument.name.removeprefix("CATEGORY_").removeprefix("NOT_")]
        return "\\" + (letter.upper() if "_NOT_" in argument.name else letter)
    if name == "NEGATE":
        return "^"
    return {"LITERAL": "", "NOT_LITERAL": "^"}[name] + f"\\U{argument:08x}"


@lru_cache(maxsize=256)
def _test(source: str, flags: int) -> Test:
    return re.compile(source, flags).fullmatch
