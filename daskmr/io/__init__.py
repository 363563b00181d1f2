"""Reading a job's input and writing its output. Read ``formats/__init__.py`` first.

- ``formats`` has each file format's reader and writer, which build on ``readers`` and ``writers``.
- ``output`` has two shapes of output, a file and a folder, and drives a writer for them.
  ``partitioned`` adds a third, with ``folder_numbers`` and ``regrouping``.
- ``naming`` chooses the columns of an output or a DataFrame, and ``rejects`` writes bad records.
- ``objects`` and ``frames`` are the inputs that are not files.
- ``columns``, ``arrow`` and ``json_form`` convert Python values to and from those forms.
- ``files`` deals in bytes: it finds files, decompresses them, cuts them and commits them.
"""
