"""Making a worker behave as the script would, for as long as it runs the script's tasks.

``table`` lists the settings. ``script`` reads them in the driver, and ``applying`` gives them to a
task and restores the worker afterwards. ``messages`` brings log records and warnings back.
"""
