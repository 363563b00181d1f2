"""Records as columns: kernels that give Python's answer for a whole batch at once.

Importing this package is free. Its modules import numpy, so only a task that needs them does.
"""


class Unsupported(Exception):
    """A guard failed: columns cannot give exactly what Python would, so the rows must decide."""


def require(condition: object, otherwise: str) -> None:
    """Raise ``Unsupported`` unless ``condition`` holds."""
    if not condition:
        raise Unsupported(otherwise)
