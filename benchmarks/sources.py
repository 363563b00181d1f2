"""Time each kind of source beside a plain loop: `python -m benchmarks.sources --help`.

Every case has the same orders, saved in its own way, and adds up their cents by customer. Each
contender is a fresh process, and its answer must equal the loop's.
"""

import argparse
import csv
import io
import json
import os
import random
import subprocess
import sys
import tarfile
import tempfile
import time
import zipfile
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

Order = dict[str, Any]
Pairs = Iterator[tuple[str, int]]

#: About the bytes of one order as JSON.
ORDER_BYTES = 100
ORDERS_IN_A_FILE = 100
#: The folder of documents has one of so many orders, each in a file of its own.
ORDERS_FOR_A_DOCUMENT = 20


def orders(count: int) -> list[Order]:
    pick = random.Random(1).randrange
    return [
        {"id": n, "customer": f"c{pick(5000)}", "cents": pick(10**5), "note": "lorem " * pick(12)}
        for n in range(count)
    ]


def as_csv(some: list[Order]) -> str:
    return "".join(",".join(map(str, row)) + "\n" for row in [some[0], *map(dict.values, some)])


def as_jsonl(some: list[Order]) -> str:
    return "".join(f"{json.dumps(order)}\n" for order in some)


def as_lines(some: list[Order], between: str = " ", end: str = "\n") -> str:
    return "".join(between.join(map(str, order.values())).rstrip() + end for order in some)


def small_files(some: list[Order]) -> Iterator[tuple[str, bytes]]:
    for start in range(0, len(some), ORDERS_IN_A_FILE):
        yield f"{start:09}.txt", as_lines(some[start : start + ORDERS_IN_A_FILE]).encode()


def save_folder(path: Path, some: list[Order]) -> None:
    path.mkdir()
    for name, data in small_files(some):
        (path / name).write_bytes(data)


def save_documents(path: Path, some: list[Order]) -> None:
    path.mkdir()
    for order in some[::ORDERS_FOR_A_DOCUMENT]:
        (path / f"{order['id']}.json").write_text(json.dumps(order, indent=2))


def save_zip(path: Path, some: list[Order]) -> None:
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in small_files(some):
            archive.writestr(name, data)


def save_tar(path: Path, some: list[Order]) -> None:
    with tarfile.open(path, "w:gz") if path.suffix == ".gz" else tarfile.open(path, "w") as archive:
        for name, data in small_files(some):
            info = tarfile.TarInfo(name)
            info.size = len(data)
            archive.addfile(info, io.BytesIO(data))


def save_text(spell: Callable[[list[Order]], str]) -> Callable[[Path, list[Order]], object]:
    return lambda path, some: path.write_bytes(spell(some).encode("latin-1"))


#: How each input is made.
INPUTS: dict[str, Callable[[Path, list[Order]], object]] = {
    "orders.csv": save_text(as_csv),
    "orders.jsonl": save_text(as_jsonl),
    "orders.json": save_text(json.dumps),
    "indented.json": save_text(lambda some: json.dumps(some, indent=2)),
    "records.txt": save_text(lambda some: as_lines(some, "\n", "\n%%\n")),
    "orders.txt": save_text(as_lines),
    "dirty.txt": save_text(lambda some: as_lines(some).replace("99 lorem", "99 \xe9")),
    "folder": save_folder,
    "documents": save_documents,
    "orders.zip": save_zip,
    "orders.tar": save_tar,
    "orders.tar.gz": save_tar,
}


def of_order(key: str, order: Order) -> Pairs:
    yield order["customer"], order["cents"]


def of_line(path: str, line: str) -> Pairs:
    fields = line.split()
    yield fields[1], int(fields[2])


def of_file(path: str, text: str) -> Pairs:
    for line in text.splitlines():
        fields = line.split()
        yield fields[1], int(fields[2])


def of_join(customer: str, sides: tuple[Order, Order]) -> Pairs:
    yield customer, sides[0]["cents"] * sides[1]["rate"]


def sum_orders(given: Iterable[Order]) -> Counter[str]:
    totals = Counter[str]()
    for order in given:
        totals[order["customer"]] += int(order["cents"])
    return totals


def sum_lines(lines: Iterable[str]) -> Counter[str]:
    totals = Counter[str]()
    for line in lines:
        fields = line.split()
        totals[fields[1]] += int(fields[2])
    return totals


def csv_orders() -> Iterator[Order]:
    with open("orders.csv", newline="") as file:
        yield from csv.DictReader(file)


def jsonl_orders(name: str = "orders.jsonl") -> Iterator[Order]:
    with open(name) as file:
        yield from map(json.loads, file)


def text_lines(name: str) -> Iterator[str]:
    with open(name, encoding="utf-8", errors="replace") as file:
        yield from file


def joined_by_loop() -> Counter[str]:
    rates, totals = {each["id"]: each for each in jsonl_orders("rates.jsonl")}, Counter[str]()
    for order in csv_orders():
        if rate := rates.get(order["customer"]):
            totals[order["customer"]] += int(order["cents"]) * rate["rate"]
    return totals


def lines_of(contents: Iterable[bytes]) -> Iterator[str]:
    for data in contents:
        yield from data.decode().splitlines()


def zip_members(name: str) -> Iterator[bytes]:
    with zipfile.ZipFile(name) as archive:
        yield from map(archive.read, archive.infolist())


def tar_members(name: str) -> Iterator[bytes]:
    with tarfile.open(name) as archive:
        yield from (file.read() for file in map(archive.extractfile, archive) if file)


def summed(mapper: Callable[..., Pairs], read: str, name: str, **options: Any) -> Any:
    import daskmr

    source = getattr(daskmr, read)(name, **options)
    return daskmr.Job().map(mapper).fold(daskmr.agg.sum).run(source)


def counted_by_key() -> Any:
    from daskmr import Job, agg, read_jsonl

    return Job().fold(agg.count).run(read_jsonl("orders.jsonl", key="customer"))


def joined_by_key() -> Any:
    from daskmr import Job, agg, read_csv, read_jsonl

    job = Job().join(read_jsonl("rates.jsonl", key="id")).map(of_join).fold(agg.sum)
    return job.run(read_csv("orders.csv", key="customer", types={"cents": int}))


def summed_union() -> Any:
    from daskmr import Job, agg, read_csv, read_jsonl, union

    source = union(read_csv("orders.csv", types={"cents": int}), read_jsonl("orders.jsonl"))
    return Job().map(of_order).fold(agg.sum).run(source)


def summed_distinct() -> Any:
    from daskmr import Job, agg, read_jsonl

    return Job().distinct().map(of_order).fold(agg.sum).run(read_jsonl("orders.jsonl"))


class Case(NamedTuple):
    inputs: list[str]
    loop: Callable[[], Any]
    daskmr: Callable[[], Any]


def json_case(name: str) -> Case:
    return Case(
        [name],
        lambda: sum_orders(json.loads(Path(name).read_bytes())),
        lambda: summed(of_order, "read_json", name),
    )


def archive_case(name: str, members: Callable[[str], Iterator[bytes]]) -> Case:
    return Case(
        [name],
        lambda: sum_lines(lines_of(members(name))),
        lambda: summed(of_line, "read_text", name),
    )


CASES = {
    "key-fold": Case(
        ["orders.jsonl"],
        lambda: Counter(each["customer"] for each in jsonl_orders()),
        counted_by_key,
    ),
    "key-join": Case(["orders.csv"], joined_by_loop, joined_by_key),
    "json": json_case("orders.json"),
    "json-indented": json_case("indented.json"),
    "json-documents": Case(
        ["documents"],
        lambda: sum_orders(json.loads(path.read_bytes()) for path in Path("documents").iterdir()),
        lambda: summed(of_order, "read_json", "documents"),
    ),
    "lines": Case(
        ["orders.txt"],
        lambda: sum_lines(text_lines("orders.txt")),
        lambda: summed(of_line, "read_text", "orders.txt"),
    ),
    "delimiter": Case(
        ["records.txt"],
        lambda: sum_lines(Path("records.txt").read_text().split("\n%%\n")[:-1]),
        lambda: summed(of_line, "read_text", "records.txt", delimiter="\n%%\n"),
    ),
    "errors": Case(
        ["dirty.txt"],
        lambda: sum_lines(text_lines("dirty.txt")),
        lambda: summed(of_line, "read_text", "dirty.txt", errors="replace"),
    ),
    "files": Case(
        ["folder"],
        lambda: sum_lines(lines_of(map(Path.read_bytes, Path("folder").iterdir()))),
        lambda: summed(of_file, "read_files", "folder", encoding="utf-8"),
    ),
    "zip": archive_case("orders.zip", zip_members),
    "tar": archive_case("orders.tar", tar_members),
    "tar.gz": archive_case("orders.tar.gz", tar_members),
    "distinct": Case(
        ["orders.jsonl"],
        lambda: sum_orders({frozenset(each.items()): each for each in jsonl_orders()}.values()),
        summed_distinct,
    ),
    "union": Case(
        ["orders.csv", "orders.jsonl"],
        lambda: sum_orders(csv_orders()) + sum_orders(jsonl_orders()),
        summed_union,
    ),
}


def timed(case: str, contender: str, folder: Path) -> tuple[float, float, object]:
    """Return the seconds of a fresh process, those of CPU in all its tree, and its answer."""
    call = f"CASES[{case!r}].{contender}()"
    code = f"from benchmarks.sources import *; print(json.dumps(dict({call})))"
    env = os.environ | {"PYTHONPATH": str(Path(__file__).parents[1])}
    before, started = sum(os.times()[2:4]), time.perf_counter()
    output = subprocess.check_output([sys.executable, "-c", code], cwd=folder, env=env)
    return time.perf_counter() - started, sum(os.times()[2:4]) - before, json.loads(output)


def run(names: list[str], megabytes: float, folder: Path) -> bool:
    """Print a row for each case, and tell whether all the answers agree."""
    from benchmarks.timing import cache_input  # The timed processes import this module too.

    some, agree = orders(int(megabytes * 10**6 / ORDER_BYTES)), True
    folder.mkdir(parents=True, exist_ok=True)
    rates = [{"id": f"c{n}", "rate": n % 7} for n in range(0, 5000, 2)]
    (folder / "rates.jsonl").write_text(as_jsonl(rates))
    for name in names:
        for file in CASES[name].inputs:
            if not (folder / file).exists():
                INPUTS[file](folder / file, some)
            cache_input(folder / file)
        loop, loop_cpu, expected = timed(name, "loop", folder)
        ours, our_cpu, answer = timed(name, "daskmr", folder)
        agree &= answer == expected
        verdict = f"{loop / ours:.2f}" if answer == expected else "WRONG ANSWER"
        times = f"{loop:.2f} ({loop_cpu:.2f}) | {ours:.2f} ({our_cpu:.2f})"
        print(f"| {name} | {len(some):,} | {times} | {verdict} |", flush=True)
    return agree


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", help=f"of {', '.join(CASES)}; by default all")
    parser.add_argument("--megabytes", type=float, nargs="+", default=[0.1, 100], help="as JSON")
    parser.add_argument("--data", type=Path, help="a folder in which to keep the inputs")
    options = parser.parse_args()
    print("| Case | Orders | Loop, s (CPU) | daskmr, s (CPU) | Speed-up |\n|---|--:|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as scratch:
        top, names = options.data or Path(scratch), options.cases or list(CASES)
        agreed = [run(names, size, top / f"sources-{size:g}") for size in options.megabytes]
    return int(not all(agreed))


if __name__ == "__main__":
    sys.exit(main())
