"""Reading from a web server."""

import gzip
import os
import sys
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, SimpleHTTPRequestHandler
from pathlib import Path

import aiohttp
import pytest

from daskmr import InputError, Job, read_text
from daskmr.core.context import own_task
from daskmr.io.files import remote
from daskmr.io.formats.paths import read_paths
from tests.io.servers import serving


class Labelling(SimpleHTTPRequestHandler):
    """Says that every file is encoded with gzip, as many servers do of a .gz file."""

    def end_headers(self):
        self.send_header("Content-Encoding", "gzip")
        super().end_headers()


class Slow(BaseHTTPRequestHandler):
    """Sends eight lines, with a pause of a twentieth of a second after each."""

    def do_HEAD(self):
        self.send_response(200)
        self.send_header("Content-Length", "16")
        self.end_headers()

    def do_GET(self):
        self.do_HEAD()
        with suppress(OSError):
            for _ in range(8):
                self.wfile.write(b"a\n")
                time.sleep(0.05)


class Silent(Slow):
    """Sends one of its eight lines, and then waits until the client hangs up."""

    def do_GET(self):
        self.do_HEAD()
        with suppress(OSError):
            self.wfile.write(b"a\n")
            self.rfile.read()


def test_only_silence_times_out_and_not_a_long_download(files, monkeypatch):
    monkeypatch.setattr(aiohttp.client, "DEFAULT_TIMEOUT", aiohttp.ClientTimeout(total=0.2))
    with serving(Slow) as host:
        assert files.records(read_text(f"http://{host}/f")) == ["a"] * 8
    monkeypatch.setattr(remote, "_SILENCE_SECONDS", 0.02)
    with serving(Silent) as host, pytest.raises(InputError, match="/f: cannot be read"):
        files.records(read_text(f"http://{host}/f"))


def test_a_file_that_the_server_calls_encoded_is_decoded_once(files):
    data = gzip.compress(b"a\nb\n")
    with serving(Labelling) as host, own_task():
        for name in files.make("f.txt.gz", data), files.make("f.txt", data):
            assert files.records(read_text(f"http://{host}/{name}")) == ["a", "b"]
        (copy,) = files.records(read_paths(f"http://{host}/f.txt.gz"))
        assert Path(copy).read_bytes() == data


def test_a_job_reads_a_url(files, where):
    files.make("f.gz", gzip.compress(b"a\n"))
    with serving(Labelling) as host:
        assert [line for _, line in Job().run(f"http://{host}/f.gz", **where)] == ["a"]


def test_the_index_page_of_a_folder_is_not_data(files):
    files.make("logs/a.txt", "a")
    files.make("logs/page.html", "<p>")
    with serving(SimpleHTTPRequestHandler) as host:
        for url in f"http://{host}/logs/", f"http://{host}/logs", f"http://{host}":
            with pytest.raises(InputError, match="a folder's index page"):
                read_text(url).size()
        assert files.records(read_text(f"http://{host}/logs/*.txt")) == ["a"]
        assert files.records(read_text(f"http://{host}/logs/page.html")) == ["<p>"]


def test_a_file_that_changes_on_the_server_is_refused(files):
    os.utime(files.make("f", "a\n"), (1000, 1000))
    with serving(SimpleHTTPRequestHandler) as host:
        source = read_text(f"http://{host}/f").pinned()
        files.make("f", "b\n")
        with pytest.raises(InputError, match="its Last-Modified is different"):
            files.records(source)


def test_a_page_that_is_made_on_demand_is_read(files):
    os.utime(files.make("f", "a\n"), (time.time() + 10,) * 2)
    with serving(SimpleHTTPRequestHandler) as host:
        source = read_text(f"http://{host}/f").pinned()
        os.utime("f", (time.time() + 20,) * 2)
        assert files.records(source) == ["a"]


def test_a_missing_package_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "aiohttp", None)
    with serving(Slow) as host, pytest.raises(InputError, match=r"pip install 'daskmr\[http\]'"):
        read_text(f"http://{host}/f").size()
