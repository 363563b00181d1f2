"""Making the user's code, data and exceptions mean the same in every process.

Read ``code`` first, which pickles callbacks and records, and has ``classes`` send their classes.
``settings`` makes a worker behave as the script would, and ``state`` notices callbacks that change
what they have captured. ``look_ups`` notices the files that they read.
"""

from daskmr.serialize.code import (
    dump_code,
    dump_data,
    is_captured,
    last_needs,
    load_code,
    may_hold_marker,
)
from daskmr.serialize.culprits import find_unpicklable
from daskmr.serialize.exceptions import RemoteError, Unsent
from daskmr.serialize.inspection import is_users

__all__ = [
    "RemoteError",
    "Unsent",
    "dump_code",
    "dump_data",
    "find_unpicklable",
    "is_captured",
    "is_users",
    "last_needs",
    "load_code",
    "may_hold_marker",
]
