"""Making a worker behave as the script would, for as long as it runs the script's tasks.

Read ``table`` first, which lists the settings. ``script`` reads them in the driver, ``applying``
gives them to a task and restores the worker afterwards, and ``messages`` brings log records and
warnings back.
"""
