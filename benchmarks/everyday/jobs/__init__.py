"""The everyday jobs, one to a module. Each defines one of these:

job                            a Job; with `source(path)` if it does not read text
run(path, output, **options)   a program of several Jobs, which gives `output` to the last
an MRJob class

`ORDERED = True` says that the order of the answer counts.
"""
