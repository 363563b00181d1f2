"""A job against a mock service that answers in 50 ms, fails one call in ten and hangs on one.

Run it with ``python -m benchmarks.service``. The target is 80% of what the concurrency allows,
which is one record every 50 ms in each slot, as if no call failed.
"""

from __future__ import annotations

import argparse
import asyncio
import random
import subprocess
import sys
import time
import urllib.error
import urllib.request
from collections.abc import AsyncIterator, Iterator
from contextlib import ExitStack, closing, suppress
from functools import partial
from typing import Any

from daskmr import Job, count, per_worker

LATENCY, FAILING, TARGET, WORKERS = 0.05, 0.1, 0.8, 2


async def serve(hanging: int) -> None:
    """Answer ``GET /n`` with the square of ``n``. The first call for ``hanging`` gets no answer."""
    chance, unanswered = random.Random(0), {hanging}

    async def answer(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with closing(writer), suppress(EOFError, ConnectionError, asyncio.CancelledError):
            while True:
                number = int((await reader.readuntil(b"\r\n\r\n")).split()[1][1:])
                if number in unanswered:
                    unanswered.remove(number)
                    await asyncio.Event().wait()
                await asyncio.sleep(LATENCY)
                status, body = (503, b"") if chance.random() < FAILING else (200, b"%d" % number**2)
                writer.write(
                    b"HTTP/1.1 %d -\r\nContent-Length: %d\r\n\r\n" % (status, len(body)) + body
                )

    server = await asyncio.start_server(answer, "127.0.0.1", 0, backlog=1024)
    print(server.sockets[0].getsockname()[1], flush=True)
    await asyncio.to_thread(sys.stdin.read)


@per_worker
def session() -> Any:
    import aiohttp

    return aiohttp.ClientSession(raise_for_status=True, connector=aiohttp.TCPConnector(limit=0))


@per_worker
def opener() -> urllib.request.OpenerDirector:
    return urllib.request.build_opener(urllib.request.ProxyHandler({}))


async def by_aiohttp(url: str, index: int, number: int) -> AsyncIterator[tuple[int, int]]:
    count("answers")
    async with session().get(f"{url}/{number}") as response:
        yield number, int(await response.read())


def by_urllib(url: str, index: int, number: int) -> Iterator[tuple[int, int]]:
    count("answers")
    try:
        with opener().open(f"{url}/{number}") as response:
            yield number, int(response.read())
    except urllib.error.HTTPError as error:
        error.close()
        raise


def measure(mapper: Any, records: int, concurrency: int, where: dict[str, Any]) -> float:
    """Return the share of the allowed rate that one job reaches, having checked its answer."""
    command = [sys.executable, "-m", "benchmarks.service", "--serve", str(records // 3)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as service:
        assert service.stdout
        url = f"http://127.0.0.1:{int(service.stdout.readline())}"
        job = Job().map(partial(mapper, url), retries=8, timeout=2, concurrency=concurrency)
        began = time.perf_counter()
        result = job.run(range(records), **where)
        seconds = time.perf_counter() - began
    if list(result) != [(n, n**2) for n in range(records)] or result.counters["answers"] != records:
        sys.exit(f"{mapper.__name__}: the answer is wrong")
    tallies = [task.tallies for task in result.figures.tasks()]
    again, overdue = (
        sum(each[name] for each in tallies)
        for name in ("calls tried again", "calls that timed out")
    )
    share = records * LATENCY / (WORKERS * concurrency) / seconds
    print(
        f"{mapper.__name__}: {records:,} records, exact, in {seconds:.1f} s, with {again:,} "
        f"retries and {overdue} timed out: {share:.0%} of what {WORKERS} x {concurrency} slots "
        f"allow, or {share * (records + again) / records:.0%} if failed calls are counted too"
    )
    return share


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--records", type=int, default=20_000)
    parser.add_argument("--concurrency", type=int, default=20)
    parser.add_argument("--threads", action="store_true", help="use a mapper that is not async")
    parser.add_argument("--cluster", action="store_true", help="run on a local cluster")
    parser.add_argument("--serve", type=int, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.serve is not None:
        asyncio.run(serve(options.serve))
        return
    with ExitStack() as stack:
        where: dict[str, Any] = {"workers": WORKERS}
        if options.cluster:
            from distributed import Client

            layout: Any = {"n_workers": WORKERS, "threads_per_worker": 1, "host": "127.0.0.1"}
            where = {
                "client": stack.enter_context(Client(**layout, dashboard_address="127.0.0.1:0"))
            }
        mapper = by_urllib if options.threads else by_aiohttp
        share = measure(mapper, options.records, options.concurrency, where)
    if share < TARGET:
        sys.exit(f"the target is {TARGET:.0%}")


if __name__ == "__main__":
    main()
