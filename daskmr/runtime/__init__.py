"""What happens inside one task: a partition comes in and blocks go out. Nothing here knows Dask.

Read ``task`` first. It lists the function that does each operator, and chains those functions by
the streams of ``streams``. ``spec`` has what they are given, and ``calls`` calls the user's code.

- Operators: ``mapping``, ``frames``, ``combining`` with ``combine_policy``, ``reducing`` with
  ``group_calls``, ``joining`` with ``join_filter``, ``ranking``, ``shuffle_read`` and ``writing``.
  The ``*_columns`` modules have their code for columns.
- Compiled callbacks: ``compiled``, with ``arguments``, ``refused``, ``backlog``, ``path_choice``
  and ``keyed``. ``trial`` and ``effects`` try them in the driver, for ``explain``.
- Other callbacks: ``loops`` splices them, and ``tries`` follows a mapper's policy.
- Stopping early: ``stopping``, ``gates`` and ``lookout``.
- Watching: ``heartbeat``, ``profiling`` and ``trail``.
- Checkpoints: ``saving`` and ``look_ups``. Bad records: ``rejecting``.
"""
