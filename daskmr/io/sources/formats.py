"""Moved."""

from daskmr.io.formats import read_files as read_files
