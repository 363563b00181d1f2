import time

import pytest

from daskmr.engine.cluster import runner
from tests.clusters import loopback_cluster


@pytest.fixture(scope="package")
def _expendable():
    with loopback_cluster() as client:
        yield client


@pytest.fixture
def expendable(_expendable, eventually):
    """A Client of two workers, which a test may kill. They are restarted."""

    def whole():
        # The scheduler alone would count one that has just been killed, or is still starting.
        nannies = _expendable.cluster.workers.values()
        up = {nanny.worker_address for nanny in nannies if nanny.pid}
        running = all(nanny.process.status.name == "running" for nanny in nannies)
        return running and len(up) == 2 and up == _expendable.nthreads().keys()

    eventually(whole)
    return _expendable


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
