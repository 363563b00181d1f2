"""Bringing equal keys together: hashing, buckets, sorted runs, and routing them to tasks.

Read ``segments`` first, for what tasks send each other. A hash shuffle is in ``buckets`` and
``grouping``, and a sort is in ``sorting`` and ``routing``.
"""
