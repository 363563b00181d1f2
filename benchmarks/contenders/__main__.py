"""The timed process: run one contender, and print the figures that only it can know."""

import sys

from benchmarks import everyday, jobs
from benchmarks.contenders import CONTENDERS

if __name__ == "__main__":
    contender, job, path, output = sys.argv[1:]
    if job.startswith(everyday.PREFIX):
        from benchmarks.everyday.contenders import contend

        figures = contend(contender, job, path, output)
    elif run := CONTENDERS[contender].run:
        figures = run(jobs.load(job), path, output)
    else:
        sys.exit(f"{contender} runs only the everyday jobs")
    if figures:
        print("\nfigures", figures)
