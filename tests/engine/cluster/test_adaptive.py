"""Clusters that start workers on demand."""

import logging
import time

import dask
import pytest
from distributed import Client, LocalCluster, get_worker

from daskmr import Job


@pytest.fixture
def empty_cluster():
    addresses = dict.fromkeys(("dashboard_address", "worker_dashboard_address"), "127.0.0.1:0")
    with LocalCluster(
        n_workers=0,
        threads_per_worker=1,
        processes=False,
        protocol="tcp",
        host="127.0.0.1",
        scheduler_kwargs={"dashboard": False},
        silence_logs=logging.CRITICAL,
        **addresses,
    ) as cluster:
        yield cluster


@pytest.mark.parametrize(("by_address", "minimum"), [(True, 0), (False, 0), (False, 1)])
def test_slow_records_get_every_worker_that_the_cluster_may_have(
    by_address, minimum, empty_cluster, tmp_path
):
    def slow(key, value):
        (tmp_path / str(get_worker().name)).touch()
        if len(list(tmp_path.iterdir())) < 4:
            time.sleep(0.1)
        yield get_worker().name, 1

    empty_cluster.adapt(minimum=minimum, maximum=4, interval="50ms", target_duration="200ms")
    if minimum:
        empty_cluster.wait_for_workers(minimum)
    given = empty_cluster.scheduler_address if by_address else empty_cluster
    # A cluster that is known to adapt is given time for its first worker.
    patience = {"daskmr.connect-timeout": "60s" if by_address else "1ms"}
    with Client(given, set_as_default=False) as client, dask.config.set(patience):
        pairs = list(Job().map(slow).run(range(120), client=client))
    assert len(pairs) == 120 and len(dict(pairs)) >= 4
