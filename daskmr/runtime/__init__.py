"""What happens inside one task: a partition comes in and blocks go out. Nothing here knows Dask.

Read ``task`` first. It lists the function that does each operator, and chains those functions by
the streams of ``streams``.
"""
