"""The timed process: run one contender, and print the figures that only it can know."""

import sys

from benchmarks import jobs
from benchmarks.contenders import CONTENDERS

if __name__ == "__main__":
    contender, job, path, output = sys.argv[1:]
    if figures := CONTENDERS[contender].run(jobs.load(job), path, output):
        print("\nfigures", figures)
