"""The version of daskmr."""

__version__ = "0.2.0"
