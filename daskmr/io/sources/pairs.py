"""Moved."""

from daskmr.io.formats.text import read_pairs as read_pairs
