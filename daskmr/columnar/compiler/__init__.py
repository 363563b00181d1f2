"""Putting ordinary Python mappers on the columnar path. ``docs/columnar.md`` has the subset.

``source`` finds a function's tree, ``translate`` turns it into the IR of ``ir``, and ``planning``
decides, in the driver and without numpy, whether to use it. On a worker ``producer`` translates
again, against that process's own variables, and ``evaluate`` runs the result.
"""
