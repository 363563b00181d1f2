"""Files as bytes, on a disk or in a store. Read ``storage.py`` first.

On the way in, ``listing`` makes an ``input_file`` of each file, and ``shares`` cuts those into
pieces. ``opening`` and ``pinning`` make sure that they have not changed, on a disk by their
``fingerprints``. The files of a large folder get to the workers in ``bundles``.
``lines`` reads a piece, or ``delimited`` if its records end otherwise.
``archives`` lists a zip or a tar as a folder, and ``members`` reads what is in one.

On the way out, ``commit`` stages what the tasks write, and ``part_folder`` publishes a folder.
``sealed`` writes the files of a checkpoint.
"""
