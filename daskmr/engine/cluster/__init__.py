"""Running on a ``distributed`` cluster. Blocks stay in files, and Dask moves references to them.

Read ``runner.py`` and ``outputs.py`` for the driver's side, and ``tasks.py`` for a worker's.
``serving.py`` keeps and serves a worker's files, and ``holders.py`` asks for those of others.
"""
