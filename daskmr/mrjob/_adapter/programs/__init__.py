"""Hadoop streaming: tasks that are programs, which read and write lines.

Lines travel in *chunks*: pairs of a file's name, or None, and the bytes of many whole lines.
``planning`` makes the steps, ``lines`` has those that convert and sort chunks, and ``running``
those that pass them through a ``process``. ``commands`` says how a command is started, and
``cuts`` keeps a mapper's answer the same when it gets only a piece of a file.
"""
