"""The outputs of a job. ``base.py`` says what a writer does, and ``output.py`` drives one."""
