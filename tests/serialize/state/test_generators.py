"""The generators that modules hide."""

import importlib
import sys
import threading
import time

from daskmr.serialize.state import generators

SLOW = "import random as own, time\ntime.sleep(0.2)\nrandom = own.Random().random\n"


def test_a_module_that_another_thread_is_importing_is_waited_for(tmp_path, monkeypatch):
    (tmp_path / "slow_random.py").write_text(SLOW)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(generators, "MODULES", ("slow_random",))
    thread = threading.Thread(target=importlib.import_module, args=("slow_random",))
    thread.start()
    try:
        while "slow_random" not in sys.modules:
            time.sleep(0.001)
        assert list(generators.script_seeds()) == ["slow_random"]
    finally:
        thread.join()
        del sys.modules["slow_random"]
