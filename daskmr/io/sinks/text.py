"""Moved."""

from daskmr.io.formats.text import TextWriter as TextWriter
