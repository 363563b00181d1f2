"""A worker's copy of one of the script's classes is what the script's class is."""

import dataclasses
import datetime
import enum
import functools
import importlib
import os
import sys
import typing

import pytest

from daskmr import Job


def enum_with_attributes():
    class Planet(enum.Enum):
        EARTH = 6, 7
        HOME = 6, 7  # noqa: PIE796

        def __init__(self, mass, radius):
            self.mass = mass

    return lambda: (Planet.EARTH.mass, Planet((6, 7)), list(Planet.__members__))


def enum_with_an_inherited_constructor():
    class Labelled(enum.StrEnum):
        def __new__(cls, code, label):
            member = str.__new__(cls, label)
            member._value_, member.size = code, len(label)
            return member

    class Status(Labelled):
        OK = 200, "fine"

    return lambda: (Status.OK.upper(), Status(200).name, Status.OK.size)


def enum_of_records():
    @dataclasses.dataclass
    class Creature:
        legs: int

    class Pet(Creature, enum.Enum):
        DOG = 4

    return lambda: (Pet.DOG.legs, Pet.DOG.value)


def enums_of_dates_and_tuples():
    class Holiday(datetime.date, enum.Enum):
        MAY_DAY = 2024, 5, 1

    class Corner(tuple, enum.Enum):
        def __new__(cls, place):
            member = tuple.__new__(cls, place)
            member._value_ = place[::-1]
            return member

        TOP = 0, 9

    day = Holiday.MAY_DAY
    return lambda: (day.month, day.value, Holiday(day.value), [*Corner.TOP], Corner.TOP.value)


def flags_with_a_named_union():
    class Access(enum.IntFlag):
        READ, WRITE, BOTH = 1, 2, 3

    return lambda: (Access(3).name, ~Access.READ, list(Access), Access(7))


def registry_of_subclasses():
    parsers = {}

    class Parser:
        def __init_subclass__(cls, suffix):
            parsers[suffix] = cls

    class Csv(Parser, suffix="csv"):
        delimiter = ","

    return lambda: (Csv.__name__, {suffix: cls.delimiter for suffix, cls in parsers.items()})


def registry_of_a_metaclass():
    names = []

    class Listed(type):
        def __new__(cls, name, bases, members):
            names.append(members["label"])
            return super().__new__(cls, name, bases, members)

    class Rule(metaclass=Listed):
        label = "rule"

    return lambda: (Rule.label, names, "__new__" in vars(Listed))


def listed_subclasses():
    class Rule:
        pass

    rules = [type(f"Rule{n}", (Rule,), {"n": n}) for n in range(3)]
    last = rules[-1]

    def look():
        return last.n, [cls.n for cls in Rule.__subclasses__()]

    return functools.partial(lambda _: look(), Unsent(rules))


class Unsent:
    """Keeps some classes alive, and does not take them along."""

    def __init__(self, held=None):
        self.held = held

    def __reduce__(self):
        return int, ()


def members_as_written():
    class Base:
        rate = 0

    class Raised(Base):
        rate = 5

    class Reset(Base):
        zeta, rate, alpha = 1, 0, 2

    class Both(Reset, Raised):
        pass

    return lambda: (Both.rate, [name for name in vars(Reset) if name[0] != "_"])


def partial_method():
    class Scale:
        double = functools.partialmethod(lambda self, factor, n: factor * n, 2)

    return lambda: Scale().double(4)


@pytest.mark.parametrize(
    "make",
    [
        enum_with_attributes,
        enum_with_an_inherited_constructor,
        enum_of_records,
        enums_of_dates_and_tuples,
        flags_with_a_named_union,
        registry_of_subclasses,
        registry_of_a_metaclass,
        listed_subclasses,
        members_as_written,
        partial_method,
    ],
)
def test_a_class_does_on_a_worker_what_it_does_here(make):
    look = make()
    job = Job().map(lambda key, _: [(repr(look()), os.getpid())])
    for _ in range(2):  # The second job finds the classes that the first has left on the workers.
        found = dict(list(job.run(range(4), workers=2, partitions=4)))
        assert found.keys() == {repr(look())} and os.getpid() not in found.values()


def test_records_with_slots_and_aliased_types_come_back():
    user_id = typing.NewType("user_id", int)
    alias = typing.TypeAliasType("alias", list[int]) if sys.version_info >= (3, 12) else list

    @dataclasses.dataclass(slots=True)
    class Visit:
        user: user_id
        pages: alias

    class Empty:
        __slots__ = ()

    class Private(Empty):
        __slots__ = ("__n", "__weakref__")

        def __init__(self, n):
            self.__n = n

        def __int__(self):
            return self.__n

    job = Job().map(lambda key, n: [(key, (Visit(user_id(n), [n]), Private(n)))])
    [(_, (visit, private))] = job.run([7], workers=2)
    assert visit == Visit(7, [7]) and type(private) is Private and int(private) == 7


def test_a_checkpoint_follows_the_subclasses_that_a_callback_lists(tmp_path):
    class Rule:
        pass

    class Limit(Rule):
        pass

    job = Job().map(lambda key, _: [(key, cls.most) for cls in Rule.__subclasses__()])
    for Limit.most in 1, 2:
        assert list(job.run([0], workers=1, checkpoint=tmp_path)) == [(0, Limit.most)]


def counter_in_a_subclass():
    class Rule:
        pass

    class Counting(Rule):
        count = 0

    def count():
        [cls] = Rule.__subclasses__()
        cls.count += 1
        return cls.count

    return functools.partial(lambda _: count(), Unsent(Counting))


def counter_between_underscores():
    class Stats:
        _count_ = 0

    def count():
        Stats._count_ += 1
        return Stats._count_

    return count


def counter_in_an_enums_value():
    seen = enum.Enum("Seen", {"KEYS": []})
    return lambda: seen.KEYS.value.append(0) or len(seen.KEYS.value)


@pytest.mark.parametrize(
    "make", [counter_in_a_subclass, counter_between_underscores, counter_in_an_enums_value]
)
def test_state_in_a_class_is_noticed(make):
    count = make()
    result = Job().map(lambda key, _: [(key, count())]).run(range(6), workers=2, partitions=3)
    assert result.to_dict() == {n: n + 1 for n in range(6)}


def test_subclasses_are_listed_when_modules_travel_by_name(tmp_path, monkeypatch, request):
    sources = {
        "rule_base": "import threading\nlock = threading.Lock()\n__limit = 0\n"
        "class Rule: pass\nclass Check: pass\n"
        "def names(key, _):\n"
        " with lock: found = Rule.__subclasses__() + Check.__subclasses__()\n"
        " yield key, ([cls.__name__ for cls in found], __limit)",
        "rule_one": "from rule_base import *\nclass First(Check): pass",
        "rule_two": "from rule_base import *\nclass Only(Rule): pass\nclass Second(Check): pass",
    }
    for name, source in sources.items():
        (tmp_path / f"{name}.py").write_text(source)
        request.addfinalizer(functools.partial(sys.modules.pop, name))
    monkeypatch.syspath_prepend(tmp_path)
    base, *_ = map(importlib.import_module, sources)
    setattr(base, "__limit", 5)
    local = type("Local", (base.Rule,), {"__module__": "__main__"})
    for _ in range(3):  # Each run imports the base afresh, and needs a new copy of the subclass.
        result = Job().map(base.names).run([0], workers=2)
        assert result.figures.runner != "this process"
        assert result.to_dict() == {0: (["Only", local.__name__, "First", "Second"], 5)}


def test_a_model_that_is_built_on_first_use_works_on_a_worker():
    class Reading(pytest.importorskip("pydantic").BaseModel, defer_build=True):
        value: int

    job = Job().map(lambda key, text: [(key, Reading(value=text).value)])
    assert job.run(["7"], workers=2).to_dict() == {0: 7}
