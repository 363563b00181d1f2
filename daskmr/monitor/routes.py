"""The live page, as a module for Dask's ``distributed.scheduler.http.routes`` setting.

The page polls for the cards that have changed since it last asked. They are drawn and escaped here.
"""

from __future__ import annotations

import secrets
from itertools import islice, takewhile
from typing import Any

from tornado.web import HTTPError, RequestHandler

from daskmr.engine.cluster.extending import add_to_menu, serve_routes
from daskmr.monitor.history import Entry, History
from daskmr.monitor.pages import render

#: How many ended jobs a page starts with.
PAGE_JOBS = 20


def history_of(scheduler: Any) -> History:
    """Return the jobs of ``scheduler``, which from now on has the page in its menu."""
    add_to_menu(scheduler, "daskmr")
    return History.of(scheduler)


def add_page(scheduler: Any) -> None:
    """Give the page to a scheduler that may have started without it."""
    History.of(scheduler, is_added=serve_routes(scheduler, __name__))
    add_to_menu(scheduler, "daskmr")


class _Jobs(RequestHandler):
    """Finds the cards for an address, which may have ``job=``, or ``q=`` and ``before=``."""

    def initialize(self, dask_server: Any = None) -> None:
        self._history = history_of(dask_server)

    def set_default_headers(self) -> None:
        self.set_header("Cache-Control", "no-store")
        self.set_header("Referrer-Policy", "no-referrer")

    def _moment(self, name: str) -> float:
        try:
            return float(self.get_query_argument(name, "") or 0)
        except ValueError:
            raise HTTPError(400, f"{name}= takes a number") from None

    def _view(self) -> dict[str, Any]:
        history, after, before = self._history, self._moment("after"), self._moment("before")
        job, query = self.get_query_argument("job", ""), self.get_query_argument("q", "")
        live, older = history.now_live(), None
        # The page has these cards as live, so it must hear of their end however long ago that was.
        watched = {each: history.get(each) for each in [*self.get_query_arguments("live"), job]}
        entries = [entry for entry in watched.values() if entry]
        if not job:
            ended = takewhile(lambda e: e.changed > after, reversed(history.ended.values()))
            matching = (e for e in ended if (not before or e.order < before) and e.matches(query))
            entries += [entry for entry in live if not before and entry.matches(query)]
            entries += (page := list(islice(matching, PAGE_JOBS)))
            older = page[-1].order if next(matching, None) else None
        changed = {entry.id: entry for entry in entries if entry.changed > after}
        running = sum(entry.state == "running" for entry in live)
        counts = {"running": running, "queued": len(live) - running, "ended": len(history.ended)}
        return {
            "after": history.changed,
            "cards": [_card(entry, is_whole=bool(job)) for entry in changed.values()],
            "unknown": [each for each, entry in watched.items() if each and not entry],
            "older": older,
            "status": ", ".join(f"{n:,} {s}" for s, n in counts.items() if n or s == "running"),
        }


def _card(entry: Entry, is_whole: bool) -> str:
    return render("card", job=entry.figures(), entry=entry, is_whole=is_whole)


class _Page(_Jobs):
    def get(self) -> None:
        nonce, view = secrets.token_hex(16), self._view()
        self.set_header(
            "Content-Security-Policy",
            "default-src 'none'; style-src 'unsafe-inline'; img-src data:; connect-src 'self'; "
            f"form-action 'self'; base-uri 'none'; script-src 'nonce-{nonce}'",
        )
        if view["unknown"]:
            self.set_status(404)
        asked = {name: self.get_query_argument(name, "") for name in ("job", "q", "before")}
        self.write(render("live", nonce=nonce, **asked, **view))


class _Cards(_Jobs):
    def get(self) -> None:
        self.write(self._view())


class _WithoutSlash(RequestHandler):
    def get(self) -> None:
        # Relative, so that it also works behind a proxy that adds a prefix.
        self.redirect(f"../daskmr?{self.request.query}".removesuffix("?"))


routes: list[tuple[str, type[RequestHandler], dict[str, Any]]] = [
    ("daskmr", _Page, {}),
    ("daskmr/", _WithoutSlash, {}),
    (r"daskmr-cards\.json", _Cards, {}),
]
