"""The entries of a sitemap, from the pages that an access log shows to be alive."""

import math
import posixpath
import re
from datetime import datetime
from typing import Any
from urllib.parse import urlsplit
from xml.sax.saxutils import escape

from benchmarks.everyday.mrjob import MRJob, Pairs

REQUEST = re.compile(r'\[(?P<time>[^\]]+)\] "(?P<method>[A-Z]+) (?P<url>\S+) [^"]*" (?P<code>\d+)')
ASSETS = {".css", ".js", ".png", ".jpg", ".ico"}
DISALLOWED = ("/search", "/admin", "/cart")
GONE = {301, 404, 410}


class Sitemap(MRJob):
    def configure_args(self) -> None:
        super().configure_args()
        self.add_passthru_arg("--site", default="https://shop.example")

    def mapper(self, _: None, line: str) -> Pairs:
        request = REQUEST.search(line)
        if not request:
            self.increment_counter("log", "unreadable lines")
            return
        path = urlsplit(request["url"]).path
        if request["method"] != "GET" or path.startswith(DISALLOWED):
            return
        if posixpath.splitext(path)[1] in ASSETS:
            return
        code = int(request["code"])
        if code < 500:  # an outage says nothing about the page
            when = datetime.strptime(request["time"], "%d/%b/%Y:%H:%M:%S %z")
            yield path.rstrip("/") or "/", (when.isoformat(), code)

    def reducer(self, path: str, requests: Any) -> Pairs:
        requests = list(requests)
        _, latest_code = max(requests)
        served = [when for when, code in requests if code == 200]
        if latest_code in GONE or not served:
            self.increment_counter("pages", "left out")
            return
        priority = min(1.0, 0.3 + 0.2 * math.log10(len(served)))
        entry = (
            f"<url><loc>{escape(self.options.site + path)}</loc>"
            f"<lastmod>{max(served)[:10]}</lastmod>"
            f"<priority>{priority:.1f}</priority></url>"
        )
        yield path, entry
