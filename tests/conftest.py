import atexit
import compileall
import gc
import importlib
import os
import signal
import sqlite3  # noqa: F401  (In conda's Python, it must load its C++ library before a wheel does.)
import sys
import tempfile

import pytest
from hypothesis import HealthCheck, settings

from tests.clusters import loopback_cluster

settings.register_profile(
    "daskmr",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("daskmr")
# A suite started in the background inherits a deaf ear for Ctrl-C, and would pass it on.
signal.signal(signal.SIGINT, signal.default_int_handler)
os.environ.pop("DASK_SCHEDULER_ADDRESS", None)
os.environ["DASK_DASKMR__DASHBOARD_PORT"] = "0"
# Warnings are errors in the workers and scripts that tests start too.
os.environ["PYTHONWARNINGS"] = "error"
# The cycle collector's default pace suits a far smaller process.
gc.set_threshold(50_000)


def is_roomy(folder):
    """Tell whether the suite's files fit in a folder, and can be run there."""
    system = os.statvfs(folder)
    return system.f_bavail * system.f_frsize > 4e9 and not system.f_flag & os.ST_NOEXEC


# The suite's jobs remove tens of thousands of folders, and some disks take 2 ms for each.
if sys.platform == "linux" and os.access("/dev/shm", os.W_OK) and is_roomy("/dev/shm"):
    os.environ.setdefault("TMPDIR", "/dev/shm")
    tempfile.tempdir = None


def pytest_configure(config):
    """Where Python writes no bytecode, each of hundreds of processes would compile daskmr."""
    compileall.compile_dir(config.rootpath / "daskmr", quiet=2)


def pytest_collection_finish():
    """The tests and their libraries stay to the end, so the cycle collector can pass them over."""
    gc.freeze()


def pytest_sessionfinish():
    """After pytest's own last collection, exit handlers and Python would make several more."""
    atexit.register(gc.freeze)


@pytest.fixture(autouse=True)
def untimed(monkeypatch):
    """In this process, the speed of a busy machine does not decide which path a test takes."""
    monkeypatch.setattr("daskmr.runtime.compiled.path_choice.UNTIMED_SECONDS", float("inf"))
    monkeypatch.setattr("daskmr.engine.balancing.SLOW_SECONDS", float("inf"))


@pytest.fixture(scope="session")
def cluster():
    """A Client, not the default one, of two workers with different hash seeds."""
    with loopback_cluster() as client:
        yield client


@pytest.fixture(params=["in-process", "pool", "cluster"])
def where(request):
    """The options that run a job in each of the three places."""
    if request.param == "cluster":
        return {"client": request.getfixturevalue("cluster")}
    return {"workers": 1 if request.param == "in-process" else 2}


@pytest.fixture
def project(tmp_path, monkeypatch):
    """Writes modules, whose names start with `own`, in a folder on the script's path alone."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def write(**modules):
        for name, text in modules.items():
            file = tmp_path / f"{name.replace('_dot_', '/')}.py"
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(text)
        importlib.invalidate_caches()

    yield write
    for name in [name for name in sys.modules if name.startswith("own")]:
        del sys.modules[name]
