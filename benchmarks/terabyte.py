"""The graph of a terabyte sort for 100 workers, on a real scheduler, with stand-in payloads.

    python -m benchmarks.terabyte

No terabyte is read, sorted or moved. The planner, the driver, the scheduler, the samples, the
indexes and ``Bag.groupby`` are real. Each sender lists as many blocks as it would write, with their
sizes and first ranks, but all of them point at the same few bytes. Each receiver only adds up the
sizes of the blocks that it was given. The workers are real too, but share a few processes.
"""

import asyncio
import multiprocessing
import random
import sys
from argparse import ArgumentParser
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from time import perf_counter, process_time
from typing import Any
from unittest import mock

import dask
import psutil
from distributed import Client, Scheduler, Worker

from benchmarks.contenders.ours import peak_megabytes
from benchmarks.reading import CORES
from daskmr import Job, count
from daskmr.core.context import current
from daskmr.core.records import Source, Split
from daskmr.memory.blocks import Block
from daskmr.memory.budget import INLINE_BYTES, TaskMemory
from daskmr.shuffle.sorting import WEIGHT_PER_BYTE, Run, merged_block_weight, write_merged

#: The most Dask tasks, seconds of the scheduler's CPU, and megabytes in the driver.
BOUNDS = {"Dask tasks": 30_000, "Scheduler CPU, seconds": 60, "Driver, peak MB": 1000}
SETTINGS = {
    # Fifty workers in one process would each take its whole memory for their own.
    **{f"distributed.worker.memory.{name}": False for name in ("target", "spill", "pause")},
    "distributed.worker.profile.enabled": False,
    "distributed.admin.tick.interval": "1s",
    "distributed.admin.tick.limit": "1h",
    "distributed.admin.system-monitor.interval": "10s",
    "distributed.comm.timeouts.connect": "300s",
    "distributed.comm.timeouts.tcp": "300s",
}
LOOPBACK: dict[str, Any] = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}


class _NoRecords(Split):
    def batches(self, size: int = 0) -> Iterator[Any]:
        return iter(())


@dataclass
class _StandIn(Source):
    nbytes: int

    def size(self) -> int:
        return self.nbytes

    def files(self) -> list[str]:
        return ["stand-in://records"]

    def splits(self, count: int) -> Sequence[Split]:
        return [_NoRecords()] * count


def _runs_of(
    _: Any, order: Any, memory: TaskMemory, kind: Any
) -> Iterator[tuple[list[Block], list[str]]]:
    """Stand in for a sender's sorting and writing."""
    size = memory.stage_bytes // current().partitions
    weight = merged_block_weight(WEIGHT_PER_BYTE * size, memory)
    blocks, rng = WEIGHT_PER_BYTE * size // weight, random.Random(memory.metrics.partition)
    file, *_ = memory.out.keep(bytes(INLINE_BYTES + 1))
    each = size // blocks
    ranges: list[Any] = [(file, number * each, each) for number in range(blocks)]
    # Even keys, as those of the sort benchmark are, start their blocks at nearly even distances.
    ranks = [f"{int((n + rng.gauss(0.5, 0.1)) / blocks * 1e10):010}" for n in range(blocks)]
    count("bytes sent", each * blocks)
    count("blocks", blocks)
    yield [Block(data, each // 100, each, weight) for data in ranges], sorted(ranks)


def _merge(runs: list[Run], *_: Any) -> Iterator[list[tuple[int, int]]]:
    """Stand in for a receiver's reading and merging."""
    yield [(len(runs), sum(block.nbytes for run in runs for block in run.blocks))]


def _serve_scheduler(addresses: Any) -> None:
    async def serve() -> None:
        async with Scheduler(port=0, dashboard=False, **LOOPBACK) as scheduler:
            addresses.put(scheduler.address)
            await scheduler.finished()

    with dask.config.set(SETTINGS):
        asyncio.run(serve())


def _serve_workers(address: str, workers: int) -> None:
    async def serve() -> None:
        options = {"nthreads": 1, "memory_limit": "2GB", **LOOPBACK}
        started = [await Worker(address, **options) for _ in range(workers)]
        await started[0].finished()

    with (
        dask.config.set(SETTINGS),
        mock.patch(f"daskmr.shuffle.routing.{write_merged.__name__}", _runs_of),
        mock.patch("daskmr.runtime.shuffle_read.merge", _merge),
    ):
        asyncio.run(serve())


def measure(nbytes: int, workers: int) -> dict[str, float]:
    """Run the job, and return its figures."""
    context = multiprocessing.get_context("spawn")
    with ExitStack() as stack:

        def start(target: Any, *arguments: Any) -> psutil.Process:
            (process := context.Process(target=target, args=arguments)).start()
            stack.callback(process.kill)
            return psutil.Process(process.pid)

        scheduler = start(_serve_scheduler, addresses := context.Queue())
        address = addresses.get()
        for number in range(CORES):
            start(_serve_workers, address, len(range(number, workers, CORES)))
        client = stack.enter_context(Client(address, timeout="300s"))
        client.wait_for_workers(workers, timeout=300)
        before = sum(scheduler.cpu_times()[:2]), process_time(), perf_counter()
        result = Job("terabyte").sort().run(_StandIn(nbytes), client=client)
        after = sum(scheduler.cpu_times()[:2]), process_time(), perf_counter()
        received = [size for _, size in result]
        return {
            "Senders": result.figures.stages[0].task_count,
            "Receivers": len(received),
            "Blocks": result.counters["blocks"],
            "Bytes received for each sent": sum(received) / result.counters["bytes sent"],
            "Largest range over the mean": max(received) * len(received) / sum(received),
            "Dask tasks": client.run_on_scheduler(lambda dask_scheduler: dask_scheduler.n_tasks),
            "Scheduler CPU, seconds": after[0] - before[0],
            "Scheduler, MB at the end": scheduler.memory_info().rss / 1e6,
            "Driver CPU, seconds": after[1] - before[1],
            "Driver, peak MB": peak_megabytes(),
            "Seconds in all": after[2] - before[2],
        }


def main() -> int:
    parser = ArgumentParser(prog="python -m benchmarks.terabyte", description=__doc__)
    parser.add_argument("--gigabytes", type=int, default=1000)
    parser.add_argument("--workers", type=int, default=100)
    options = parser.parse_args()
    figures = measure(options.gigabytes * 10**9, options.workers)
    print(
        f"A sort of {options.gigabytes:,} GB on {options.workers} workers, with STAND-IN payloads"
    )
    print("\n| Figure | Measured | Bound |\n|---|--:|---|")
    for name, figure in figures.items():
        verdict = "met" if figure < BOUNDS.get(name, 0) else "MISSED"
        bound = f"under {BOUNDS[name]:,}: {verdict}" if name in BOUNDS else ""
        print(f"| {name} | {round(figure, 2):,} | {bound} |")
    return 0


if __name__ == "__main__":
    sys.exit(main())
