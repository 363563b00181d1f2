import pytest

from daskmr.engine import planning
from daskmr.runtime.loops import buffering, converting
from tests.columnar.conftest import load, text  # noqa: F401


@pytest.fixture(autouse=True)
def small_jobs_are_large(monkeypatch):
    """In this process, a few pairs make a sample and a batch."""
    monkeypatch.setattr(planning, "COMPILE_BYTES", 0)
    monkeypatch.setattr(converting, "SAMPLE_PAIRS", 40)
    monkeypatch.setattr(buffering, "_MOST_PAIRS", 50)
    monkeypatch.setattr("daskmr.memory.budget.BATCH_BYTES", 300)


@pytest.fixture(autouse=True)
def nothing_is_compiled(monkeypatch):
    """Every callback stays in Python, whatever the compiler could do."""
    target = "daskmr.columnar.compiler.planning.compile_stages"
    monkeypatch.setattr(target, lambda stages, *_, **__: list(stages))
