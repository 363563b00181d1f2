"""Reducer of a join: each left value with each right one."""

import sys
from itertools import groupby

for key, group in groupby(map(str.split, sys.stdin), lambda row: row[0]):
    sides: dict[str, list[str]] = {"L": [], "R": []}
    for _, tag, value in group:
        sides[tag].append(value)
    for left in sides["L"]:
        for right in sides["R"]:
            print(f"{key}\t{left}\t{right}")
