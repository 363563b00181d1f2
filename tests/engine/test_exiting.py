"""The driver skips the freeing of its objects at exit only if none of them would act on it."""

import gzip

import pytest

from tests.engine.local.test_processes import run

START = """
import atexit, gc, os, sys, warnings
from daskmr.engine.exiting import shorten_exit

def unused():
    yield

warnings.simplefilter("ignore", ResourceWarning)
# The function has globals of its own, so that it does not keep the script's alive.
report = "lambda *_: ending() and frozen() > 1000 and write(1, b' skipped')"
names = {"ending": sys.is_finalizing, "frozen": gc.get_freeze_count, "write": os.write}
gc.callbacks.append(eval(report, names))
"""
WRITE = "open('out', 'w', encoding='utf-8')"
SAVE = "os.write(os.open('out', os.O_CREAT | os.O_WRONLY), b'kept')"


def exit_after(folder, code):
    return run(folder, f"{START}\n{code}\natexit.register(shorten_exit)")


def test_the_work_is_skipped_after_a_job_and_what_was_printed_is_kept(tmp_path, monkeypatch):
    monkeypatch.delenv("PYTHONUNBUFFERED", raising=False)
    code = f"""
from daskmr import Job
Job().map(lambda key, value: [(value, 1)]).run([0], workers=1)
with {WRITE} as closed:
    waiting, original = unused(), sys.stdout
    print("kept", end="")
    sys.stdout = None
"""
    assert run(tmp_path, START + code).startswith("kept skipped")


@pytest.mark.parametrize(
    "code",
    [
        f"file = {WRITE}; file.write('kept')",
        f"files = []; atexit.register(lambda: files.append({WRITE}) or files[0].write('kept'))",
        f"class Saver:\n def __del__(self): {SAVE}\nsaver = Saver(); saver.cycle = saver",
        f"def saver():\n try: yield\n finally: {SAVE}\nnext(waiting := saver())",
    ],
    ids=["file", "exit handler", "finalizer", "generator"],
)
def test_an_object_with_work_left_is_freed_as_usual(code, tmp_path):
    assert exit_after(tmp_path, code) == ""
    assert (tmp_path / "out").read_bytes() == b"kept"


def test_compiled_code_that_may_hold_output_is_freed_as_usual(tmp_path):
    code = "import pyarrow\nfile = pyarrow.output_stream('out.gz')\nfile.write(b'kept')"
    assert exit_after(tmp_path, code) == ""
    assert gzip.decompress((tmp_path / "out.gz").read_bytes()) == b"kept"
