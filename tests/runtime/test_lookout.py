"""When a task stops early, by a clock that the test moves."""

from types import SimpleNamespace

import pytest

from daskmr.core.context import TaskContext
from daskmr.core.metrics import TaskMetrics
from daskmr.core.parts import Part, Stopping, write_idle
from daskmr.runtime.parts.lookout import Lookout

TICK = 0.03
QUICK, SLOW = [(TICK, 30_000)], [(TICK, 6)]


def stops_after(moves, tmp_path, *, left=10**6, idle=0.5, reading=0.0, seconds=float("inf")):
    """Return after how many ``moves``, each of seconds and records, the task stops, if it does."""
    write_idle(path := str(tmp_path / "idle"), idle)
    now, taken, total = 0, 0, sum(records for _, records in moves) + left
    gate = SimpleNamespace(part=Part.whole(0), cuts_batches=True, reading=0, end=lambda: total)
    gate.position = gate.records = lambda: taken
    lookout = Lookout(Stopping(seconds, 50e-6, path), gate, TaskContext(TaskMetrics(0)), 0)
    for count, (duration, records) in enumerate(moves, 1):
        now, taken = now + duration, taken + records
        gate.reading += reading * duration
        if lookout.look(now):
            return count
    return None


@pytest.mark.parametrize(
    ("moves", "expected"),
    [
        (SLOW * 9, 3),
        (QUICK * 9 + SLOW * 9, 12),
        ([(TICK, 1), (5, 1), (1, 0)], 3),
        (QUICK * 9, None),
        # A model is loaded for the first record, or a table is flushed now and then.
        ([(TICK, 1), (5, 0), (TICK, 9000), *QUICK * 9], None),
        ([*QUICK, (2, 0), *QUICK] * 5, None),
    ],
)
def test_only_records_that_stay_slow_stop_a_task(moves, expected, tmp_path):
    assert stops_after(moves, tmp_path) == expected


@pytest.mark.parametrize("why", [{"idle": 0}, {"left": 10}, {"reading": 0.5}])
def test_a_slow_task_goes_on_if_sharing_would_not_pay(why, tmp_path):
    assert stops_after(SLOW * 4, tmp_path, **why) is None


def test_set_up_that_every_task_repeats_must_be_repaid(tmp_path):
    moves = [(TICK, 1), (10, 1), *SLOW * 5]
    assert stops_after(moves, tmp_path, left=1000) is None
    assert stops_after(moves, tmp_path, left=100_000) is not None


def test_any_task_stops_when_its_time_is_up(tmp_path):
    assert stops_after([(1, 10**6)] * 20, tmp_path, idle=0, seconds=10) == 11
