import importlib
import sys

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
    """A Client of one worker that runs two tasks at once."""
    with loopback_cluster(workers=1, nthreads=2) as client:
        yield client


@pytest.fixture
def project(tmp_path, monkeypatch):
    """Writes modules, whose names start with `own_`, in a folder on the script's path."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def write(**modules):
        for name, text in modules.items():
            (tmp_path / f"{name}.py").write_text(text)
        importlib.invalidate_caches()

    yield write
    for name in [name for name in sys.modules if name.startswith("own_")]:
        del sys.modules[name]
