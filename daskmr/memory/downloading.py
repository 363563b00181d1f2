"""Fetching many blocks at once: from their holders in a few large requests, or from disk."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future
from itertools import chain, zip_longest

from daskmr.memory.blocks import Block, BlockFile, Holder, Range, Store, Stored, read_ranges

#: How many requests are under way at once.
_AHEAD = 3
_LARGEST_REQUEST = 8 * 2**20
#: With so many files, and this little in each, a task would spend its time on opening them.
_MANY_FILES, _TINY_BYTES = 32, 4096


def ranges_by_file(blocks: Iterable[Block]) -> dict[BlockFile, list[Range]]:
    """Return where those of ``blocks`` lie that have a holder."""
    found = defaultdict(list)
    for block in blocks:
        if not isinstance(block.data, bytes) and block.data[0].holder:
            found[block.data[0]].append(block.data)
    return found


class Copies(dict[Range, Stored]):
    """Where the copy of each of some ranges is."""

    def find(self, block: Block) -> Block:
        """Return ``block`` as it is best read: from its copy, if it has one."""
        data = block.data
        return block if isinstance(data, bytes) else block._replace(data=self.get(data, data))


def download(wanted: dict[BlockFile, list[Range]], store: Store, budget: int) -> Copies:
    """Copy to ``store`` the ranges that this process cannot see, and to memory any tiny others."""
    by_holder: dict[Holder, list[Range]] = defaultdict(list)
    visible = {}
    for file, ranges in wanted.items():
        if file.holder and file.is_remote():
            by_holder[file.holder] += sorted(set(ranges), key=lambda each: each[1])
        else:
            visible[file] = ranges
    copies = _from_holders(by_holder, store, min(_LARGEST_REQUEST, budget // 16))
    size = sum(size for ranges in visible.values() for _, _, size in ranges)
    if len(visible) >= _MANY_FILES and size <= min(len(visible) * _TINY_BYTES, budget // 16):
        for file, ranges in visible.items():
            copies.update(zip(ranges, read_ranges(file, ranges)))
    return copies


def _from_holders(by_holder: dict[Holder, list[Range]], store: Store, limit: int) -> Copies:
    queues = (_requests(holder, ranges, limit) for holder, ranges in by_holder.items())
    copies = Copies()
    waiting: deque[tuple[list[Range], Future[bytes]]] = deque()

    def receive() -> None:
        ranges, reply = waiting.popleft()
        whole, start = store.keep(reply.result()), 0
        for each in ranges:
            copies[each] = _within(whole, start, each[2])
            start += each[2]

    try:
        # The holders take turns, so that a lost one is noticed early.
        for holder, ranges in filter(None, chain.from_iterable(zip_longest(*queues))):
            waiting.append((ranges, holder.request(list(_joined(ranges)))))
            if len(waiting) == _AHEAD:
                receive()
        while waiting:
            receive()
    finally:
        for _, reply in waiting:
            reply.cancel()
    return copies


def _requests(
    holder: Holder, ranges: list[Range], limit: int
) -> Iterator[tuple[Holder, list[Range]]]:
    some, size = list[Range](), 0
    for each in ranges:
        some.append(each)
        if (size := size + each[2]) >= limit:
            yield holder, some
            some, size = [], 0
    if some:
        yield holder, some


def _joined(ranges: list[Range]) -> Iterator[Range]:
    """Make one range of any that touch."""
    file, start, size = ranges[0]
    for following in ranges[1:]:
        if following[:2] == (file, start + size):
            size += following[2]
        else:
            yield file, start, size
            file, start, size = following
    yield file, start, size


def _within(whole: Stored, start: int, size: int) -> Stored:
    if isinstance(whole, bytes):
        return whole[start : start + size]
    return whole[0], whole[1] + start, size
