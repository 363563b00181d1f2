"""A notebook's cells can run again without doubling the steps that they add."""

import sys

import pytest
from IPython.core.interactiveshell import InteractiveShell
from traitlets.config import Config

from daskmr import MapReduceTask

TASK = "import daskmr; t = daskmr.MapReduceTask(verbose=False, workers=1)\n"


@pytest.fixture
def notebook(tmp_path, monkeypatch):
    """Runs cells in IPython, and returns the value that the last one leaves in `answer`."""
    monkeypatch.setitem(sys.modules, "__main__", sys.modules["__main__"])
    monkeypatch.setattr(InteractiveShell, "init_virtualenv", lambda self: None)
    config = Config({"HistoryManager": {"enabled": False}})
    shell = InteractiveShell.instance(config=config, ipython_dir=str(tmp_path))

    def run(*cells):
        for cell in cells:
            shell.run_cell(cell, store_history=True).raise_error()
        return shell.user_ns.get("answer")

    yield run
    shell.cleanup()
    InteractiveShell.clear_instance()


def step(name, letter=None, block="t"):
    return f"@{block}.map\ndef {name}(key, text): yield key, text + {letter or name!r}\n"


def loop(letter):
    return "r = t.repeated(2)\n" + step("x", letter, "r")


def unnamed(letter):
    return f"t.map(lambda key, text: [(key, text + {letter!r})])\n"


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        ([step("a"), step("b"), step("a")], "ab"),
        ([step("a"), step("b"), step("a", "A")], "Ab"),
        ([step("a") + step("a", "b")], "ab"),
        ([step("a") + step("a", "b"), step("c"), step("a", "A") + step("a", "B")], "ABc"),
        ([step("a") + step("c"), step("d"), step("a") + step("b") + step("c")], "abcd"),
        ([step("b"), step("d"), step("a") + step("b") + step("c")], "abcd"),
        ([step("a") + step("b"), step("b") + step("a")], "ba"),
        ([step("a"), step("b"), step("c"), step("a", "A") + step("c", "C")], "AbC"),
        ([loop("a"), step("b"), loop("A")], "AAb"),
        ([unnamed("a"), unnamed("b"), unnamed("a")], "ab"),
        ([step("a"), step("b"), "t.map(a)"], "aba"),
    ],
)
def test_a_cell_that_runs_again_replaces_its_steps(notebook, cells, expected):
    assert notebook(TASK, *cells, "answer = t([''])") == [(0, expected)]


def test_one_line_says_what_became_of_a_step_whose_name_was_taken(notebook, capsys):
    notebook(TASK, step("a"), unnamed("b"), step("a"), unnamed("c"))
    assert notebook("answer = [step.number for step in t.to_job().steps]") == [1, 2, 3]
    assert capsys.readouterr().err == (
        "daskmr: map a replaces what an earlier cell added\n"
        "daskmr: map lambda is added beside an earlier cell's of that name\n"
    )


def test_a_pipeline_replaces_its_steps_too(notebook):
    mapper = "@p.map\ndef scaled(n): daskmr.emit('all', n * {})"
    reducer = "p.reduce(lambda key, numbers: sum(numbers))"
    notebook("import daskmr; p = daskmr.process(workers=1)", mapper.format(2), reducer)
    assert notebook(mapper.format(10), reducer, "answer = list(p.run([1, 2]))") == [("all", 30)]


def test_a_script_keeps_two_steps_of_one_name(capsys):
    t = MapReduceTask(verbose=False, workers=1)
    exec(step("a"), {"t": t})
    exec(step("a", "b"), {"t": t})
    assert t([""]) == [(0, "ab")] and not capsys.readouterr().err
