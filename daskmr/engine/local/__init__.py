"""Running on this machine: in the calling process, or on a pool of workers.

``runner.py`` gives tasks to the ``pool.py`` of ``processes.py``. Each of those runs ``child.py``,
and calls ``worker.py`` for a task. ``guardian.py`` ends them if the driver is killed.
"""
