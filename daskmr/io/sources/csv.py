"""Moved."""

from daskmr.io.formats.csv.reader import read_csv as read_csv
