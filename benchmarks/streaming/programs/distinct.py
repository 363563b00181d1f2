"""Reducer: how many distinct values each key has."""

import sys
from itertools import groupby

for key, group in groupby(sys.stdin, lambda line: line.partition("\t")[0]):
    print(f"{key}\t{len(set(group))}")
