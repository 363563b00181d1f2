"""Python's operations, each made for a whole column.

- Values: ``strings``, ``splitting``, ``formatting``, ``numbers``, ``times`` with ``time_tuples``,
  and ``containers``.
- Notations: ``csv_lines``, ``json_records``, ``json_text``, ``urls``, ``time_parsing`` with
  ``time_formats``, and ``regexes`` with ``patterns``, ``matching`` and ``match_objects``.
- The records of Arrow's tables: ``tables``.
"""
