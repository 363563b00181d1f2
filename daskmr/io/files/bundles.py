"""Many files of one folder, kept as a few lists until a worker is about to read them.

The objects that describe a file take the driver longer to make, to pickle and to collect than a
worker takes to read a small file.
"""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from itertools import repeat
from operator import attrgetter
from typing import NamedTuple

from daskmr.io.files.fingerprints import SETTLED, Fingerprint, latest_settled

#: How many files a bundle has.
FEWEST_FILES, MOST_FILES = 8, 128

_FIELDS = attrgetter("st_size", "st_mtime_ns", "st_ctime_ns", "st_ino", "st_blocks")


class Bundle(NamedTuple):
    """Consecutive files with one suffix, each of which is pinned by its status.

    In a listing, the largest of them carries the bundle and stands for them all. So what a reader
    makes of a file's suffix or of its size need be asked only once.
    """

    names: Sequence[str]
    sizes: Sequence[int]
    modified: Sequence[int]
    touched: Sequence[int]
    inodes: Sequence[int]

    @classmethod
    def of(cls, files: Sequence[os.DirEntry[str]]) -> Bundle | None:
        """Bundle files, if they have one suffix and any write is sure to alter their status."""
        names = [file.name for file in files]
        if len({name.rpartition(".")[2] if "." in name else None for name in names}) > 1:
            return None
        if (latest := latest_settled()) is None:
            return None
        *fields, blocks = zip(*map(_FIELDS, map(os.stat, map(attrgetter("path"), files))))
        bundle = cls(names, *fields)
        return bundle if all(blocks) and max(bundle.touched) <= latest else None

    def largest(self) -> tuple[str, Fingerprint]:
        """Return the name and the pin of the file that stands for the others."""
        index = self.sizes.index(max(self.sizes))
        status = (field[index] for field in self[1:])
        return self.names[index], tuple.__new__(Fingerprint, (*status, *SETTLED))

    def beside(self, path: str) -> list[str]:
        """Spell the path of each file as ``path`` spells that of the largest."""
        folder = path.removesuffix(self.largest()[0])
        return [folder + name for name in self.names]

    def pins(self) -> Iterator[Fingerprint]:
        """Yield the pin of each file."""
        return map(tuple.__new__, repeat(Fingerprint), zip(*self[1:], *map(repeat, SETTLED)))
