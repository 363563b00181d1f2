"""Text that a callback opens with no ``encoding=`` is read and written as in the script."""

import builtins
import gzip
import io
import locale
import subprocess
import sys
from contextlib import ExitStack
from io import TextIOWrapper

import pytest

from daskmr import Job, JobError

TEXT = "é"


@pytest.fixture
def on_windows(monkeypatch):
    """Makes the script's default that of Windows, which no locale of a worker's can give."""
    if sys.flags.utf8_mode:
        pytest.skip("UTF-8 mode fixes the default")
    monkeypatch.setattr(locale, "getencoding", lambda: "cp1252")


def read_in_every_way(_, path):
    with open(path) as plain, open(path, "rb") as binary, gzip.open(f"{path}.gz", "rt") as packed:
        yield "open", plain.read()
        yield "gzip", packed.read()
        yield "wrapper", io.TextIOWrapper(io.BytesIO(data := binary.read())).read()
        yield "captured wrapper", TextIOWrapper(io.BytesIO(data)).read()
        assert isinstance(plain, io.TextIOWrapper) and not isinstance(binary, io.TextIOWrapper)
    yield "pathlib", path.read_text()
    yield "decode", data.decode(locale.getpreferredencoding(False))
    # Code that spelled this name would be refused, since the fixture has replaced the function.
    yield "locale", data.decode(getattr(locale, "GETENCODING".lower())())
    echo = [sys.executable, "-S", "-c", f"import os; os.write(1, {data!r})"]
    yield "subprocess", subprocess.check_output(echo, text=True)


def test_a_callback_gets_the_scripts_default(cluster, two_threads, on_windows, tmp_path):
    (path := tmp_path / "in").write_bytes(TEXT.encode("cp1252"))
    (tmp_path / "in.gz").write_bytes(gzip.compress(path.read_bytes()))
    for client in cluster, two_threads:
        found = Job().map(read_in_every_way).run([path], client=client).to_dict()
        assert len(found) == 8 and set(found.values()) == {TEXT}
        restored = client.run(lambda: (repr(builtins.open), repr(io.TextIOWrapper)))
        assert set(restored.values()) == {(repr(open), repr(TextIOWrapper))}


def test_an_encoding_that_a_callback_names_is_kept(cluster, on_windows, tmp_path):
    def write(name, encoding):
        with open(tmp_path / str(name), "w", -1, encoding) as file:
            yield name, file.write(TEXT)

    Job().map(write).run([None, "locale", "utf-8"], client=cluster)
    assert [(tmp_path / name).read_bytes() for name in "012"] == [b"\xe9", b"\xe9", b"\xc3\xa9"]


@pytest.mark.skipif(sys.platform == "win32" or sys.flags.utf8_mode, reason="the default is fixed")
def test_a_worker_in_utf8_mode_fails_where_the_script_would(two_threads, tmp_path):
    (path := tmp_path / "in").write_bytes(TEXT.encode())
    assert all(two_threads.run(lambda: sys.flags.utf8_mode).values())
    job = Job().map(lambda key, path: [(key, path.read_text())])
    with ExitStack() as stack:
        stack.callback(locale.setlocale, locale.LC_CTYPE, locale.setlocale(locale.LC_CTYPE))
        locale.setlocale(locale.LC_CTYPE, "C")
        for where in {"workers": 1}, {"client": two_threads}:
            with pytest.raises(JobError, match="'ascii' codec can't decode"):
                job.run([path], **where)


def test_a_checkpoint_still_hears_of_the_files_that_are_opened(cluster, on_windows, tmp_path):
    def look_up(key, name):
        with open(f"{tmp_path}/{name}.txt") as file:
            yield key, file.read()

    for text in "old", "new":
        (tmp_path / "rates.txt").write_text(text)
        result = Job().map(look_up).run(["rates"], client=cluster, checkpoint=tmp_path / "saved")
        assert result.to_dict() == {0: text}
