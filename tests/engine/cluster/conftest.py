import time

import pytest

from daskmr.engine.cluster import outputs, runner


@pytest.fixture
def results_stay(monkeypatch):
    """Leave even small results on the workers, as large ones are."""
    monkeypatch.setattr(runner, "GATHERED_BYTES", 0)
    monkeypatch.setattr("daskmr.engine.execution.INLINE_BYTES", 0)


@pytest.fixture
def eventually():
    def wait(condition):
        deadline = time.monotonic() + 60
        while not condition():
            assert time.monotonic() < deadline, "it never came true"
            time.sleep(0.02)

    return wait


@pytest.fixture
def after_stage(monkeypatch):
    """Have a function called with the files of a stage, once it has run for the first time."""
    run, calls = outputs.ClusterOutputs.run, {}

    def running(self, *arguments):
        lease = run(self, *arguments)
        if call := calls.pop(self.depth, None):
            call([output.file for output in self.outputs])
        return lease

    monkeypatch.setattr(outputs.ClusterOutputs, "run", running)
    return calls.__setitem__
