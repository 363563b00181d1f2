"""Adds the daskmr page to a scheduler: ``dask scheduler --preload daskmr.monitor.preload``.

It adds its routes on import, since the scheduler has read them by the time it calls ``dask_setup``.
"""

from typing import Any

from daskmr.engine.cluster.extending import add_routes
from daskmr.monitor import routes

add_routes(routes.__name__)


def dask_setup(scheduler: Any) -> None:
    """Start to keep the jobs of ``scheduler``."""
    routes.history_of(scheduler)
