from contextlib import ExitStack

import pytest

from tests.clusters import loopback_cluster


@pytest.fixture(params=["pool", "cluster"])
def on_workers(request):
    """The options that run a job on the pool, and on a cluster."""
    if request.param == "cluster":
        return {"client": request.getfixturevalue("cluster")}
    return {"workers": 2}


@pytest.fixture(scope="package")
def two_threads():
    """A Client of one worker that runs two tasks at once, in UTF-8 mode."""
    with ExitStack() as stack:
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("PYTHONUTF8", "1")
            client = stack.enter_context(loopback_cluster(workers=1, nthreads=2))
        yield client
