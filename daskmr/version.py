"""The version of daskmr."""

__version__ = "0.1.0"
