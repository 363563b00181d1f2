"""The inputs of a job: files in ``base.py``, and Python objects in ``memory.py``."""
