"""Dividing files among tasks."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import repeat
from typing import Any, NamedTuple

from daskmr.io.files.input_file import InputFile, Piece, unbundled

# Guesses, which only steer how work is shared out.
_COMPRESSION_RATIO = 4
_UNKNOWN_SIZE = 16 * 2**20
_COST_OF_OPENING = 512


class Pieces(list[Piece]):
    """Pieces that are quick to pickle, since a job may have a great many files."""

    def __reduce__(self) -> tuple[Any, ...]:
        return Pieces, (_ByField(self),)


class _ByField(NamedTuple):
    """Unpickles as an iterator of ``items``. Named tuples of one kind travel as a list a field."""

    items: Sequence[Any]

    def __reduce__(self) -> tuple[Any, ...]:
        kind = type(self.items[0]) if self.items else object
        if not hasattr(kind, "_fields") or len(set(map(type, self.items))) > 1:
            return iter, (tuple(self.items),)
        return _from_fields, (kind, *map(_ByField, zip(*self.items)))


def _from_fields(kind: type[tuple[Any, ...]], *fields: Iterator[Any]) -> Iterator[Any]:
    return map(tuple.__new__, repeat(kind), zip(*fields))


def data_size(file: InputFile) -> int:
    """Estimate the bytes in ``file`` once it is decompressed, or those of its bundle."""
    if file.bundle:
        return sum(file.bundle.sizes)
    size = _UNKNOWN_SIZE if file.size is None else file.size
    return size * _COMPRESSION_RATIO if file.compression else size


def one_by_one(pieces: Iterable[Piece]) -> list[Piece]:
    """Return ``pieces``, with one for each file of a bundle."""
    each: list[Piece] = []
    for piece in pieces:
        if piece.file.bundle:
            whole = zip(unbundled([piece.file]), repeat(0), repeat(None))
            each += map(tuple.__new__, repeat(Piece), whole)
        else:
            each.append(piece)
    return each


def share_out(
    files: Sequence[InputFile], count: int, can_cut: Callable[[InputFile], bool]
) -> list[Pieces]:
    """Divide ``files``, in order, into between one and ``count`` shares of about equal work.

    The files are laid end to end, and that length is divided evenly. A file that crosses a boundary
    is cut there if it can be, and otherwise goes to the share that its middle is in. A bundle that
    crosses one is taken apart, so bundles make no difference to which files a share has.
    """
    opening = _COST_OF_OPENING if len(files) > 1 or any(file.bundle for file in files) else 0
    sizes = [data_size(f) + (opening * (len(f.bundle.names) - 1) if f.bundle else 0) for f in files]
    total = sum(sizes) + opening * len(files) or 1
    shares = [Pieces() for _ in range(count)]
    position = 0
    # The share that the last file ended in, and where that share ends.
    latest, boundary = shares[0], 0

    def in_turn() -> Iterator[tuple[InputFile, int]]:
        for file, size in zip(files, sizes):
            if file.bundle and position + opening + size >= boundary:
                yield from zip(unbundled([file]), file.bundle.sizes)
            else:
                yield file, size

    for file, size in in_turn():
        position += opening
        if position + size < boundary:
            latest.append(tuple.__new__(Piece, (file, 0, None)))
            position += size
            continue
        first, last = position * count // total, (position + size - 1) * count // total
        if first < last and file.storage.can_cut and can_cut(file):
            cuts = [-(-share * total // count) - position for share in range(first + 1, last + 1)]
            for share, (start, end) in enumerate(zip([0, *cuts], [*cuts, None]), first):
                if start != end:
                    shares[share].append(Piece(file, start, end))
        else:
            middle = (position + size // 2 - opening // 2) * count // total
            shares[min(middle, count - 1)].append(Piece(file))
        position += size
        number = min(position * count // total, count - 1)
        latest, boundary = shares[number], (number + 1) * total // count
    return [share for share in shares if share] or [Pieces()]
