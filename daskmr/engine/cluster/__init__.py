"""Running on a ``distributed`` cluster. Blocks travel as task results, which Dask moves.

Read ``runner.py`` for the driver's side, and ``tasks.py`` for a worker's. Only ``overflow.py`` and
``fetching.py`` deal with a task's output or input that is too large to be one result.
"""
