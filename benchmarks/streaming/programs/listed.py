"""Reducer: each key's distinct values, in order."""

import sys
from itertools import groupby

for key, group in groupby(map(str.split, sys.stdin), lambda row: row[0]):
    print(key, ",".join(sorted({row[1] for row in group})), sep="\t")
