import pickle
from dataclasses import KW_ONLY, field, replace

import pytest

from daskmr.core.classes import lazy_dataclass


@lazy_dataclass(frozen=True)
class Point:
    x: int
    _: KW_ONLY
    label: str = field(default="", compare=False)


@lazy_dataclass(frozen=True)
class Place(Point):
    tags: tuple = field(default_factory=tuple, repr=False)

    def __post_init__(self):
        if self.x < 0:
            raise ValueError(self.x)


def test_a_subclass_has_the_methods_of_a_dataclass():
    place = Place(1, ("a",), label="here")
    assert repr(place) == "Place(x=1, label='here')"
    assert replace(place, label="") == place == pickle.loads(pickle.dumps(place)) != Place(1)
    assert len({place, replace(place, label=""), Place(1), Point(1)}) == 3
    with pytest.raises(ValueError, match="-1"):
        replace(place, x=-1)
    with pytest.raises(TypeError, match="positional"):
        Point(1, "here")


def test_hashing_follows_the_options():
    @lazy_dataclass
    class Changing:
        x: int

    @lazy_dataclass(eq=False)
    class Unique:
        x: int

    assert Changing(1) == Changing(1)
    with pytest.raises(TypeError, match="unhashable"):
        hash(Changing(1))
    assert len({Unique(1), Unique(1)}) == 2
