"""The operators, built-ins and methods that have kernels. Python makes any other pure call.

An entry is listed under the name of Python's own function, such as ``"len"``, ``"str.lower"`` or
``"operator.add"``, and comes in two forms:

``kernel(names, signature, gives, function)``
    ``function`` works on whole columns, for speed: a ``Text`` for strings, and a NumPy array for
    numbers. It calls ``require`` for each case in which its answer would not be Python's. Python
    then makes the call. ``require_rows`` refuses single rows, whose records fall back.
``@rewrite(name)``
    The call is written in terms of other operations, or needs something to be prepared once.

A name may have several entries. Rewrites are tried first, and then the first entry whose signature
fits is used. The type of a record's field is not known until the data is read, so such a call keeps
all the entries that could fit, and each batch chooses among them.

The driver reads these modules too, and must not load NumPy. So a kernel uses the methods of its
columns, or is named by ``imported``, which imports its module on first use.
"""

from daskmr.columnar.compiler.operations import (  # noqa: F401
    containers,
    lookups,
    numbers,
    parsing,
    times,
)
from daskmr.columnar.compiler.operations.registry import call
from daskmr.columnar.compiler.operations.strings import concatenated

__all__ = ["call", "concatenated"]
