"""The real docker-compose.yml, on a real engine. Run apart from the rest: pytest -m docker"""

import os
import random
import socket
import sys
import time
import uuid
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from urllib.parse import urlsplit

import psutil
import pytest
from distributed import Client

from daskmr import ClusterError, Job, agg, count, read_pairs
from tests.compose import (
    compose_program,
    output_of,
    running_compose,
    works,
)
from tests.monitor.conftest import browser as browser
from tests.monitor.conftest import page as page

pytestmark = [
    pytest.mark.docker,
    pytest.mark.timeout(1200),
    # The image may have another patch release of Python, and the tests' own Clients warn of that.
    pytest.mark.filterwarnings("ignore::distributed.versions.VersionMismatchWarning"),
]

RATINGS = 300_000
# Neither root nor the image's user, so that ownership cannot come out right by chance.
OWNER = 4321


@pytest.fixture(scope="module")
def compose(tmp_path_factory):
    if not compose_program():
        pytest.skip("needs a running Docker engine, and Compose")
    with running_compose(tmp_path_factory.mktemp("shared")) as compose:
        yield compose


@pytest.fixture(scope="module")
def expected(compose):
    """Write ratings.tsv, and return how many ratings each movie has."""
    rng = random.Random(1)
    movies = [str(int(rng.paretovariate(0.4)) % 5000) for _ in range(RATINGS)]
    lines = (f"{n % 977}\t{movie}\t{n % 5 + 1}\t{n}\n" for n, movie in enumerate(movies))
    (compose.data / "ratings.tsv").write_text("".join(lines))
    return Counter(movies)


def counts_in(path, **where):
    return {key: int(value) for key, value in Job().run(read_pairs(path), **where)}


def movie(path, line):
    count("ratings")
    yield line.split("\t")[1], 1


ratings = Job("ratings per movie").map(movie).fold(agg.sum)


def test_it_comes_up_private_limited_and_unprivileged(compose):
    [scheduler], workers = compose.containers("scheduler"), compose.containers("worker")
    published = scheduler["NetworkSettings"]["Ports"]
    assert {port: [to["HostIp"] for to in published[port]] for port in published} == {
        "8786/tcp": ["127.0.0.1"],
        "8787/tcp": ["127.0.0.1"],
    }
    assert [any(each["NetworkSettings"]["Ports"].values()) for each in workers] == [False, False]
    with Client(compose.address, set_as_default=False) as client:
        assert {client.run_on_scheduler(os.getuid), *client.run(os.getuid).values()} == {1000}
        for worker in client.scheduler_info()["workers"].values():
            assert (worker["nthreads"], worker["memory_limit"]) == (1, int(0.9 * 2**30))
            assert worker["local_directory"].startswith("/spill/")


KNOCK = """
import socket, sys
for target in sys.argv[1:]:
    host, port = target.split(":")
    with socket.socket() as line:
        line.settimeout(1)
        if line.connect_ex((host, int(port))) == 0:
            print(target)
"""


@pytest.fixture
def neighbour():
    """Make another host on this one's network, which routes everything here. Return its probe."""
    if sys.platform != "linux" or os.getuid() or not works("iptables", "-nL", "DOCKER-USER"):
        pytest.skip("needs root, on the machine that runs the engine")
    name = f"daskmr{uuid.uuid4().hex[:8]}"
    # These addresses are reserved for documentation, so no real network has them.
    here, there, inside = "198.51.100.1", "198.51.100.2", ("ip", "netns", "exec", name)
    with ExitStack() as undo:
        output_of("ip", "netns", "add", name)
        undo.callback(output_of, "ip", "netns", "delete", name)
        output_of("ip", "link", "add", name, "type", "veth", "peer", "name", "lan", "netns", name)
        output_of("ip", "address", "add", f"{here}/30", "dev", name)
        output_of("ip", "link", "set", name, "up")
        output_of(*inside, "ip", "address", "add", f"{there}/30", "dev", "lan")
        output_of(*inside, "ip", "link", "set", "lan", "up")
        output_of(*inside, "ip", "route", "add", "default", "via", here)
        # With its own loopback device down, it then sends packets for 127.0.0.1 here too.
        output_of(*inside, "sh", "-c", "echo 1 > /proc/sys/net/ipv4/conf/lan/route_localnet")
        # Docker drops packets for unpublished ports only if it was the one to enable forwarding.
        rule = "DOCKER-USER", "-i", name, "-j", "ACCEPT"
        output_of("iptables", "-I", *rule)
        undo.callback(output_of, "iptables", "-D", *rule)
        yield lambda targets: set(output_of(*inside, sys.executable, "-c", KNOCK, *targets).split())


def open_ports(compose):
    """Return the published ports, and each port that a container has open to its network."""
    found = {compose.address.removeprefix("tcp://"), f"127.0.0.1:{compose.dashboard_port}"}
    with Client(compose.address, set_as_default=False) as client:
        client.wait_for_workers(2, timeout=60)
        everyone = client.run(psutil.net_connections)
        everyone[client.scheduler_info()["address"]] = client.run_on_scheduler(
            psutil.net_connections
        )
    for address, sockets in everyone.items():
        listening = (each.laddr for each in sockets if each.status == psutil.CONN_LISTEN)
        host = urlsplit(address).hostname
        found |= {f"{host}:{port}" for ip, port in listening if not ip.startswith("127.")}
    # The two published ports, the scheduler's own two, and those of two workers and two nannies.
    assert len(found) == 8
    return found


def test_another_host_on_the_network_can_reach_no_port(compose, neighbour):
    assert neighbour(open_ports(compose)) == set()
    # To show that this proves something, the neighbour tries a cluster that is not protected.
    try:
        compose("up", "-d", "--timeout", "2", DASKMR_TTL="64")
        compose.wait_until_healthy()
        ports = open_ports(compose)
        reached = neighbour(ports)
    finally:
        compose("up", "-d", "--timeout", "2")
        compose.wait_until_healthy()
    engine = output_of("docker", "version", "--format", "{{.Server.Version}}")
    if int(engine.partition(".")[0]) < 28:
        assert reached == ports


def test_paths_typed_on_the_host_work_for_input_and_output(compose, expected, monkeypatch):
    monkeypatch.chdir(compose.data)
    result = ratings.run("ratings.tsv", output="by/movie/", client=compose.address)
    assert result.counters == {"ratings": RATINGS}
    assert counts_in("by/movie", client=compose.address) == expected
    assert {path.stat().st_uid for path in Path("by").rglob("*")} == {os.getuid()}
    assert "ratings per movie" in compose.page("/daskmr-cards.json")
    assert "daskmr" in compose.page("/daskmr")
    assert "bokeh" in compose.page("/status").lower()


def test_paths_outside_the_shared_folder_are_refused(compose, expected, tmp_path):
    (tmp_path / "ratings.tsv").write_text("another file of the same name\n")
    with pytest.raises(ClusterError, match=r"cannot see .*ratings\.tsv.*DASKMR_DATA"):
        ratings.run(tmp_path / "ratings.tsv", client=compose.address)
    with pytest.raises(ClusterError, match=r"cannot see the output .*DASKMR_DATA"):
        ratings.run(compose.data / "ratings.tsv", output=f"{tmp_path}/out/", client=compose.address)
    assert not (tmp_path / "out").exists()


SCRIPT = """
from daskmr import agg
from daskmr import Job, side_file

column = side_file("column.txt")

def movie(path, line):
    from fields import field
    yield field(line, column), 1

job = Job().map(movie).fold(agg.sum)
"""
FIELDS = """
import functools, pathlib
number = functools.cache(lambda file: int(pathlib.Path(file).read_text()))
def field(line, file):
    return line.split("\\t")[number(file)]
"""


def write_script(folder):
    for name, text in {"job.py": SCRIPT, "fields.py": FIELDS, "column.txt": "1"}.items():
        (folder / name).write_text(text)


def test_a_script_brings_its_modules_and_side_files(compose, expected, tmp_path):
    write_script(tmp_path)
    paths = [compose.data / "ratings.tsv", "-o", compose.data / "script.tsv"]
    command = [sys.executable, "-m", "daskmr", "run", "job.py", *paths]
    output_of(*command, "--scheduler", compose.address, cwd=tmp_path)
    assert counts_in(paths[-1], workers=1) == expected


def test_the_client_service_needs_no_python_on_the_host(compose, expected):
    write_script(compose.data)
    if os.getuid() == 0:
        os.chown(compose.data, OWNER, OWNER)
    compose("run", "--rm", "-T", "client", "daskmr", "run", "job.py", "ratings.tsv", "-o", "own/")
    output = compose.data / "own"
    assert counts_in(output, workers=1) == expected
    owners = {path.stat().st_uid for path in [output, *output.iterdir()]}
    assert owners == {compose.data.stat().st_uid}


def total_when_told(movie, ones):
    while not os.path.exists("/data/go on"):
        Path("/data/signals", socket.gethostname()).touch()
        time.sleep(0.05)
    count("movies")
    yield movie, sum(ones)


def test_three_workers_lose_one_in_mid_shuffle(compose, expected):
    compose.scale_with_private_disks(3)
    signals = compose.data / "signals"
    signals.mkdir()
    signals.chmod(0o777)
    job = Job().map(movie).reduce(total_when_told)
    with Client(compose.address, set_as_default=False) as client, ThreadPoolExecutor() as threads:
        client.wait_for_workers(3, timeout=60)
        options = {"client": client, "partitions": 12, "output": f"{compose.data}/survived/"}
        running = threads.submit(job.run, compose.data / "ratings.tsv", **options)
        try:
            # The mappers are done, and the first reducers have their input; the rest have not.
            while not (reducing := os.listdir(signals)):
                assert not running.done(), running.result()
                time.sleep(0.05)
            output_of("docker", "kill", reducing[0])
        finally:
            (compose.data / "go on").touch()
        result = running.result()
        assert len(client.nthreads()) == 2
    assert result.counters == {"ratings": RATINGS, "movies": len(expected)}
    assert counts_in(compose.data / "survived", workers=1) == expected


def test_the_page_follows_a_job_and_outlasts_its_scheduler(compose, expected, page):
    def checked(path, line):
        if line.endswith("\t7"):
            raise ValueError
        yield from movie(path, line)

    site, source = f"http://127.0.0.1:{compose.dashboard_port}", compose.data / "ratings.tsv"
    page.goto(f"{site}/status")
    page.get_by_role("link", name="daskmr").click()
    Job("on the page").map(checked).fold(agg.sum).run(source, client=compose.address, skip_errors=1)
    page.click("text=on the page")
    page.locator(".whole.finished").wait_for()
    assert "ratings.tsv:8 ValueError" in page.inner_text(".rejected")
    assert page.inner_text(".counters table").split() == ["ratings", f"{RATINGS - 1:,}"]
    scraped = compose.page("/metrics")
    assert f'daskmr_records_in_total{{name="on the page",stage="1"}} {RATINGS}.0' in scraped

    compose("kill", "scheduler")
    page.get_by_role("alert").wait_for()
    compose("start", "scheduler")
    page.get_by_role("alert").wait_for(state="hidden", timeout=120_000)
    assert page.inner_text(".state") == "finished"
    assert all(url.startswith(site) for url in page.asked_for if "daskmr" in url)
