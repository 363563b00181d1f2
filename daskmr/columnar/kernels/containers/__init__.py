"""Kernels for columns of lists, tuples, sets and dicts, whose items may be of any type.

They serve mappers, whose lists have a few items, and reducers, whose lists may have millions. So
none of them loops over the items of a row. Most begin with ``sequences.iterated``, work on the
items of all rows at once, and cut the answer into rows again.
"""
