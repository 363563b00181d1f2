"""Making a worker behave as the script would, for as long as it runs the script's tasks.

Read ``table`` first, which lists the settings. ``script`` reads them in the driver, ``applying``
gives them to a task and restores the worker afterwards, and ``messages`` brings log records and
warnings back.
"""

# Each core has a worker already, so numerical libraries should not start more threads.
ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
