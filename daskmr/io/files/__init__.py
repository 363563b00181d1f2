"""Files as bytes, on a disk or in a store. Read ``storage.py`` first.

On the way in, ``listing`` finds the files, ``shares`` cuts them into pieces, and ``pinning`` makes
sure that they have not changed, on a disk by their ``fingerprints``. ``lines`` reads a piece, or
``delimited`` if its records end otherwise. ``archives`` lists a zip or a tar as a folder, and
``members`` reads what is in one.

On the way out, ``commit`` publishes what the tasks have staged.
"""
