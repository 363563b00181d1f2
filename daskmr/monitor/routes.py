"""The live page, as a module for Dask's ``distributed.scheduler.http.routes`` setting.

It keeps no state: it shows the digests that drivers have logged as events on the scheduler.
"""

from __future__ import annotations

import functools
import json
import secrets
import time
from typing import Any

from tornado.web import RequestHandler

from daskmr.monitor.observers import ENDED, RUNNING
from daskmr.monitor.pages import render

_RECENT_JOBS = 20
# A driver logs its job twice a second, and one that was killed logs no end.
_SILENT_SECONDS = 30


@functools.lru_cache(maxsize=4 * _RECENT_JOBS)
def _card(digest: str, silent: bool) -> str:
    job = json.loads(digest)
    return render("card", job={**job, "state": "silent"} if silent else job)


def cards(scheduler: Any, now: float) -> list[dict[str, Any]]:
    """Draw the running jobs and then the recent ones, each kind with its newest first."""
    ended, running = (
        {event["id"]: (logged, event["digest"]) for logged, event in scheduler.get_events(topic)}
        for topic in (ENDED, RUNNING)
    )
    latest, unended = running | ended, running.keys() - ended.keys()
    active = {job for job in unended if now - latest[job][0] < _SILENT_SECONDS}
    shown = sorted(active, key=lambda job: -json.loads(latest[job][1])["started"])
    shown += sorted(latest.keys() - active, key=lambda job: -latest[job][0])[:_RECENT_JOBS]
    silent = unended - active
    return [
        {"id": job, "running": job in active, "html": _card(latest[job][1], job in silent)}
        for job in shown
    ]


class _Page(RequestHandler):
    def get(self) -> None:
        nonce = secrets.token_hex(16)
        self.set_header(
            "Content-Security-Policy",
            "default-src 'none'; style-src 'unsafe-inline'; img-src data:; connect-src 'self'; "
            f"script-src 'nonce-{nonce}'",
        )
        self.write(render("live", nonce=nonce))


class _Cards(RequestHandler):
    def initialize(self, dask_server: Any = None) -> None:
        self._scheduler = dask_server

    def get(self) -> None:
        self.write({"cards": cards(self._scheduler, time.time())})


routes: list[tuple[str, type[RequestHandler], dict[str, Any]]] = [
    ("daskmr", _Page, {}),
    (r"daskmr-cards\.json", _Cards, {}),
]
