"""The outputs of a job. ``base.py`` says what a writer does, and ``output.py`` drives one."""

from daskmr.io.formats import as_sink as as_sink
from daskmr.io.formats import write_to as write_to
