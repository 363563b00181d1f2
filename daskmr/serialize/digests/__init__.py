"""Digests: hashes of code and of all that it captures, which are the same in every process.

A checkpoint compares them to tell whether saved work is still right. A pickle will not do for that,
since it varies with the hash seed, with line numbers and with random tokens.

``walking.py`` follows what callbacks can reach. ``values.py`` takes each value apart,
``bytecode.py`` reads functions, and ``surroundings.py`` describes libraries and settings.
"""
