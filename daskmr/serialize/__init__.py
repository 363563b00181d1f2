"""Pickling of the user's code, data and exceptions, so that they mean the same in every process."""

from daskmr.serialize.code import (
    dump_code,
    dump_data,
    is_captured,
    keep_identities,
    last_needs,
    load_code,
    may_hold_marker,
)
from daskmr.serialize.culprits import find_unpicklable
from daskmr.serialize.exceptions import RemoteError, Unsent
from daskmr.serialize.modules import Needs, imported_names, is_users

__all__ = [
    "Needs",
    "RemoteError",
    "Unsent",
    "dump_code",
    "dump_data",
    "find_unpicklable",
    "imported_names",
    "is_captured",
    "is_users",
    "keep_identities",
    "last_needs",
    "load_code",
    "may_hold_marker",
]
