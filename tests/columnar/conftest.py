import importlib.util
import itertools
import sys
import textwrap

import pytest

from daskmr.engine import planning
from daskmr.runtime.compiled import arguments


@pytest.fixture(autouse=True)
def compile_small_inputs(monkeypatch):
    monkeypatch.setattr(planning, "COMPILE_BYTES", 0)


@pytest.fixture
def small_batches(monkeypatch):
    """In this process, a few lines make a batch."""
    monkeypatch.setattr(arguments, "JOINED_BYTES", 300)
    monkeypatch.setattr("daskmr.memory.budget.BATCH_BYTES", 150)


@pytest.fixture
def load(tmp_path):
    """Turn source text into a module that has a real file."""
    numbers = itertools.count()

    def load(source):
        path = tmp_path / f"mappers_{next(numbers)}.py"
        path.write_text(textwrap.dedent(source), encoding="utf-8")
        spec = importlib.util.spec_from_file_location(path.stem, path)
        module = importlib.util.module_from_spec(spec)
        # Or a dataclass's methods have no module, and pickling searches all others for them.
        with pytest.MonkeyPatch.context() as patch:
            patch.setitem(sys.modules, spec.name, module)
            spec.loader.exec_module(module)
        return module

    return load


@pytest.fixture
def text(tmp_path):
    """Write lines to a new file."""
    numbers = itertools.count()

    def text(lines, suffix=".txt"):
        path = tmp_path / f"input_{next(numbers)}{suffix}"
        path.write_bytes("".join(f"{line}\n" for line in lines).encode("utf-8", "surrogateescape"))
        return str(path)

    return text
