"""Compiling ordinary Python callbacks to columnar code. ``docs/columnar.md`` has the subset.

To add an operation, read ``operations``. To follow a mapper through, read these in turn:

1. ``planning`` decides, in the driver and without NumPy, which ``callbacks`` are compiled.
2. ``source`` finds a function's syntax tree, and ``scope`` says what its names stand for.
3. ``translate`` turns its statements and expressions into a routine of ``ir``. Code that has no
   translation goes to Python by ``regions`` or ``yielding``, once ``purity`` has proved it pure.
4. A worker translates again, with its own captured variables. ``evaluate`` then gives each batch to
   an ``interpreter``, which runs each statement on ``selections`` of rows. ``calling`` makes the
   calls, ``sequences`` takes lists apart, and ``scans`` finds the variables that loops change.

The translator is one class, with a layer in each of these modules. Each layer extends the one
above it, and hands on to that whatever it does not recognise.

=================  ================================================================================
``building``       the output, branches, and trying one translation after another
``expressions``    operators, displays and comprehensions
``calls``          the user's functions and classes, with ``records`` and ``instances``
``iterators``      ``map``, ``zip``, ``reduce``, ``key=`` and the like
``recipes``        more of ``itertools``
``substitutions``  ``re.sub`` with a function
``assignments``    variables, and how a loop changes them
``changes``        changes to a function's own lists, sets and dicts
``loops``          ``for``, with ``entries`` and ``recurrences``
``last_items``     a loop that reads ``items[-1]``
``heaps``          a loop that keeps its few largest items
``nested``         changes to a record's inner fields, with ``paths``
``items``          changes to a reducer's values, and to the sides of a join
``picks``          changes to a dict that a reducer has picked out of its values
``bins``           a loop that adds to the items of a list
``catching``       ``try``, with ``handlers``
``translate``      the other statements, and whole functions
=================  ================================================================================

No column is ever changed, so a change in place is exact only if one variable *owns* the object.
``syntax``, ``standard`` and ``variables`` have what the layers know about that. Before they
start, ``matches`` and ``idioms`` rewrite some statements as others.

The rest is about particular callbacks:

- ``reducers`` recognises a plain sum, count or extreme, for which ``early_combining`` adds a fold.
- ``deferring`` and ``deferred`` leave to Python the statements that change a task's own instance.
- ``sharing`` finds the values that may hold one object twice, and ``unordered`` the loops over sets
  whose order cannot matter.
- ``rewriting`` speeds up the calls that Python makes, by ``equivalents`` and by ``remembering``
  results, and ``patience`` ends those that last.
"""
