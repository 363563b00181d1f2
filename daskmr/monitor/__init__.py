"""Showing what a job does and did: notices, progress bars, reports and the dashboard's page.

Read ``observers.py`` first, for what follows a running job. ``figures.py`` sums up its metrics as
plain data, which ``report.py`` and ``routes.py`` show as text or as HTML.
"""
