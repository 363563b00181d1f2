"""The file that `daskmr run` is given."""

import os
from importlib import import_module

job = import_module(os.environ["BENCHMARK_JOB"]).job()
