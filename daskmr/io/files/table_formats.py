"""Recognising the folder of a table whose log says which of its files count.

Such a table keeps the files of its earlier versions, so its folder also has rows that were deleted.
"""

from __future__ import annotations

import os
from collections.abc import Iterable

from daskmr.errors import InputError
from daskmr.io.files.storage import Storage

_LOG_FOLDERS = {"_delta_log": "a Delta Lake", ".hoodie": "a Hudi", "metadata": "an Iceberg"}


def refuse_table(name: str, storage: Storage, root: str, paths: Iterable[str]) -> None:
    """Raise an error if any of the files ``paths``, found below ``root``, is part of a table."""
    folders: set[str] = set()
    for path in paths:
        if path.endswith(".parquet"):
            while (path := os.path.dirname(path)) and path not in folders:
                folders.add(path)
    # A folder such as year=2024 is a partition, so the log is further up.
    tables = sorted(folder for folder in folders if "=" not in os.path.basename(folder))
    logs = [f"{table.rstrip('/')}/{log}" for table in tables for log in _LOG_FOLDERS]
    for path in storage.folders_among(logs, root):
        table, log = os.path.split(path)
        if log != "metadata" or any(".metadata.json" in file for file in storage.children(path)):
            raise InputError(
                f"the folder {os.path.basename(table)!r} is {_LOG_FOLDERS[log]} table, whose files"
                " also hold rows that were deleted or replaced; export it with its own library,"
                " or pass the list of its current files",
                place=name,
            )
