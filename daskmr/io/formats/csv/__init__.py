"""CSV, as people and spreadsheets save it. Read ``reader.py`` first.

``layout`` works out a file's delimiter and header from its first lines. ``reader`` cuts the rest
into chunks of whole records, which ``dialect`` can tell from lines, and ``batch`` parses those.
"""
