"""The driver's side of a job: it makes the plan, and runs each stage as a Dask Bag graph.

Read ``execution.py`` first. ``launch.py`` has the entry points, and chooses a ``Runner`` from
``local/``, ``cluster/`` or ``lazy.py``. No other package imports Dask.
"""
