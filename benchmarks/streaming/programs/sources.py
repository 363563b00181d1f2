"""Mapper: each page that is linked to, with the page that has the link."""

import sys

for line in sys.stdin:
    page, targets = line.split("\t")
    for target in targets.split():
        sys.stdout.write(f"{target}\t{page}\n")
