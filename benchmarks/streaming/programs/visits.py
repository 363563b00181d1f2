"""Mapper: the page and the host of each request that succeeded."""

import re
import sys

REQUEST = re.compile(r'(\S+) \S+ \S+ \[[^]]+\] "\S+ (\S+) \S+" (\d+)')

for line in sys.stdin:
    match = REQUEST.match(line)
    if match and match[3] < "400":
        print(f"{match[2]}\t{match[1]}")
    elif match and match[3] == "503":
        sys.stderr.write("reporter:counter:requests,unavailable,1\n")
