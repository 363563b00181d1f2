"""Adds the daskmr page to a scheduler: ``dask scheduler --preload daskmr.monitor.preload``.

It acts on import, since the scheduler has read its routes by the time it calls ``dask_setup``.
"""

from daskmr.engine.cluster.dashboard import add_routes

add_routes("daskmr.monitor.routes")
