import logging
import os
import socket
import subprocess
import sys
import time
from contextlib import contextmanager

import dask
import pytest
from distributed import Client, LocalCluster

from daskmr import ClusterError, Job, PlanError, agg, from_pairs
from daskmr.engine.cluster import connection
from daskmr.engine.cluster.tls import TidySecurity
from tests.clusters import loopback_cluster

total = Job().fold(agg.sum)
PAIRS = from_pairs([("a", 1), ("a", 2)])


@pytest.fixture(autouse=True)
def impatient():
    with dask.config.set({"daskmr.connect-timeout": "0.4s"}):
        yield


@pytest.mark.parametrize("listening", [False, True], ids=["closed", "silent"])
def test_an_unreachable_scheduler_is_reported_promptly(listening):
    with socket.socket() as server:
        server.bind(("127.0.0.1", 0))
        if listening:
            server.listen()
        address, start = f"tcp://127.0.0.1:{server.getsockname()[1]}", time.monotonic()
        with pytest.raises(ClusterError, match=f"cannot reach a Dask scheduler at {address}"):
            total.run(PAIRS, client=address)
    assert time.monotonic() - start < 5


def test_what_is_no_client_is_refused():
    with pytest.raises(PlanError, match="client= takes a Dask Client, a cluster or an address"):
        total.run(PAIRS, client=8786)


def test_a_cluster_without_workers_is_reported():
    advice = r"has no workers.* --host 127\.0\.0\.1`"
    with loopback_cluster(0) as client, pytest.raises(ClusterError, match=advice):
        total.run(PAIRS, client=client)


def test_an_address_gets_one_client_for_all_jobs(cluster):
    scheduler, address = cluster.cluster.scheduler, cluster.scheduler.address
    with dask.config.set({"daskmr.connect-timeout": "10s"}):
        for given in address, address, cluster.cluster:
            assert total.run(PAIRS, client=given).to_dict() == {"a": 3}
        assert sum("daskmr" in name for name in list(scheduler.clients)) == 1
        with pytest.raises(ValueError, match=r"No (global )?client"):
            Client.current()
        connection.connect(address).close()
        assert total.run(PAIRS, client=address).to_dict() == {"a": 3}
    connection.connect(address).close()


def test_a_second_client_in_the_process_does_not_repeat_log_records(cluster, caplog):
    job = Job().map(lambda _, n: logging.getLogger("work").warning("record %s", n))
    with Client(cluster.scheduler.address, set_as_default=False) as second:
        job.run([1], client=second)
        job.run([2], client=cluster)
    assert [r.message for r in caplog.records if r.name == "work"] == ["record 1", "record 2"]


@contextmanager
def one_worker_with(client, module, name, value):
    def change(value):
        old = getattr(sys.modules[module], name)
        setattr(sys.modules[module], name, value)
        return old

    total.run(PAIRS, client=client)
    workers = [min(client.nthreads())]
    [old] = client.run(change, value, workers=workers).values()
    try:
        yield workers[0]
    finally:
        client.run(change, old, workers=workers)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (("sys", "hexversion", 0x030A04F0), r"runs Python 3\.10 and this program runs 3\.1"),
        (
            ("daskmr.core.version", "__version__", "0.0.1"),
            r"has daskmr 0\.0\.1 and this program has",
        ),
    ],
)
def test_another_version_is_refused_before_any_task(cluster, change, message):
    with (
        one_worker_with(cluster, *change) as worker,
        Client(cluster.scheduler.address, set_as_default=False) as client,
        pytest.raises(ClusterError, match=f"the worker {worker} {message}"),
    ):
        total.explain(PAIRS, client=client)


def test_a_worker_of_another_version_that_joins_later_is_refused(cluster):
    with (
        one_worker_with(cluster, "sys", "hexversion", 0x030A04F0) as worker,
        dask.annotate(workers=[worker]),
        pytest.raises(ClusterError, match=r"Python 3\.10"),
    ):
        total.run(PAIRS, client=cluster)


WHOLE_CLUSTER = """
from distributed import LocalCluster
options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "protocol": "tcp"}
cluster = LocalCluster(n_workers=1, threads_per_worker=2, processes=False, **options)
print(cluster.scheduler_address, flush=True)
input()
"""


def test_a_scheduler_that_dies_in_mid_job_is_reported(caplog):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", WHOLE_CLUSTER], **pipes) as process:
        address = process.stdout.readline().strip()
        with dask.config.set({"daskmr.connect-timeout": "10s"}):
            client = connection.connect(address)
        assert total.run(PAIRS, client=address).to_dict() == {"a": 3}
        for given in address, client:
            with pytest.raises(ClusterError, match=f"scheduler at {address} was lost"):
                Job().map(lambda *_: os._exit(1)).run([1], client=given)
    with pytest.raises(ClusterError, match="cannot reach"):
        total.run(PAIRS, client=address)
    assert not [record for record in caplog.records if record.name == "distributed.client"]


def test_the_span_of_a_job_is_not_on_the_users_own_dask_code(cluster):
    seen = (dict(dask.get_annotations()) for _ in range(1))
    assert list(Job().run(seen, client=cluster)) == [(0, {})]


def test_a_job_runs_over_tls_and_only_with_the_certificate(tmp_path):
    security = TidySecurity.temporary()
    files = {"ca-file": security.tls_ca_file, "client.cert": security.tls_client_cert}
    files["client.key"] = security.tls_client_key
    settings = {"daskmr.connect-timeout": "10s"}
    for name, text in files.items():
        (tmp_path / name).write_text(text)
        settings[f"distributed.comm.tls.{name}"] = str(tmp_path / name)
    # Large enough to be supplied by the driver, and to pass through files that workers serve.
    pairs = [("a", f"{n:01000}") for n in range(8000)]
    job = Job().reduce(lambda key, values: [(key, sum(map(int, values)))])
    with LocalCluster(
        n_workers=1,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
        protocol="tls://",
        security=security,
    ) as secured:
        address = secured.scheduler_address
        assert address.startswith("tls://")
        with pytest.raises(ClusterError, match=r"distributed\.comm\.tls"):
            total.run(PAIRS, client=address)
        with pytest.raises(ClusterError, match="cannot reach"):
            total.run(PAIRS, client=address.replace("tls", "tcp"))
        with dask.config.set(settings):
            result = job.run(from_pairs(pairs), client=address, memory="1MB", partitions=1)
            connection.connect(address).close()
    assert result.to_dict() == {"a": sum(range(8000))}
