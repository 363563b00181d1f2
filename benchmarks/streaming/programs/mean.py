"""Reducer: the mean of each key's values."""

import sys
from itertools import groupby

rows = (line.split("\t") for line in sys.stdin)
for key, group in groupby(rows, lambda row: row[0]):
    values = [int(row[1]) for row in group]
    print(f"{key}\t{sum(values) / len(values):.3f}")
