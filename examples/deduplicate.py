"""Copy a JSON Lines corpus without its repeated and nearly repeated texts.

Each record has a `text` and an `id` of its own, and is written as it came. Of similar ones, that
with the least id stays.
"""

import hashlib
import struct
from collections.abc import Iterator, Sequence
from operator import itemgetter
from pathlib import Path
from typing import Any

from daskmr import Job, Result, read_jsonl, write_to

Document = dict[str, Any]
#: Two texts are similar if they share this much of all their runs of three words.
SIMILARITY = 0.8
#: Two such texts agree on at least one band of MinHashes 996 times in 1,000.
BANDS, ROWS = 8, 3


def earliest(text: str, copies: Sequence[Document]) -> Iterator[tuple[int, Document]]:
    first = min(copies, key=itemgetter("id"))
    yield first["id"], first


def shingles(text: str) -> set[str]:
    words = text.lower().split()
    return {" ".join(words[at : at + 3]) for at in range(max(1, len(words) - 2))}


def by_band(id: int, document: Document) -> Iterator[tuple[tuple[int, ...], tuple[int, str]]]:
    digests = (hashlib.shake_128(shingle.encode()) for shingle in shingles(document["text"]))
    hashes = (struct.unpack(f"{BANDS * ROWS}I", one.digest(4 * BANDS * ROWS)) for one in digests)
    least = [min(column) for column in zip(*hashes)]
    for band in range(BANDS):
        yield (band, *least[band::BANDS]), (id, document["text"])


def later_copies(band: object, texts: Sequence[tuple[int, str]]) -> Iterator[tuple[int, None]]:
    """Only the few texts that agree on a band are compared with each other."""
    earlier: list[set[str]] = []
    for id, text in texts if len(texts) > 1 else ():
        own = shingles(text)
        if any(len(own & other) >= SIMILARITY * len(own | other) for other in earlier):
            yield id, None
        earlier.append(own)


exact = Job("exact copies").reduce(earliest)
near = Job("near copies").map(by_band).reduce(later_copies, sort_values=True)


def deduplicate(corpus: list[str], output: Path) -> tuple[Result, Result]:
    """Return the documents whose texts differ, and those of them that were written."""
    different = exact.run(read_jsonl(corpus, key="text"))
    rest = Job("the rest").join(near.run(different), how="anti").sort()
    return different, rest.run(different, output=write_to(output, key=None))


if __name__ == "__main__":
    from tempfile import TemporaryDirectory

    from sample_data import arguments_or, corpus

    with arguments_or("corpus.jsonl", corpus) as paths, TemporaryDirectory() as folder:
        different, kept = deduplicate(paths, Path(folder, "clean.jsonl"))
        print(f"{len(different):,} different texts, of which {len(kept):,} are kept")
