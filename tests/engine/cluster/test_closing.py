"""A worker that closes does not race its own clean-up."""

import threading
import time

from distributed import Client

from daskmr.engine.cluster import serving


def test_a_worker_waits_for_the_files_that_are_being_removed(tmp_path, monkeypatch):
    started, ended = threading.Event(), threading.Event()

    def remove(place):
        started.set()
        time.sleep(0.3)
        ended.set()

    monkeypatch.setattr(serving, "remove", remove)
    options = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": None}
    with Client(processes=False, n_workers=1, set_as_default=False, **options) as client:
        [worker] = client.cluster.workers.values()
        serving.BlockServer.of(worker).lease("a key that is forgotten", str(tmp_path))
        assert started.wait(30)
        client.sync(worker.close)
        assert ended.is_set()
