"""What happens inside one task: a partition comes in and blocks go out. Nothing here knows Dask.

Read ``task`` first. It lists the function that does each operator, and chains those functions by
the streams of ``streams``. ``spec`` has what they are given, and ``calls`` calls the user's code.

- Operators: ``mapping`` with ``handing_over``, ``frames``, ``combining`` with ``combine_tables``
  and ``combine_policy``, ``reducing`` with ``group_calls``, ``joining`` with ``join_filter``,
  ``ranking``, ``shuffle_read`` and ``writing``. ``columns`` has their code for columns.
- Callbacks: ``compiled`` runs those that are compiled, ``loops`` splices the others, and ``tries``
  follows a mapper's policy.
- Around a task: ``parts`` stops it early, ``watching`` tells of its progress, ``saving`` keeps it
  in a checkpoint, and ``rejecting`` takes its bad records.
"""
