"""Moved."""

from daskmr.io.formats.jsonl import read_jsonl as read_jsonl
