"""Whichever loop deals a pair, its bucket is the one that its key's stable hash chooses."""

import pytest

from daskmr.core.context import current
from daskmr.core.equality import groupable, original
from daskmr.memory.budget import TaskMemory
from daskmr.shuffle.buckets import frames, scatter
from daskmr.shuffle.hashing import HASH_BITS, stable_hash

WORDS = [f"é{n % 20}" for n in range(50)]


@pytest.mark.parametrize("odd", ["plain", "\ud800", 7, None, ["a"], ("a", 1)], ids=ascii)
@pytest.mark.parametrize("at", [0, 25, 50])
def test_text_keys_may_be_mixed_with_others(odd, at):
    pairs = [(key, n) for n, key in enumerate([*WORDS[:at], odd, *WORDS[at:]])]
    expected = {}
    for pair in pairs:
        expected.setdefault(stable_hash(groupable(pair[0])) >> HASH_BITS - 3, []).append(pair)
    memory = TaskMemory(current(), 2**20, None, None)
    dealt = {
        bucket: [(original(key), n) for frame, _ in frames(blocks) for key, n in frame]
        for bucket, blocks in scatter([pairs], 3, memory.out, memory).items()
    }
    assert dealt == expected
