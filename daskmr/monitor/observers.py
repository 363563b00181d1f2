"""Choosing who watches a run. Nothing that draws is loaded until there is something to draw."""

from __future__ import annotations

import sys

from daskmr.core.context import running
from daskmr.core.metrics import Observer
from daskmr.monitor.notices import Notices
from daskmr.monitor.publishing import Publisher
from daskmr.options import Options


def _wants_bars(options: Options) -> bool:
    if sys.stderr is None:
        return False
    if options.progress is None:
        # A job inside a callback would draw over the bar of the job around it.
        return not options.trace and running.get() is None and sys.stderr.isatty()
    return options.progress


def observers_for(options: Options) -> list[Observer]:
    """Return the observers of a run with these options."""
    if not _wants_bars(options):
        return [Publisher(), Notices()]
    from daskmr.monitor.bars import Bars

    return [Publisher(), Bars(), Notices()]
