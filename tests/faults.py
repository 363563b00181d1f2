"""Seeded jobs whose workers are killed at random points, each compared with an undisturbed run.

python -m tests.faults pool cluster --jobs 100

The workers of `private` do not read each other's files, those of `retiring` are retired in place of
being killed, and those of `tls` are like `private`, over TLS. `compose` starts docker-compose.yml,
with a disk for each worker.
"""

import argparse
import os
import random
import signal
import tempfile
import threading
import time
from collections import Counter
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path, PurePosixPath
from typing import NamedTuple
from unittest import mock

import dask
import psutil
from distributed import Client

from daskmr import Job, agg, count
from daskmr.engine.cluster.tls import TidySecurity
from tests.clusters import loopback_cluster
from tests.compose import running_compose

SHAPES = ("fold", "combine", "reduce", "one key", "sort", "top", "join", "two jobs")


class Fault(NamedTuple):
    """Once only, at a record: kill that worker, or after a ``delay`` any one."""

    marker: str
    #: The marker's path on a worker.
    marker_there: str
    phase: str
    record: int
    delay: float | None


def pass_by(faults, phase, record):
    for fault in faults:
        if (fault.phase, fault.record) == (phase, record):
            with suppress(FileExistsError):
                Path(fault.marker_there).touch(exist_ok=False)
                if fault.delay is None:
                    psutil.Process().kill()


class Trial:
    """One job, its input and its faults, all chosen by ``seed``."""

    def __init__(self, seed, folder, folder_there, kills):
        self.rng = rng = random.Random(seed)
        self.folder = folder
        self.shape = SHAPES[seed % len(SHAPES)]
        self.records = rng.choice([500, 5_000, 30_000])
        self.from_file, self.to_folder = rng.random() < 0.5, rng.random() < 0.5
        self.options = {
            "partitions": rng.choice([None, 1, 2, 5, 20]),
            "memory": rng.choice([None, "1MB"]),
        }
        # Three deaths are the most that one task survives.
        self.faults = [
            Fault(
                str(folder / f"fault-{number}"),
                str(folder_there / f"fault-{number}"),
                rng.choice(["early", "late"]) if number else "early",
                rng.randrange(self.records),
                rng.uniform(0, 0.3) if number else (None if kills else 0),
            )
            for number in range(rng.randint(1, 3))
        ]
        if self.from_file:
            (folder / "input").write_text("\n".join(self.lines()))

    def __str__(self):
        source = "a file" if self.from_file else "a generator"
        return f"{self.shape} of {self.records} records from {source} with {self.options}"

    def lines(self):
        return (f"{n} {n * n % 97} {n:0200}" for n in range(self.records))

    def run(self, faults, name, **where):
        """Return all that must not depend on the faults."""
        one_key, options = self.shape == "one key", self.options | where

        def parse(_, line):
            number, key, text = line.split()
            pass_by(faults, "early", int(number))
            count("records")
            yield "all" if one_key else key, (int(number), text)

        def numbers(key, value):
            yield key, value[0]

        def total(key, values):
            yield key, sum(values)

        def in_turn(key, values):
            count("groups")
            for place, (number, text) in enumerate(values):
                pass_by(faults, "late", number)
                yield key, (number + place, text)

        source, job = self.folder / "input" if self.from_file else self.lines(), Job().map(parse)
        counters = Counter()
        if self.shape in ("join", "two jobs"):
            source, job = job.run(source, **options), Job()
            counters += source.counters
        job = {
            "fold": job.reduce(in_turn).map(numbers).fold(agg.sum),
            "combine": job.map(numbers).combine(total).reduce(total),
            "sort": job.sort().reduce(in_turn).sort(by="value", reverse=True),
            "top": job.reduce(in_turn).top(20),
            "join": job.reduce(in_turn).join({str(k): k for k in range(0, 200, 2)}, how="outer"),
        }.get(self.shape, job.reduce(in_turn))
        output = self.folder / name
        result = job.run(source, output=f"{output}/" if self.to_folder else None, **options)
        if self.to_folder:
            marker, *parts = sorted(set(output.iterdir()) - {output / ".daskmr.json"})
            names = [f"part-{n:05}" for n in range(result.figures.stages[-1].task_count)]
            assert [marker.name, *(part.stem for part in parts)] == ["_SUCCESS", *names]
            answer = b"".join(part.read_bytes() for part in parts)
        else:
            answer = list(result)
        read = sum(task.records_in for task in result.figures.stages[0].tasks)
        return {
            "answer": answer,
            "counters": counters + result.counters,
            "figures": (read, len(result)),
        }


def strike(fault, remove, rng, over, struck):
    while not os.path.exists(fault.marker):
        if over.wait(0.005) and not os.path.exists(fault.marker):
            return
    is_due = not fault.delay or not over.wait(fault.delay)
    if fault.delay is None or (is_due and remove(rng)):
        struck.append(fault)


def try_one(seed, where, remove, kills=True, shared=None):
    """Run a trial with and without its faults. Return how many workers were lost.

    ``remove(rng)`` ends some worker. ``shared`` is a folder that the workers see as /data.
    """
    from daskmr.engine.cluster import runner

    with tempfile.TemporaryDirectory(dir=shared) as name, ExitStack() as stack:
        folder = there = Path(name)
        if shared:
            folder.chmod(0o777)
            there = PurePosixPath("/data", folder.name)
        trial = Trial(seed, folder, there, kills)
        expected = trial.run([], "calm", workers=1)
        if trial.rng.random() < 0.5:  # Treat results as large, so that they stay on a cluster.
            stack.enter_context(mock.patch.object(runner, "GATHERED_BYTES", 0))
        over, struck = threading.Event(), []
        for fault in trial.faults:
            thread = threading.Thread(target=strike, args=(fault, remove, trial.rng, over, struck))
            thread.start()
            stack.callback(thread.join)
        stack.callback(over.set)
        found = trial.run(trial.faults, "stormy", **where)
    wrong = [name for name in expected if found[name] != expected[name]]
    assert not wrong, f"seed {seed}, {trial}: wrong {' and '.join(wrong)}"
    assert struck, f"seed {seed}, {trial}: no worker was lost"
    return len(struck)


def killing(pids):
    def kill(rng):
        with suppress(psutil.NoSuchProcess, IndexError):
            psutil.Process(rng.choice(pids())).kill()
            return True

    return kill


def pool_workers():
    found = []
    for child in psutil.Process().children():
        with suppress(psutil.Error):
            found += [child.pid] * ("daskmr.engine.local.child" in " ".join(child.cmdline()))
    return found


def on_pool(seed):
    return try_one(seed, {"workers": 2}, killing(pool_workers))


def on_cluster(seed, client):
    def started():
        # A nanny gives up for good on a worker that dies while it is starting.
        processes = [nanny.process for nanny in client.cluster.workers.values()]
        pids = [process.pid for process in processes if process.status.name == "running"]
        return list(filter(None, pids))

    client.wait_for_workers(1, timeout=60)
    return try_one(seed, {"client": client}, killing(started))


def with_retirements(seed, client):
    def retire(rng):
        with lock:
            workers = sorted(client.nthreads())
            if retired := workers[1:] and client.retire_workers([rng.choice(workers)]):
                client.cluster.scale(len(client.cluster.worker_spec) + 1)
        return retired

    lock = threading.Lock()
    client.wait_for_workers(3, timeout=60)
    return try_one(seed, {"client": client}, retire, kills=False)


def on_compose(seed, client, shared):
    def kill(rng):
        with suppress(IndexError):
            worker = rng.choice(sorted(client.nthreads()))
            client.run(signal.raise_signal, signal.SIGKILL, workers=[worker], on_error="ignore")
            return True

    client.wait_for_workers(1, timeout=60)
    return try_one(seed, {"client": client}, kill, shared=shared)


def trials_in(place, stack):
    """Start ``place``, and return what runs one trial there."""
    if place == "pool":
        return on_pool
    if place == "compose":
        shared = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        compose = stack.enter_context(running_compose(shared))
        compose.scale_with_private_disks(3)
        client = stack.enter_context(Client(compose.address, set_as_default=False))
        return partial(on_compose, client=client, shared=shared)
    stack.enter_context(dask.config.set({"daskmr.direct-reads": place == "cluster"}))
    security = TidySecurity.temporary() if place == "tls" else None
    client = stack.enter_context(loopback_cluster(3, security))
    return partial(with_retirements if place == "retiring" else on_cluster, client=client)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    places = ["pool", "cluster", "private", "retiring", "tls", "compose"]
    parser.add_argument("places", nargs="+", choices=places)
    parser.add_argument("--jobs", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0, help="that of the first job")
    arguments = parser.parse_args()
    for place in arguments.places:
        lost, start = 0, time.monotonic()
        with ExitStack() as stack:
            run = trials_in(place, stack)
            for seed in range(arguments.seed, arguments.seed + arguments.jobs):
                print(f"{place}: seed {seed}", end="\r", flush=True)
                lost += run(seed)
        seconds = time.monotonic() - start
        print(f"{place}: {arguments.jobs} jobs exact, {lost} workers lost, {seconds:.0f} s")


if __name__ == "__main__":
    main()
