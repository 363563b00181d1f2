"""Tiny blocks of many files are read at once."""

import os

import pytest

from daskmr.memory.blocks import BlockFile, LostBlocks, Store
from daskmr.memory.downloading import download


class SameDisk:
    def is_visible(self, path):
        return True


def ranges_in(folder, files, size):
    wanted = {}
    for number in range(files):
        (path := folder / str(number)).write_bytes(b"-" + bytes([number]) * size + b"end")
        file = BlockFile(str(path), SameDisk())
        wanted[file] = [(file, 1 + size, 3), (file, 1, size)]
    return wanted


def test_each_range_gets_its_own_bytes(tmp_path):
    wanted = ranges_in(tmp_path, 40, 5)
    found = download(wanted, Store(None), 2**20)
    for number, (last, first) in enumerate(wanted.values()):
        assert (found[first], found[last]) == (bytes([number]) * 5, b"end")


@pytest.mark.parametrize(
    ("files", "size", "budget"), [(3, 5, 2**20), (40, 5000, 2**30), (40, 5, 99)]
)
def test_few_files_and_large_ranges_are_left_on_disk(tmp_path, files, size, budget):
    assert download(ranges_in(tmp_path, files, size), Store(None), budget) == {}


def test_a_file_that_has_gone_is_lost(tmp_path):
    wanted = ranges_in(tmp_path, 40, 5)
    os.remove(tmp_path / "7")
    with pytest.raises(LostBlocks, match="was removed"):
        download(wanted, Store(None), 2**20)
