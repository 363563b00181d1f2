"""Fetching many blocks from their holders, in a few large requests."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from itertools import chain, zip_longest

from daskmr.memory.blocks import Block, BlockFile, Holder, LostBlocks, Range, Store, Stored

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


def read_if_tiny(wanted: dict[BlockFile, list[Range]], budget: int) -> dict[Stored, Stored]:
    """Read the ranges of many files at once, if they are so small that opening is the cost."""
    size = sum(size for ranges in wanted.values() for _, _, size in ranges)
    if len(wanted) < _MANY_FILES or size > min(len(wanted) * _TINY_BYTES, budget // 16):
        return {}
    found: dict[Stored, Stored] = {}
    for file, ranges in wanted.items():
        try:
            with open(file.path, "rb", buffering=0) as opened:
                for each in ranges:
                    opened.seek(each[1])
                    found[each] = opened.read(each[2])
        except FileNotFoundError:
            raise LostBlocks([file.id], f"{file.path} was removed") from None
    return found


def download(
    wanted: dict[BlockFile, list[Range]], store: Store, budget: int
) -> Callable[[Stored], Stored]:
    """Copy to ``store`` the ranges that this process cannot see. Return what finds any block."""
    by_holder: dict[Holder, list[Range]] = defaultdict(list)
    for file, ranges in wanted.items():
        if file.holder and file.is_remote():
            by_holder[file.holder] += sorted(set(ranges), key=lambda each: each[1])
    limit = min(_LARGEST_REQUEST, budget // 16)
    queues = (_requests(holder, ranges, limit) for holder, ranges in by_holder.items())
    copies: dict[Stored, Stored] = {}
    waiting: deque[tuple[list[Range], Future[bytes]]] = deque()

    def receive() -> None:
        ranges, reply = waiting.popleft()
        whole, start = store.keep(reply.result()), 0
        for each in ranges:
            copies[each] = _part(whole, start, each[2])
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
    return lambda data: data if isinstance(data, bytes) else copies.get(data, data)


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


def _part(whole: Stored, start: int, size: int) -> Stored:
    if isinstance(whole, bytes):
        return whole[start : start + size]
    return whole[0], whole[1] + start, size
