"""Mapper of a join: each record under the key that both files share, with its file's tag."""

import os
import sys

is_left = os.environ["mapreduce_map_input_file"].endswith("a.txt")  # noqa: SIM112
for line in sys.stdin:
    key, rest = line.rstrip("\n").split("\t")
    print(f"{key}\tL\t{rest[10:]}" if is_left else f"{rest[:10]}\tR\t{key}")
