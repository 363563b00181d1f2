#!/usr/bin/env python3
"""The mapper of a Hadoop streaming word count: a line for each word, with a tab and a 1.

daskmr stream --mapper examples/streaming_mapper.py \
    --reducer examples/streaming_reducer.py README.md
"""

import re
import sys

for line in sys.stdin:
    if line.isspace():
        print("reporter:counter:lines,blank,1", file=sys.stderr)
    for word in re.findall(r"\w+", line.lower()):
        print(f"{word}\t1")
