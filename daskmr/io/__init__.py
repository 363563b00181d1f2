"""Reading a job's input and writing its output. Read ``formats/__init__.py`` first.

- ``formats`` has a module for each file format, with its reader and its writer.
- ``sources`` has what all readers share, and the inputs that are Python objects.
- ``sinks`` has what all writers share, and the two shapes of output: a file and a folder.
- ``files`` deals in bytes: it finds files, decompresses them, cuts them and commits them.
"""
