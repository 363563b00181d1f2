"""Moved."""

from daskmr.io.formats.parquet import read_parquet as read_parquet
