"""The peers of the everyday suites. Nothing here imports daskmr.

`job`, `mrjob`, `agg` and `sources` take a job's description down as a list of `steps`. Each of
`loop`, `pool` and `spark` runs such a list in its own way, and has these functions:

started(figures)            a context around the whole program, which may fill in its figures
run(source, steps)          the pairs, in whatever form it keeps them; they can be a source
save(source, steps, path)   the same, but written out
collect(held)               an iterable of the pairs that `run` gave
"""
