"""Write that table with a folder for each of a few countries."""

from benchmarks.jobs import table

SHAPE = {**table.SHAPE, "partition_by": "country"}
loop, job = table.loop, table.job
