import time

import pytest

from daskmr.engine.cluster import runner
from tests.clusters import loopback_cluster


@pytest.fixture(scope="package")
def _expendable():
    with loopback_cluster() as client:
        yield client


@pytest.fixture
def expendable(_expendable):
    """A Client of two workers, which a test may kill. They are restarted."""
    _expendable.wait_for_workers(2, timeout=60)
    return _expendable


@pytest.fixture
def results_stay(monkeypatch):
    """Leave even small results on the workers, as large ones are."""
    monkeypatch.setattr(runner, "GATHERED_BYTES", 0)


@pytest.fixture
def eventually():
    def wait(condition):
        deadline = time.monotonic() + 20
        while not condition():
            assert time.monotonic() < deadline, "it never came true"
            time.sleep(0.02)

    return wait
