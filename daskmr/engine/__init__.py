"""Compiles stages to Dask Bag graphs and runs them. No other package imports Dask."""
