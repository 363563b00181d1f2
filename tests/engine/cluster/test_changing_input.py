"""A result that Dask computes again, after its input has changed."""

import os
from http.server import BaseHTTPRequestHandler

import psutil
import pytest

from daskmr import InputError, Job
from tests.io.servers import serving


def test_a_lost_result_comes_back_unchanged_or_not_at_all(
    expendable, results_stay, eventually, tmp_path
):
    """One test for all, since workers take seconds to come back."""
    pages = {"/steady": b"a\nb\n", "/live": b"a\nb\n"}

    class Unversioned(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.end_headers()
            self.wfile.write(pages[self.path])

    def lines(result):
        return [line for _, line in result]

    def run(source):
        return Job().run(source, client=expendable)

    files = {"rewritten": "a\nb\n", "grown": "a\nb\n", "completed": "a\nb"}
    for name, content in files.items():
        (tmp_path / name).write_text(content)
    with serving(Unversioned) as host:
        results = {name: run(tmp_path / name) for name in files}
        results |= {name[1:]: run(f"http://{host}{name}") for name in pages}
        assert list(map(lines, results.values())) == [["a", "b"]] * 5

        for name, content in zip(files, ["c\nd\n", "a\nb\nc\n", "a\nbc\n"]):
            (tmp_path / name).write_text(content)
        pages["/live"] = b"c\nd\n"
        before = expendable.run(os.getpid)
        for pid in before.values():
            psutil.Process(pid).kill()
        eventually(lambda: not before.keys() & expendable.nthreads().keys())

        assert lines(results["grown"]) == lines(results["steady"]) == ["a", "b"]
        for name in "rewritten", "completed", "live":
            with pytest.raises(InputError, match=f"{name}: this is not the file that the job"):
                lines(results[name])
