"""Compiling ordinary Python mappers to columnar code. ``docs/columnar.md`` has the subset.

To add an operation, read ``operations``. To follow a mapper through, read these in turn:

1. ``source`` finds a function's syntax tree, and ``scope`` says what its names stand for.
2. ``translate`` turns its statements and expressions into a routine of ``ir``. Code that has no
   translation goes to Python by ``regions``, once ``purity`` has proved it pure.
3. ``planning`` decides, in the driver and without NumPy, whether to use that routine.
4. ``evaluate`` runs it on a worker, which translates again, with its own captured variables.
   ``calling`` makes each call, and ``scans`` finds the variables that loops change.

``idioms``, ``entries``, ``heaps`` and ``recurrences`` rewrite loops so that ``scans`` can do them.
``records`` and ``instances`` deal with the user's classes.
``equivalents`` speeds up the calls that Python itself makes.
"""
