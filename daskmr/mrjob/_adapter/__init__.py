"""Turns an ``MRJob`` into a native ``Job``. Nothing here is public. Read ``planning`` first.

In the driver, ``planning`` describes each mapper, combiner and reducer as a ``tasks.Task``. On a
worker, the task enters its ``environment``, and passes pairs on through one of the ``serializers``.
"""
