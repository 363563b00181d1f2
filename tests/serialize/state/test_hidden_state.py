"""State that a pickle, or a list of the ordinary names, would not show."""

import collections
import enum
import functools
import itertools
import types

import numpy as np
import pytest

from daskmr import Job, MapReduceTask
from daskmr.serialize.state.variables import Variables


def bump(owner, name="n"):
    setattr(owner, name, getattr(owner, name) + 1)
    return getattr(owner, name)


class Forgetful:
    n = 0

    def __getstate__(self):
        return {}


class Rebuilt:
    __slots__ = ("n",)

    def __init__(self):
        self.n = 0

    def __reduce__(self):
        return Rebuilt, ()


def dropped_by_getstate():
    held = [Forgetful()]
    return lambda: bump(held[0])


def dropped_by_reduce_in_a_large_table():
    held = {n: Rebuilt() for n in range(300)}
    return lambda: bump(held[299])


def dropped_by_a_built_in_base():
    counts = type("Counts", (collections.Counter,), {"n": 0})()
    return lambda: bump(counts)


def in_a_member_of_an_enum():
    class Level(enum.StrEnum):
        LOW = "low"

    Level.LOW.n = 0
    return lambda: bump(Level.LOW)


def special_name_of_an_object():
    holder = types.SimpleNamespace(__n__=0)
    return lambda: bump(holder, "__" + "n__".lower())


def special_name_of_a_class():
    class Stats:
        __n__ = 0

    return lambda: bump(Stats, "__n__")


def special_global():
    exec("__n__ = 0\ndef count():\n global __n__\n __n__ += 1\n return __n__", names := {})
    return names["count"]


def special_method_that_is_no_function():
    class Ids:
        __call__ = functools.partial(next, iter(range(100)))

    return lambda: Ids()()


def private_attribute_of_a_model():
    class Model(pytest.importorskip("pydantic").BaseModel):
        _n: int = 0

    model = Model()
    return lambda: bump(model, "_n")


def default_factory_of_a_model():
    pydantic, ids = pytest.importorskip("pydantic"), iter(range(100))

    class Model(pydantic.BaseModel):
        id: int = pydantic.Field(default_factory=lambda: next(ids))

    return lambda: Model().id


def in_a_metaclass():
    class Counting(type):
        n = 0

        def __call__(cls):
            return bump(Counting)

    made = Counting("Made", (), {})
    return lambda: made()


def order_of_closures():
    turns = collections.deque((lambda n=n: n) for n in range(5))
    return lambda: turns.rotate() or turns[0]()


def class_of_an_object():
    before, after = type("Before", (), {"n": 0}), type("After", (), {"n": 1})
    machine = before()

    def step():
        n, machine.__class__ = machine.n, after
        return n

    return step


def registered_handler():
    handle = functools.singledispatch(lambda _: 0)
    return lambda: (handle(1), handle.register(int, lambda _: 1))[0]


@pytest.mark.parametrize(
    "make",
    [
        dropped_by_getstate,
        dropped_by_reduce_in_a_large_table,
        dropped_by_a_built_in_base,
        in_a_member_of_an_enum,
        special_name_of_an_object,
        special_name_of_a_class,
        special_global,
        special_method_that_is_no_function,
        private_attribute_of_a_model,
        default_factory_of_a_model,
        in_a_metaclass,
        order_of_closures,
        class_of_an_object,
        registered_handler,
    ],
)
def test_the_change_is_seen(make):
    variables = Variables([step := make()])
    assert not variables.changed()
    step()
    assert variables.changed()


def view_of_an_array():
    whole = np.zeros(4)
    part = whole[1:2]

    def add():
        part[0] += 1
        return whole.sum()

    return add


def view_deep_in_a_long_list():
    whole = np.zeros(4)
    holders = [*[None] * 150, types.SimpleNamespace(view=whole[1:2])]

    def add():
        holders[-1].view[0] += 1
        return whole.sum()

    return add


def view_of_a_dict():
    seen = {"n": 0}
    view = types.MappingProxyType(seen)

    def add():
        seen["n"] += 1
        return view["n"]

    return add


def cached(make, use):
    get = functools.cache(lambda: make())
    return lambda: use(get())


@pytest.mark.parametrize(
    "make",
    [
        dropped_by_getstate,
        special_name_of_a_class,
        view_of_an_array,
        view_deep_in_a_long_list,
        view_of_a_dict,
        lambda: cached(itertools.count, next),
        lambda: cached(lambda: np.zeros(1), lambda total: total.__iadd__(1).sum()),
        lambda: cached(lambda: ("name", []), lambda pair: pair[1].append(0) or len(pair[1])),
        lambda: cached(lambda: types.SimpleNamespace(n=0), bump),
        lambda: cached(order_of_closures, lambda step: step()),
    ],
)
def test_the_answer_is_that_of_a_plain_loop(make):
    plain, step = make(), make()
    result = Job().map(lambda key, _: [(key, step())]).run(range(6), workers=2, partitions=3)
    assert result.to_dict() == {n: plain() for n in range(6)}


def test_models_that_a_pickle_drops_keep_every_core(capsys):
    class Lazy:
        def __init__(self, factor):
            self.factor, self.model = factor, None

        def __getstate__(self):
            return vars(self) | {"model": None}

        def __call__(self, number):
            self.model = self.model or {"weight": self.factor}
            return self.model["weight"] * number

    models = {0: Lazy(2), 1: Lazy(3)}

    def predict(key, number):
        yield number, models[number % 2](number)

    task = MapReduceTask(verbose=False, workers=2)
    task.map(predict)
    right = {n: n * (2 + n % 2) for n in range(40)}
    assert Job().map(predict).run(range(40), workers=2, partitions=4).to_dict() == right
    assert dict(task(range(40))) == right
    assert capsys.readouterr().err == ""


def test_reading_a_masked_array_is_no_change():
    held = [np.ma.masked_less(np.arange(4), 2), np.ma.masked]
    variables = Variables([lambda: held])
    held[0].filled()
    assert not variables.changed()
    held[0].fill_value = 7
    assert variables.changed()


def test_a_list_of_objects_that_have_other_names_too_is_unchanged():
    color = enum.Enum("Color", "RED BLUE")
    order = [color.BLUE, color.RED]
    variables = Variables([lambda: order[0]])
    assert not variables.changed()
    order.reverse()
    assert [variable.name for variable in variables.changed()] == ["order"]
