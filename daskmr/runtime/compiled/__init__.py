"""Running compiled callbacks in a task.

Read ``running`` first. ``arguments`` makes the columns that it takes, ``refused`` and ``backlog``
give Python what it cannot do, and ``path_choice`` times both. ``keyed`` reads a source that has
``key=``, ``partitions`` runs ``map_partitions``, and ``finishing`` a ``mapper_final``. ``trial``
and ``effects`` try the callbacks in the driver, for ``explain``.
"""
