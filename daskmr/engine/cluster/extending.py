"""On a scheduler: listening to its events, and adding a page to its dashboard.

Dask has no public way to add to its menu, or to serve a page once it has started. So this relies on
its insides, and tests pin them.
"""

from __future__ import annotations

import sys
from typing import Any

import dask
from distributed import SchedulerPlugin
from distributed.http.utils import get_handlers

_ROUTES = "distributed.scheduler.http.routes"


class Listener(SchedulerPlugin):
    """Hears of the scheduler's events by ``log_event``, and of ``remove_client``."""


def add_routes(module: str) -> None:
    """Have this process's new schedulers serve the routes of ``module``, besides their others."""
    if module not in (modules := dask.config.get(_ROUTES)):
        dask.config.set({_ROUTES: [*modules, module]})


def serve_routes(scheduler: Any, module: str) -> bool:
    """Have a scheduler that has started serve the routes of ``module``. Tell if they are new."""
    application = scheduler.http_application
    rules = application.wildcard_router.rules
    if is_new := not any(rule.target.__module__ == module for rule in rules):
        # The scheduler does not keep its prefix, but Dask's own routes start with it.
        paths = (rule.matcher.regex.pattern for rule in rules)
        prefix = next((p.removesuffix("health$") for p in paths if p.endswith("/health$")), "/")
        application.wildcard_router.add_rules(get_handlers(scheduler, [module], prefix))
    return is_new


def add_to_menu(scheduler: Any, page: str) -> None:
    """Put a link to ``page`` in the menu of Dask's pages, if the scheduler has those."""
    if charts := sys.modules.get("distributed.dashboard.scheduler"):
        pages = charts.template_variables(scheduler)["pages"]
        if page not in pages:
            pages.insert(1, page)
