"""Candidates for near-duplicate documents, by MinHash and banding."""

import itertools
import zlib
from typing import Any

from benchmarks.everyday.api import Job, Pairs, agg

PRIME = 4_294_967_311
HASHES = [(2 * i * 7_919_993 + 1_000_003, i * 104_729 + 17) for i in range(1, 9)]
ROWS_PER_BAND = 2
MAX_BUCKET = 50


def shingles(text: str, size: int = 2) -> set[int]:
    words = text.casefold().split()
    return {
        zlib.crc32(" ".join(words[i : i + size]).encode()) for i in range(len(words) - size + 1)
    }


def signature(_: str, line: str) -> Pairs:
    doc_id, _tab, text = line.partition("\t")
    if hashed := shingles(text):
        yield doc_id, [min((a * x + b) % PRIME for x in hashed) for a, b in HASHES]


def bands(doc_id: str, sig: list[int]) -> Pairs:
    for start in range(0, len(sig), ROWS_PER_BAND):
        yield (start, *sig[start : start + ROWS_PER_BAND]), doc_id


def candidates(bucket: tuple[int, ...], docs: Any) -> Pairs:
    if 1 < len(docs) <= MAX_BUCKET:
        for pair in itertools.combinations(sorted(docs), 2):
            yield pair, 1


job = Job("minhash").map(signature).map(bands).reduce(candidates).fold(agg.sum)
