import os
from collections import Counter
from contextlib import suppress
from pathlib import Path

import pytest

from daskmr.core.context import current


@pytest.fixture(autouse=True)
def unhurried(monkeypatch):
    """However slow the machine is, a task stops only where a test says."""
    monkeypatch.setattr("daskmr.engine.checkpoints.resuming.SAVE_SECONDS", 10.0**6)


class Witness:
    """Notes calls, and makes one fail. It does so through files, so its own value never changes."""

    def __init__(self, folder):
        self.folder = str(folder)

    def call(self, role, item, *, stops=False):
        """In a callback. If it ``stops``, its task ends after this record, as if time were up."""
        with suppress(FileNotFoundError):
            # A checkpoint does not hear this call, just as it cannot see a service.
            os.utime(f"{self.folder}/fail {role} {item}")
            raise ConnectionError("the service is down")
        with open(f"{self.folder}/calls", "a") as file:
            file.write(f"{role} {item}\n")
        if stops and (gate := current().gate):
            gate.close(1)

    def fail_at(self, role, item):
        Path(self.folder, f"fail {role} {item}").touch()

    def calls(self):
        """Return how often each role has been called since last time, and mend any failure."""
        (log := Path(self.folder, "calls")).touch()
        found = Counter(line.split()[0] for line in log.read_text().splitlines())
        for path in log, *Path(self.folder).glob("fail *"):
            path.unlink()
        return dict(found)


@pytest.fixture
def witness(tmp_path):
    return Witness(tmp_path)


@pytest.fixture
def work(tmp_path):
    return tmp_path / "work"


@pytest.fixture
def said(capsys, work):
    """Returns what daskmr has said of the checkpoint since last time, but for that it goes on."""

    def said():
        lines = capsys.readouterr().err.splitlines()
        news = (line.partition(f"checkpoint {work}: ")[2] for line in lines)
        return [each for each in news if each and not each.startswith("going on")]

    return said
