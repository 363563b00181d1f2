"""A script's own modules mean the same in a worker as in the script."""

import functools

import dask.bag as db
import pytest

from daskmr import Job
from tests.engine.local.test_processes import run

SHAPES = """
import enum
TABLE, FACTOR = {}, 1

class Colour(enum.Enum):
    RED = 1

def load():
    global TABLE
    TABLE = {0: "zero"}

def scale(n):
    return n * FACTOR
"""

LOCKED = """
import threading
LOCK, FACTOR = threading.Lock(), 1

def scale(n):
    with LOCK:
        return n * FACTOR
"""

SCRIPT = """
    import sys
    import locked, shapes
    from daskmr import Job

    def importing(key, colour):
        from shapes import Colour, FACTOR
        yield colour == Colour.RED, FACTOR

    def loading(key, colour):
        shapes.load()
        shapes.FACTOR = 7
        yield shapes.TABLE.get(0), shapes.scale(1)

    def locking(key, colour):
        yield "locked", locked.scale(6)

    shapes.FACTOR = locked.FACTOR = 10
    for mapper in importing, loading, locking:
        print(*set(Job().map(mapper).run([shapes.Colour.RED] * 4, client=sys.argv[1] or None)))
"""


@pytest.mark.parametrize("place", ["pool", "cluster"])
def test_a_module_has_one_set_of_variables_however_it_is_reached(place, tmp_path, cluster):
    (tmp_path / "shapes.py").write_text(SHAPES)
    (tmp_path / "locked.py").write_text(LOCKED)
    address = cluster.scheduler.address if place == "cluster" else ""
    assert run(tmp_path, SCRIPT, address) == "(True, 10)\n('zero', 7)\n('locked', 60)\n"


RATE = 1


class Meter:
    def rate(self):
        return RATE

    @functools.cached_property
    def doubled(self):
        return 2 * RATE


@functools.singledispatch
def kind(value):
    return "other"


@kind.register
def _(value: Meter):
    return "meter"


def test_cached_properties_and_dispatching_functions_travel(where):
    job = Job().map(lambda key, meter: [(kind(meter) + kind(key), meter.doubled)])
    assert list(job.run([Meter()], **where)) == [("meterother", 2)]


def test_running_a_graph_here_leaves_live_classes_alone(monkeypatch):
    Job().map(lambda k, v: [(k, Meter().rate())]).to_bag([1]).compute(scheduler="sync")
    Job().run(db.range(4, 2).map(lambda n: Meter()).repartition(npartitions=1), workers=2)
    monkeypatch.setitem(globals(), "RATE", 100)
    assert Meter().rate() == 100
