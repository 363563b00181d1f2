"""Blocks: lists of records, serialized, and held either in place or in a private file.

A task writes all its blocks to one file. Whoever can see that file reads a block's range of it.
On a cluster, anyone else asks the file's *holder*.
"""

from __future__ import annotations

import io
import os
import pickle
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain
from typing import IO, TYPE_CHECKING, Any, NamedTuple, Protocol

from daskmr.errors import ClusterError, DaskmrError, JobError, OutputError, described, shorten
from daskmr.memory.batches import Weighed, is_flat, weigh
from daskmr.serialize import dump_data, find_unpicklable, may_hold_marker

if TYPE_CHECKING:
    from concurrent.futures import Future

HEAD_LENGTH = 200
_REUSED_BYTES = 24 * 2**20
#: Ranges lie apart, so reading far ahead of one is wasted.
_BUFFER_BYTES = 512


class Holder(Protocol):
    """Serves files of blocks to the processes that cannot see them."""

    def is_visible(self, path: str) -> bool:
        """Tell whether this process can read a file of the holder's by itself."""

    def request(self, ranges: Sequence[Range]) -> Future[bytes]:
        """Ask for some ranges, end to end. If one of their files has gone, that is LostBlocks."""


class BlockFile(NamedTuple):
    """A file of blocks, as the process that wrote it names it."""

    path: str
    holder: Holder | None = None

    @property
    def id(self) -> str:
        """Its random name, by which the holder knows it."""
        return self.path.replace("\\", "/").rpartition("/")[2]

    def is_remote(self) -> bool:
        """Tell whether this process must ask the holder for it."""
        return self.holder is not None and not self.holder.is_visible(self.path)


#: A file, an offset and a length.
Range = tuple[BlockFile, int, int]
#: Bytes themselves, or where they are.
Stored = bytes | Range


class LostBlocks(ClusterError):
    """Some files of blocks cannot be read any more, so the tasks that wrote them must run again."""

    def __init__(self, ids: Iterable[str], reason: str) -> None:
        self.ids, self.reason = frozenset(ids), reason
        super().__init__(self.ids, reason)

    def __str__(self) -> str:
        return f"a task's output was lost: {self.reason}"


class Block(NamedTuple):
    """A serialized list of records."""

    data: Stored
    length: int
    nbytes: int
    #: The estimated bytes that the list takes once it is loaded.
    weight: int
    #: Whether the records are pairs in one column of tuples, whose ``tolist`` gives them.
    in_columns: bool = False
    #: If so, perhaps its first records again, as rows. A glance at those needs no NumPy.
    head: bytes = b""


class _NotFlat(Exception):
    pass


class _FlatPickler(pickle.Pickler):
    """Pickles built-in values with no memo, which is quicker, but would part shared objects."""

    def reducer_override(self, obj: Any) -> Any:
        raise _NotFlat


def encode(items: list[Any], flat: bool = False) -> bytes:
    """Serialize a list of records, which are ``flat`` if they all come from flat batches."""
    if type(items) is not list:
        items = list(items)
    if flat:
        pickler = _FlatPickler(buffer := io.BytesIO(), protocol=5)
        pickler.fast = True
        # Such a pickler miscounts its depth at each frozenset, and may fail after fifty of them.
        with suppress(_NotFlat, RecursionError, KeyError, ValueError):
            pickler.dump(items)
            if not may_hold_marker(data := buffer.getvalue()):
                return data
    try:
        return dump_data(items)
    except Exception as error:
        culprit = find_unpicklable(items)[1]
        raise JobError(
            f"{shorten(culprit)} cannot be pickled ({error}), and records must be, to pass "
            "between tasks; use plain data, such as a list in place of a generator"
        ) from error


def decode(data: bytes) -> Any:
    """Return the records that were serialized as ``data``."""
    try:
        return pickle.loads(data)
    except (DaskmrError, MemoryError):
        raise
    except Exception as error:
        raise JobError(
            "a record was pickled, to pass between tasks, but cannot be unpickled "
            f"({described(error)}); use plain data, or give its class a __reduce__"
        ) from error


def fit_to_travel(batch: list[Any]) -> list[Any]:
    """Return ``batch``, having tried out the records that could not be copied.

    That way a record which cannot be unpickled fails here, where it can still be named.
    """
    for record in batch if type(batch) is Weighed and batch.doubtful else ():
        data = encode([record])
        try:
            decode(data)
        except JobError as error:
            error.arguments = record if type(record) is tuple and len(record) == 2 else None
            raise
    return batch


def fetch(data: Stored) -> bytes:
    """Return the bytes that ``data`` holds or points to."""
    if isinstance(data, bytes):
        return data
    file = data[0]
    if file.holder and file.is_remote():
        return file.holder.request([data]).result()
    return read_ranges(file, [data])[0]


def read_ranges(file: BlockFile, ranges: Iterable[Range]) -> list[bytes]:
    """Return the bytes of some ranges of one file, which this process can see."""
    found = []
    try:
        with open(file.path, "rb", _BUFFER_BYTES) as opened:
            for _, offset, size in ranges:
                opened.seek(offset)
                found.append(opened.read(size))
    except FileNotFoundError:
        if file.holder:
            raise LostBlocks([file.id], f"{file.path} was removed") from None
        raise
    return found


def inlined(block: Block) -> Block:
    """Return ``block`` with its bytes in place, so that it can leave this machine."""
    return block._replace(data=fetch(block.data))


def load(block: Block) -> list[Any]:
    """Return a fresh copy of a block's records."""
    items: list[Any] = unpickled(block).tolist() if block.in_columns else unpickled(block)
    return items


def unpickled(block: Block) -> Any:
    """Return a block's records in the form in which they were stored: a list, or a column."""
    return decode(fetch(block.data))


def stream(blocks: Iterable[Block]) -> Iterator[Any]:
    """Iterate over the records of ``blocks``, one block in memory at a time."""
    return chain.from_iterable(_lists(blocks))


def reuse_memory(limit: int) -> None:
    """Have the C library keep freed memory for reuse, in pieces of up to ``limit`` bytes.

    glibc does so once it has freed a piece that large. Otherwise every batch of columns faults
    its pages in anew, which can take a tenth of the time.
    """
    import numpy as np

    np.empty(min(limit, _REUSED_BYTES), np.uint8)


def _lists(blocks: Iterable[Block]) -> Iterator[list[Any]]:
    for block in blocks:
        if block.head:
            yield decode(block.head)
        if block.in_columns:
            reuse_memory(4 * block.nbytes)
            yield from unpickled(block).batches(HEAD_LENGTH if block.head else 0)
        else:
            yield unpickled(block)


class Store:
    """Makes blocks. Past the first ``inline`` bytes they go to one new file in ``folder()``.

    With no folder, every block holds its own bytes and can travel to another machine.
    """

    def __init__(
        self, folder: Callable[[], str] | None, inline: int = 0, holder: Holder | None = None
    ) -> None:
        #: None until a block has needed it.
        self.file: BlockFile | None = None
        self._folder = folder
        self._inline = inline
        self._holder = holder
        self._opened: IO[bytes] | None = None
        self._offset = 0
        self.nbytes = 0

    def put(self, items: list[Any]) -> Block:
        """Serialize ``items``."""
        return self.block(encode(items, is_flat(items)), len(items), weigh(items))

    def block(self, data: bytes, length: int, weight: int) -> Block:
        """Store ``length`` items that are serialized already."""
        # A sample can miss a few huge records; the serialized size cannot.
        return Block(self.keep(data), length, len(data), max(weight, len(data)))

    def allow_inline(self, size: int) -> None:
        """Let the next ``size`` bytes stay in their blocks."""
        self._inline = max(self._inline, self.nbytes + size)

    @property
    def has_folder(self) -> bool:
        return self._folder is not None

    def keep(self, data: bytes) -> Stored:
        """Store bytes for ``fetch``."""
        self.nbytes += len(data)
        if self._folder is None or self.nbytes <= self._inline:
            return data
        folder = self._folder()
        try:
            if self.file is None:
                handle, path = tempfile.mkstemp(".blocks", os.urandom(8).hex(), folder)
                self.file, self._opened = BlockFile(path, self._holder), os.fdopen(handle, "wb")
            elif self._opened is None:
                self._opened = open(self.file.path, "ab")  # noqa: SIM115
            assert self._opened
            self._opened.write(data)
            self._opened.flush()
        except OSError as error:
            raise OutputError.no_temporary_space(folder, error) from error
        self._offset += len(data)
        return self.file, self._offset - len(data), len(data)

    def move(self, data: Stored) -> Stored:
        """Store a copy of what another store keeps."""
        return self.keep(fetch(data))

    def close(self) -> None:
        """Close the file until another block is stored. Those so far stay readable."""
        if self._opened is not None:
            # After a full disk, closing fails as the write did, which has been reported.
            with suppress(OSError):
                self._opened.close()
            self._opened = None

    def discard(self) -> None:
        """Remove the file, and with it the blocks."""
        self.close()
        if self.file:
            with suppress(FileNotFoundError):
                os.remove(self.file.path)
