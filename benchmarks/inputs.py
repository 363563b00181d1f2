"""Seeded input files, generated once and kept."""

import gzip
import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from itertools import pairwise
from pathlib import Path
from string import ascii_lowercase
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from numpy.random import Generator, default_rng
from numpy.typing import NDArray

CHUNK = 250_000
CYRILLIC = "".join(map(chr, range(0x430, 0x450)))
LETTERS = np.frombuffer(b"ABCDEFGHIJKLMNOPabcdefghijklmnop", np.uint8)
COUNTRIES = ["AR", "AU", "BR", "CA", "CN", "DE", "EG", "ES", "FR", "IN", "JP", "KE", "MX", "US"]

Chunks = Iterable[Any]  # of bytes, or of anything else that a binary file can write


def chunks(rows: int) -> Iterator[tuple[Generator, NDArray[np.int64]]]:
    """The row numbers a chunk at a time, each chunk with its own seeded generator."""
    for start in range(0, rows, CHUNK):
        yield default_rng([1, start]), np.arange(start, min(start + CHUNK, rows))


def zipf(rng: Generator, distinct: int, size: int, exponent: float = 1.0) -> NDArray[np.int64]:
    weights = np.arange(1.0, distinct + 1) ** -exponent
    ranks = np.repeat(np.arange(distinct), rng.multinomial(size, weights / weights.sum()))
    rng.shuffle(ranks)
    return ranks


def lines(*fields: Any, between: str = "\t") -> Any:
    """The bytes of one line for each row of the fields, which are columns or constant text."""
    texts = [f if isinstance(f, str) else pc.cast(f, pa.string()) for f in fields]
    rows = pc.binary_join_element_wise(pc.binary_join_element_wise(*texts, between), "", "\n")
    return pc.binary_join(pa.ListArray.from_arrays([0, len(rows)], rows), "")[0].as_buffer()


def spaced(items: Any, counts: NDArray[np.int64]) -> Any:
    """Rows of `counts` items each, with spaces between them."""
    offsets = np.concatenate([[0], counts.cumsum()])
    return pc.binary_join(pa.ListArray.from_arrays(offsets, pc.cast(items, pa.string())), " ")


def text(rows: int, alphabet: str = ascii_lowercase) -> Chunks:
    """Twelve words a line on average, by Zipf's law from 100,000, of which some are capitalised."""
    spellings = default_rng(0).choice(list(alphabet), (110_000, 10)).tolist()
    distinct = dict.fromkeys("".join(s[: 4 + i * 3 % 7]) for i, s in enumerate(spellings))
    words = list(distinct)[:100_000]
    words[9::10] = [word.capitalize() for word in words[::10]]
    vocabulary = pa.array(words)
    for rng, index in chunks(rows):
        counts = rng.integers(4, 21, len(index))
        yield lines(spaced(vocabulary.take(zipf(rng, len(words), counts.sum())), counts))


def ratings(rows: int) -> Chunks:
    """User, movie, stars and time, with twenty ratings a user and 40,000 movies."""
    for rng, index in chunks(rows):
        n = len(index)
        users, movies = rng.integers(rows // 20 + 1, size=n), zipf(rng, 40_000, n, 0.8)
        yield lines(users, movies, rng.integers(1, 6, n), rng.integers(8 * 10**8, 10**9, n))


def keys(index: NDArray[np.int64]) -> NDArray[np.uint8]:
    """Ten letters for each number. Every step can be undone, so no two keys are alike."""
    mixed = index.astype(np.uint64)
    for odd in (0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9):
        mixed = mixed * np.uint64(odd) & np.uint64(2**50 - 1)
        mixed ^= mixed >> np.uint64(25)
    return LETTERS[mixed[:, None] >> np.arange(0, 50, 5, dtype=np.uint64) & np.uint64(31)]


def records(rows: int, first: int = 0) -> Chunks:
    """100 bytes a line: a distinct key, a tab, a key from among the first `rows`, and filler."""
    for rng, index in chunks(rows):
        filler = default_rng([2, first + index[0]]).bytes(len(index) * 100)
        table = LETTERS[np.frombuffer(filler, np.uint8) & 31].reshape(-1, 100)
        table[:, :10] = keys(index + first)
        table[:, 11:21] = keys(rng.integers(rows, size=len(index)))
        table[:, 10], table[:, 99] = ord("\t"), ord("\n")
        yield table


def log(rows: int) -> Chunks:
    """A web server's log in the Common Log Format."""
    for rng, index in chunks(rows):
        n = len(index)
        seconds = pa.array(1_700_000_000 + index * 30 * 86_400 // rows, pa.timestamp("s"))
        host = ["10.0.", rng.integers(256, size=n), ".", rng.integers(256, size=n)]
        request = ['"GET /page/', zipf(rng, 5_000, n), ' HTTP/1.1" ']
        status = rng.choice([200, 304, 404, 500, 503], n, p=[0.7, 0.1, 0.1, 0.05, 0.05])
        when = pc.strftime(seconds, " - - [%d/%b/%Y:%H:%M:%S +0000] ")
        yield lines(*host, when, *request, status, " ", rng.integers(50_000, size=n), between="")


def links(rows: int) -> Chunks:
    """A page and those that it links to. Each links to the next, so every page has a rank."""
    for rng, index in chunks(rows):
        counts = rng.integers(1, 20, len(index))
        targets = zipf(rng, rows, counts.sum(), 0.5)
        targets[counts.cumsum() - 1] = (index + 1) % rows
        yield lines(index, spaced(targets, counts))


def sales(rows: int) -> Iterator[dict[str, Any]]:
    for rng, index in chunks(rows):
        n = len(index)
        days = pa.array(rng.integers(16_000, 20_000, n, np.int32), pa.date32())
        yield {
            "id": index,
            "day": days.cast(pa.string()),
            "store": pc.binary_join_element_wise("s", pc.cast(zipf(rng, 2_000, n), "string"), ""),
            "country": pa.array(COUNTRIES).take(zipf(rng, len(COUNTRIES), n)),
            "units": rng.integers(1, 500, n),
            "price": rng.integers(100, 100_000, n) / 100,
        }


def sales_tsv(rows: int) -> Chunks:
    return (lines(*columns.values()) for columns in sales(rows))


def sales_csv(rows: int) -> Chunks:
    for number, columns in enumerate(sales(rows)):
        if number == 0:
            yield ",".join(columns).encode() + b"\n"
        yield lines(*columns.values(), between=",")


def sales_jsonl(rows: int) -> Chunks:
    for columns in sales(rows):
        fields = []
        for name, column in columns.items():
            quote = "" if isinstance(column, np.ndarray) else '"'
            fields += [", ", f'"{name}": {quote}', column, quote]
        yield lines("{", *fields[1:], "}", between="")


def sales_parquet(path: Path, rows: int) -> None:
    table = pa.concat_tables(map(pa.table, sales(rows)))
    pq.write_table(table, path, row_group_size=CHUNK)


def save(make: Callable[[int], Chunks], path: Path, rows: int) -> None:
    with gzip.open(path, "wb", 1) if path.suffix == ".gz" else path.open("wb") as file:
        for chunk in make(rows):
            file.write(chunk)


def halves(path: Path, rows: int) -> None:
    """The records in two files. Each record of the second refers to a key of the first."""
    path.mkdir()
    save(records, path / "a.txt", rows // 2)
    save(partial(records, first=rows // 2), path / "b.txt", rows // 2)


def scattered(path: Path, rows: int) -> None:
    """The bytes of the text, 125 lines to a file."""
    path.mkdir()
    whole = b"".join(text(rows)).splitlines(keepends=True)
    for number, (start, end) in enumerate(pairwise([*range(0, rows, 125), rows])):
        (path / f"{number:06}.txt").write_bytes(b"".join(whole[start:end]))


# name: (its rows at size 1, how to write them)
Inputs = Mapping[str, tuple[int, Callable[[Path, int], None]]]
INPUTS: Inputs = {
    "text.txt": (1_250_000, partial(save, text)),
    "scattered": (1_250_000, scattered),
    "cyrillic.txt": (625_000, partial(save, partial(text, alphabet=CYRILLIC))),
    # The lower case of İ is two characters, so every batch of a compiled `lower()` falls back.
    "turkish.txt": (1_000_000, partial(save, partial(text, alphabet=ascii_lowercase + "İ"))),
    "ratings.tsv": (6_000_000, partial(save, ratings)),
    "ratings.tsv.gz": (6_000_000, partial(save, ratings)),
    "records.txt": (2_000_000, partial(save, records)),
    "halves": (2_000_000, halves),
    "access.log": (3_000_000, partial(save, log)),
    "links.tsv": (100_000, partial(save, links)),
    "sales.tsv": (4_000_000, partial(save, sales_tsv)),
    "sales.csv": (4_000_000, partial(save, sales_csv)),
    "sales.jsonl": (2_000_000, partial(save, sales_jsonl)),
    "sales.parquet": (16_000_000, sales_parquet),
}


def prepare(folder: Path, name: str, size: float, inputs: Inputs = INPUTS) -> Path:
    """The path of an input, which is generated unless it is already there."""
    full, write = inputs[name]
    rows = max(round(full * size), 10)
    path = folder / f"{rows}-{name}"
    if not path.exists():
        folder.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(dir=folder) as scratch:  # a cut-off file must never be reused
            write(Path(scratch, name), rows)
            shutil.move(Path(scratch, name), path)
    return path
