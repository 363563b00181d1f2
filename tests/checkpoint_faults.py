"""Seeded jobs with a checkpoint, killed again and again, each compared with an unbroken run.

python -m tests.checkpoint_faults --jobs 100

Each attempt is a new process, with its own hash seed, budget and workers. At a random call, its
driver is killed or interrupted, or a worker or the scheduler is killed. The jobs are small, so
their tasks are saved after 0.1 s in place of 10 s.
"""

import argparse
import dataclasses
import io
import json
import os
import random
import re
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import ExitStack, closing, redirect_stderr, suppress
from pathlib import Path

import psutil

from daskmr import Job, MapReduceTask, agg, count, union
from tests.waiting import until

SHAPES = ("reduce twice", "fold and top", "sort", "join", "decorated", "two jobs")
SAVE_SECONDS, CALL_SECONDS, RECORDS, KEYS = 0.1, 0.002, 240, 60
ROOT = Path(__file__).parent.parent
QUIET = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}


@dataclasses.dataclass(frozen=True)
class Item:
    number: int
    text: str


class Trial:
    """One job and its input, both chosen by ``seed``."""

    def __init__(self, seed, folder):
        rng = random.Random(seed)
        self.folder, self.shape = Path(folder), SHAPES[seed % len(SHAPES)]
        self.source = rng.choice(["file", "list", "union"])
        self.has_output, self.has_bad_records = rng.random() < 0.5, rng.random() < 0.5
        self.partitions, width = rng.choice([None, None, 3, 17]), rng.choice([10, 2000])
        self.lines = [f"{n} {n * n % KEYS + n % 7} {n:0{width}}" for n in range(RECORDS)]
        if self.has_bad_records:
            self.lines[7::50] = ["bad"] * len(self.lines[7::50])

    def __str__(self):
        return f"{self.shape} of a {self.source}, with partitions={self.partitions}"

    def calls(self, name):
        with suppress(FileNotFoundError):
            return (self.folder / f"{name}.calls").stat().st_size
        return 0

    def run(self, name, seconds=CALL_SECONDS, **options):
        """Return all that must not depend on the faults."""
        log = str(self.folder / f"{name}.calls")

        def work():
            with open(log, "ab") as file:
                file.write(b".")
            time.sleep(seconds)

        def parse(_, line):
            work()
            number, key, text = line.split()
            count("records")
            yield int(key), Item(int(number), text)

        def in_turn(key, items):
            work()
            count("groups")
            for place, item in enumerate(items):
                assert type(item) is Item
                yield (key + place) % KEYS, Item(item.number + place, item.text)

        def numbers(key, value):
            yield key, value.number

        def plain(key, value):
            yield key, repr(value)

        path = self.folder / "input"
        source = {"file": path, "list": self.lines, "union": union(self.lines[:9], path)}[
            self.source
        ]
        options["partitions"], counters = self.partitions, Counter()
        first = options | self._for_bad_records(name)
        if self.has_output:
            options["output"] = self.folder / f"{name}.tsv"
        job = Job().map(parse).reduce(in_turn)
        if self.shape == "two jobs":
            source, job = job.run(source, **first), Job()
            counters += source.counters
        else:
            options |= first
        if self.shape == "decorated":
            job = MapReduceTask(verbose=False)
            job.map(parse), job.reduce(in_turn), job.reduce(in_turn), job.map(plain)
        else:
            job = {
                "fold and top": job.map(numbers).fold(agg.sum).top(20),
                "sort": job.sort(reverse=True).reduce(in_turn).map(numbers).sort(by="value"),
                "join": job.join({key: -key for key in range(0, 200, 2)}, how="outer"),
            }.get(self.shape, job.reduce(in_turn)).map(plain)
        result = job.run(source, **options)
        files = [self.folder / f"{name}.{suffix}" for suffix in ("tsv", "jsonl")]
        return {
            "answer": repr(list(result)),
            "files": [file.read_text() for file in files if file.exists()],
            "counters": dict(counters + result.counters),
            "bad records": [bad.place for bad in result.rejected],
        }

    def _for_bad_records(self, name):
        rejects = self.folder / f"{name}.jsonl"
        return {"skip_errors": 9, "rejects": rejects} if self.has_bad_records else {}


def drive(seed, folder, options):
    """Make one attempt, in a process of its own."""
    from daskmr.engine.checkpoints import resuming

    resuming.SAVE_SECONDS = SAVE_SECONDS
    found = Trial(int(seed), folder).run(
        "stormy", checkpoint=f"{folder}/work", **json.loads(options)
    )
    (draft := Path(folder, "draft")).write_text(json.dumps(found))
    draft.replace(Path(folder, "outcome"))


class Cluster:
    """A scheduler and two workers on the loopback address, each a process that can be killed."""

    def __init__(self, folder):
        self._folder, self.scheduler, self.workers = Path(folder), None, []

    def _start(self, *arguments):
        common = "--host=127.0.0.1", "--no-dashboard", "--dashboard-address=127.0.0.1:0"
        return subprocess.Popen(
            [sys.executable, "-m", "dask", *arguments, *common], cwd=ROOT, **QUIET
        )

    def mended(self):
        """Start whatever is not running, and return the scheduler's address."""
        file = self._folder / "scheduler.json"

        def address():
            with suppress(FileNotFoundError, ValueError):
                return json.loads(file.read_text())["address"]

        if self.scheduler is None or self.scheduler.poll() is not None:
            self.close()
            file.unlink(missing_ok=True)
            self.scheduler = self._start("scheduler", "--port=0", f"--scheduler-file={file}")
        self.workers = [worker for worker in self.workers if worker.poll() is None]
        while len(self.workers) < 2:
            options = "--no-nanny", "--nthreads=1", f"--local-directory={self._folder}"
            self.workers.append(self._start("worker", until(address), *options))
        return until(address)

    def close(self):
        for process in filter(None, [self.scheduler, *self.workers]):
            process.kill()
            process.wait()


def pool_workers(driver):
    found = []
    with suppress(psutil.Error):
        for child in psutil.Process(driver.pid).children():
            found += [child] * ("daskmr.engine.local.child" in " ".join(child.cmdline()))
    return found


def strike(victim, driver, cluster, is_on_cluster, rng):
    """Tell whether there was such a victim."""
    if victim == "Ctrl-C":
        driver.send_signal(signal.SIGINT)
    elif victim == "driver":
        driver.kill()
    elif victim == "scheduler":
        cluster.scheduler.kill()
        cluster.scheduler.wait()
    elif is_on_cluster:
        (worker := rng.choice(cluster.workers)).kill()
        worker.wait()
        cluster.mended()
    else:
        try:
            rng.choice(pool_workers(driver)).kill()
        except (psutil.Error, IndexError):
            return False
    return True


def try_one(seed, cluster, victims=None):
    """Run a trial to its end. Return its faults, its calls, and the calls that it needed."""
    rng, figures = random.Random(-seed), Counter()
    if victims is None:
        kinds, weights = ["driver", "Ctrl-C", "worker", "scheduler"], [6, 1, 3, 1]
        victims = rng.choices(kinds, weights, k=rng.randint(2, 3))
    with tempfile.TemporaryDirectory() as folder:
        trial, outcome = Trial(seed, folder), Path(folder, "outcome")
        Path(folder, "input").write_text("\n".join(trial.lines))
        with redirect_stderr(io.StringIO()):
            expected = trial.run("calm", seconds=0, workers=1)
        needed, waiting = trial.calls("calm"), list(victims)
        # Each fault comes at a call that no run can avoid.
        moments = sorted(rng.sample(range(1, needed), len(waiting)))
        while not outcome.exists():
            is_on_cluster = "scheduler" in waiting[:2] or (cluster and rng.random() < 0.08)
            where = {"workers": rng.choice([2, 3] if "worker" in waiting else [1, 1, 2, 3])}
            where = {"client": cluster.mended()} if is_on_cluster else where
            options = json.dumps(where | {"memory": rng.choice([None, "1MB", "20MB"])})
            command = [sys.executable, "-m", __spec__.name, "--drive", str(seed), folder, options]
            environment = os.environ | {"PYTHONHASHSEED": str(rng.randrange(1000))}
            with ExitStack() as stack:
                errors = stack.enter_context(open(f"{folder}/errors", "a+"))
                driver = subprocess.Popen(command, cwd=ROOT, env=environment, stderr=errors)
                stack.callback(driver.wait)
                stack.callback(driver.kill)
                must_finish = True
                while must_finish and waiting and (is_on_cluster or waiting[0] != "scheduler"):
                    until(lambda: trial.calls("stormy") >= moments[0] or driver.poll() is not None)  # noqa: B023
                    if driver.poll() is not None:
                        break
                    victim, _ = waiting.pop(0), moments.pop(0)
                    figures[victim] += strike(victim, driver, cluster, is_on_cluster, rng)
                    must_finish = victim == "worker"
                status = driver.wait(120)
                errors.seek(0)
                said = errors.read()
            assert not (must_finish and status), f"seed {seed}, {trial}: {said}"
        found = json.loads(outcome.read_text())
        wrong = [name for name in expected if found[name] != expected[name]]
        assert not wrong, f"seed {seed}, {trial}: wrong {' and '.join(wrong)}"
        refusals = re.findall(r".*(?:has changed|are not saved.*)$", said, re.MULTILINE)
        assert not refusals, f"seed {seed}, {trial}: {refusals}"
        return figures + Counter(calls=trial.calls("stormy"), needed=needed)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0, help="that of the first job")
    parser.add_argument("--drive", nargs=3, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.drive:
        drive(*arguments.drive)
        return
    total, start = Counter(), time.monotonic()
    with tempfile.TemporaryDirectory() as folder, closing(Cluster(folder)) as cluster:
        for seed in range(arguments.seed, arguments.seed + arguments.jobs):
            print(f"seed {seed}", end="\r", flush=True)
            total += try_one(seed, cluster)
    needed = total.pop("needed")
    repeated = total.pop("calls") - needed
    print(f"{arguments.jobs} jobs exact in {time.monotonic() - start:.0f} s, after {dict(total)}")
    print(
        f"{repeated / needed:.1%} of the calls were repeated: for each fault, "
        f"{repeated * CALL_SECONDS / total.total() / SAVE_SECONDS:.2f} of the time between saves"
    )


if __name__ == "__main__":
    main()
