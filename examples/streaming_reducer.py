#!/usr/bin/env python3
"""The reducer of that word count, which is a combiner too. Equal words are on adjacent lines."""

import sys
from itertools import groupby
from operator import itemgetter

rows = (line.split("\t") for line in sys.stdin)
for word, same in groupby(rows, itemgetter(0)):
    print(word, sum(int(count) for _, count in same), sep="\t")
