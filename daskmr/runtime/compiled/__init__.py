"""Running compiled callbacks in a task.

Read ``running`` first. ``arguments`` makes the columns that it takes, ``refused`` and ``backlog``
give Python what it cannot do, and ``path_choice`` times both. ``keyed`` reads a source that has
``key=``, and ``partitions`` runs ``map_partitions``. ``trial`` and ``effects`` try the callbacks in
the driver, for ``explain``.
"""
