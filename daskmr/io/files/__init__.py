"""Files as bytes, on a disk or in a store. Read ``storage.py`` first.

On the way in, ``listing`` finds the files and pins them as they are, ``pieces`` shares them among
tasks, and ``lines`` reads a piece. On the way out, ``commit`` publishes what the tasks have staged.
"""
