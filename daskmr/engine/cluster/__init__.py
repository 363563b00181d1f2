"""Running on a ``distributed`` cluster. Blocks travel as task results, which Dask moves."""
