"""Real clusters for tests, bound to the loopback address."""

import logging
from contextlib import contextmanager

#: Dask's settings for a cluster that stays up between tests. By default it watches itself so
#: closely that it takes a tenth of a core while it has nothing to do.
RESTFUL = {
    "distributed.worker.profile.enabled": False,
    "distributed.worker.memory.monitor-interval": "1s",
    "distributed.admin.tick.interval": "1s",
    "distributed.admin.system-monitor.interval": "5s",
    # Each worker reads its driver's log of events every two seconds.
    "distributed.admin.low-level-log-length": 200,
}


@contextmanager
def loopback_cluster(workers=2, security=None, **options):
    import dask
    from distributed import Client, Nanny, Scheduler, SpecCluster

    scheduler = {"host": "127.0.0.1", "port": 0, "dashboard_address": "127.0.0.1:0"}
    worker = {"host": "127.0.0.1", "nthreads": 1, "dashboard_address": "127.0.0.1:0"}
    worker |= {"silence_logs": logging.CRITICAL, **options}
    if security:
        for server in scheduler, worker:
            server |= {"security": security, "protocol": "tls://"}
        worker |= dict.fromkeys(("preload", "preload_nanny"), ("daskmr.engine.cluster.tls",))
    seeded = {
        f"worker-{n}": {"cls": Nanny, "options": {**worker, "env": {"PYTHONHASHSEED": str(n + 1)}}}
        for n in range(workers)
    }
    levels = {handler: handler.level for handler in logging.root.handlers}
    with (
        # Or the cluster would retire a worker that a test has killed twice, 15 s apart.
        dask.config.set({"distributed.deploy.lost-worker-timeout": "1h"}),
        dask.config.set(RESTFUL),
        SpecCluster(
            seeded,
            {"cls": Scheduler, "options": {**scheduler, "dashboard": False}},
            {"cls": Nanny, "options": worker},
            silence_logs=logging.CRITICAL,
            security=security,
        ) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        # Dask has silenced pytest's handlers along with its own.
        for handler, level in levels.items():
            handler.setLevel(level)
        if workers:
            client.wait_for_workers(workers)
        yield client
