import json
import multiprocessing
import os
import re
import shutil
import signal
import socket
import ssl
import subprocess
import sys
import time
import warnings
import zlib
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.error import HTTPError
from urllib.parse import urljoin
from urllib.request import ProxyHandler, build_opener

import dask
import psutil
import pytest
from distributed import Client, Security, get_worker

import daskmr
from daskmr import Job, JobError
from daskmr.engine.cluster.dashboard import local_client
from daskmr.engine.local import processes
from daskmr.monitor.publishing import ENDED, RUNNING, brief_of
from tests.clusters import RESTFUL
from tests.monitor.stand_ins import metrics_of
from tests.waiting import have_ended, until

MARKUP = "<img src=x onerror=alert(1)>"


def get(url):
    with build_opener(ProxyHandler({})).open(url, timeout=90) as response:
        return response.read().decode()


@pytest.fixture(scope="module")
def client():
    with dask.config.set(RESTFUL):
        client = local_client(2)
    yield client
    client.close()
    processes.close([client.host])


def total(word, counts):
    yield word, sum(counts)


@contextmanager
def paused_job(folder):
    """Run a job whose two map tasks wait half way through, until the block ends."""
    gate = folder / "gate"

    def tokens(index, line):
        while index % 100 == 49 and not gate.exists():
            time.sleep(0.02)
        daskmr.count(MARKUP)
        for word in line.split():
            yield word, 1

    job = Job("word count").map(tokens).reduce(total)
    with ThreadPoolExecutor(1) as thread:
        running = thread.submit(job.run, ["<b>a</b> b <b>a</b>"] * 200, dashboard=True, workers=2)
        try:
            yield
        finally:
            gate.touch()
        assert running.result().to_dict() == {"<b>a</b>": 400, "b": 200}


def test_the_page_follows_a_job_to_its_end(client, page, tmp_path):
    page.goto(urljoin(client.dashboard_link, "daskmr"))
    card = page.locator(".card").first
    with paused_job(tmp_path):
        card.locator("tr.running", has_text="map tokens").get_by_text("50%").wait_for()
        assert card.locator(".name").inner_text() == "word count"
        assert card.locator(".state").inner_text() == "running"
        assert "reduce total" in card.locator("tr.waiting").inner_text()
        assert page.inner_text("#status").startswith("1 running")
        card.locator("a.name").click()
        page.locator(".whole").wait_for()
    card.locator(".state").get_by_text("finished").wait_for()
    mapped, reduced = (
        r.locator("td").all_text_contents() for r in card.locator("tr.finished").all()
    )
    assert mapped[1:3] + mapped[4:6] == ["100%", "2 / 2", "200", "600"]
    assert mapped[6].endswith("B") and reduced[4:6] == ["600", "2"]
    assert card.locator(".keys tr").first.inner_text().split() == ["'<b>a</b>'", "400", "67%"]
    assert card.locator(".counters tr").inner_text() == f"{MARKUP}\t200"
    assert card.locator(".skew").first.locator("i").count() == 2

    def fails(key, value):
        raise ValueError(f"{MARKUP} at http://me:secret@127.0.0.1/")

    with pytest.raises(JobError):
        Job(MARKUP).map(fails).run([0], dashboard=True, workers=2)
    page.click("text=All jobs")
    failure = card.locator(".failure").inner_text()
    assert "(map 'fails') failed" in failure and MARKUP in failure and "secret" not in failure
    assert card.locator(".name").inner_text() == MARKUP
    assert page.locator("img, code b").count() == 0

    earlier = page.locator(".card").nth(1)
    assert not earlier.locator("table.stages").is_visible()
    earlier.locator("summary .took").click()
    assert earlier.locator("table.stages").is_visible()
    assert all(url.startswith(urljoin(client.dashboard_link, "/")) for url in page.asked_for)


def test_dasks_status_page_names_the_job_and_links_back(client, page, tmp_path):
    with paused_job(tmp_path):
        page.goto(client.dashboard_link)
        bars = page.wait_for_function(
            """() => [...(window.Bokeh?.documents[0]?.all_models ?? [])]
                .map((model) => model.data?.["show-name"] && model.data)
                .find((data) => data?.name.some((name) => name.includes("tokens")))"""
        ).json_value()
        assert page.locator("canvas").first.is_visible()
        page.get_by_role("link", name="daskmr").click()  # Its charts keep a core busy.
        page.locator(".card", has_text="word count").first.wait_for()
    shown = dict(zip(bars["name"], bars["show-name"]))
    assert shown["1_map_tokens_in_word_count"] == "1_map_tokens..."
    assert len(set(shown.values())) == len(shown)


def test_each_job_has_a_span(client):
    Job("spanned").reduce(total).run(range(4), dashboard=True, workers=2)

    def groups(dask_scheduler):
        [span] = dask_scheduler.extensions["spans"].spans_search_by_name["spanned",]
        return {group.prefix.name for group in span.groups}

    assert {"1_read_in_spanned", "2_reduce_total_in_spanned"} <= client.run_on_scheduler(groups)


def test_a_urls_secret_reaches_no_name_on_dasks_pages(client):
    def mapper(index, item):
        yield item, 1

    mapper.__name__ = mapper.__qualname__ = "curl https://127.0.0.1/?token=hunter2"
    job = Job("from https://me:hunter3@127.0.0.1/").map(mapper).reduce(total)
    job.run(range(4), dashboard=True, workers=2)

    def names(dask_scheduler):
        spans = dask_scheduler.extensions["spans"].spans_search_by_name
        return str([*spans, *dask_scheduler.task_prefixes])

    shown = client.run_on_scheduler(names)
    assert "hunter" not in shown and "me:***@" in shown and "1_map_curl" in shown


def listening(client):
    """Return the addresses at which the processes of the cluster take connections."""
    host = psutil.Process(client.run_on_scheduler(os.getpid))
    sockets = [s for each in (host, *host.children(recursive=True)) for s in each.net_connections()]
    return {s.laddr for s in sockets if s.status == psutil.CONN_LISTEN}


def test_the_cluster_is_on_loopback_with_one_thread_a_worker(client):
    assert list(client.nthreads().values()) == [1, 1]
    assert {address.ip for address in listening(client)} == {"127.0.0.1"}


def greets(address, context):
    """Tell whether Dask starts its side of a conversation with this caller."""
    with suppress(OSError), socket.create_connection(address, timeout=10) as plain:
        if context is None:
            plain.shutdown(socket.SHUT_WR)
        with context.wrap_socket(plain) if context else plain as line:
            return b"pickle-protocol" in line.recv(1000)
    return False


def test_only_the_driver_can_talk_to_the_scheduler_the_nannies_and_the_workers(client):
    info = client.scheduler_info()
    web = {each["services"]["dashboard"] for each in (info, *info["workers"].values())}
    others = [address for address in listening(client) if address.port not in web]
    assert len(others) == 5
    own, stranger = (
        security.get_connection_args("client")["ssl_context"]
        for security in (client.security, Security.temporary())
    )
    anonymous = ssl.create_default_context()
    for context in stranger, anonymous:
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    for address in others:
        answers = [greets(address, context) for context in (own, stranger, anonymous, None)]
        assert answers == [True, False, False, False]


def refusal(url):
    with pytest.raises(HTTPError) as raised:
        get(url)
    with raised.value as response:
        return response.code, response.read().decode()


def test_the_pages_are_only_for_whoever_has_the_link(client):
    link = client.dashboard_link
    for page in "daskmr-cards.json", "info/main/logs.html", "json/counts.json":
        assert refusal(urljoin(link, f"/{page}"))[0] == 403
        assert get(urljoin(link, page))
    assert get(urljoin(link, "/statics/css/base.css"))
    for path in "/", "/status", "/sitemap.json", "/status/ws", f"/{'0' * 32}/status":
        code, text = refusal(urljoin(link, path))
        assert code == 403 and "link that the job printed" in text
    for worker in client.scheduler_info()["workers"].values():
        site = f"http://127.0.0.1:{worker['services']['dashboard']}"
        assert json.loads(get(f"{site}/sitemap.json")) == {"paths": ["/sitemap.json"]}
        assert refusal(f"{site}/status")[0] == 404


@pytest.mark.skipif(os.name == "nt", reason="needs POSIX permissions")
def test_the_workers_files_are_in_a_private_folder(client):
    for worker in client.scheduler_info()["workers"].values():
        above = Path(worker["local_directory"]).parents[1]
        assert above.stat().st_mode & 0o077 == 0 and above.parent.name.startswith("daskmr-")


def test_a_later_job_gets_the_same_workers_in_the_new_surroundings(
    client, tmp_path, monkeypatch, capsys
):
    def looks(key, value):
        yield os.getpid(), (os.getcwd(), os.environ["COLOUR"])

    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLOUR", "green")
    [(pid, seen)] = Job().map(looks).run([0], dashboard=True, workers=2)
    assert pid in client.run(os.getpid).values() and seen == (os.getcwd(), "green")
    links = re.findall(r"http://\S+", capsys.readouterr().err)
    assert links == [client.dashboard_link, urljoin(client.dashboard_link, "daskmr")]


def test_figures_are_exact_when_finished_tasks_run_again(client, tmp_path, monkeypatch):
    monkeypatch.setattr("daskmr.engine.execution.INLINE_BYTES", 0)

    def mapper(index, item):
        (tmp_path / f"mapped {index} by {os.getpid()}").touch()
        daskmr.count("mapped")
        # Whichever worker dies must hold something that the task of its key needs.
        while len({path.name.split()[-1] for path in tmp_path.glob("mapped *")}) < 2:
            time.sleep(0.01)
        yield from [(0, 1), (1, 1)]

    def reducer(key, values):
        if key == 0 and not (tmp_path / "died").exists():
            (tmp_path / "died").touch()
            shutil.rmtree(get_worker().local_directory)
            if hasattr(os, "fork"):
                # This child keeps the worker's sockets open, which must not hide its death.
                with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
                    multiprocessing.get_context("fork").Process(target=signal.pause).start()
            os._exit(1)
        yield key, sum(values)

    result = Job("again").map(mapper).reduce(reducer).run(range(8), client=client, partitions=8)
    client.wait_for_workers(2)
    assert len(list(tmp_path.glob("mapped *"))) > 8
    assert result.to_dict() == {0: 8, 1: 8} and result.counters == {"mapped": 8}
    published = json.loads(zlib.decompress(client.get_events(ENDED)[-1][1][1]))
    for stages in result.report.to_dict()["stages"], published["stages"]:
        counts = [(s["tasks_finished"], s["records_in"], s["records_out"]) for s in stages]
        assert counts == [(8, 8, 16), (8, 16, 2)]


def test_a_job_that_stays_in_this_process_says_so(capsys):
    assert list(Job().run([7], dashboard=True, workers=1)) == [(0, 7)]
    assert "runs in the calling process" in capsys.readouterr().err


def test_a_script_needs_no_guard_and_leaves_no_process(tmp_path):
    script = tmp_path / "script.py"
    script.write_text(
        "import os, daskmr, psutil\n"
        "print(len(daskmr.Job().run(range(5), dashboard=True, workers=2)))\n"
        "print(*[child.pid for child in psutil.Process().children(recursive=True)])\n"
    )
    done = subprocess.run([sys.executable, script], capture_output=True, text=True, check=True)
    length, children = done.stdout.splitlines()
    assert length == "5"
    assert re.fullmatch(r".*(http://127.0.0.1:\d+/\w{32})/status\n.*\1/daskmr\n", done.stderr)
    assert len(children.split()) >= 3
    until(lambda: have_ended(children.split()))


def test_the_scheduler_command_gains_the_page_which_says_when_it_is_frozen_or_dead(page, tmp_path):
    def never_silent():
        sys.modules["daskmr.monitor.history"].SILENT_SECONDS = float("inf")

    command = [sys.executable, "-m", "dask", "scheduler", "--preload", "daskmr.monitor.preload"]
    command += ["--host", "127.0.0.1", "--port", "0", "--dashboard-address", "127.0.0.1:0"]
    command += ["--no-dashboard", "--dashboard-prefix", "under"]
    file = tmp_path / "scheduler.json"
    notice, badge = page.get_by_role("alert"), page.locator(".state")
    with subprocess.Popen([*command, "--scheduler-file", file]) as scheduler:
        try:
            until(lambda: file.exists() and file.read_text().endswith("}"))
            info = json.loads(file.read_text())
            site = f"http://127.0.0.1:{info['services']['dashboard']}/under"
            assert get(f"{site}/health") == "ok"
            page.set_viewport_size({"width": 800, "height": 200})
            page.goto(f"{site}/daskmr/")
            assert "No job has run" in page.inner_text("main")
            with Client(info["address"], set_as_default=False) as client:
                figures = json.dumps(brief_of(metrics_of("cut off", is_over=False)))
                client.run_on_scheduler(never_silent)
                client.log_event(RUNNING, ("a driver that stays", zlib.compress(figures.encode())))
            badge.get_by_text("running").wait_for()
            process = psutil.Process(scheduler.pid)
            for stop, go_on in (process.suspend, process.resume), (process.kill, None):
                page.evaluate("scrollTo(0, 1000)")
                stop()
                page.evaluate("window.isImpatient = true")
                notice.wait_for()
                page.evaluate("window.isImpatient = false")
                assert notice.inner_text().startswith("The scheduler does not answer.")
                assert page.evaluate("scrollY") > 0 and 0 < notice.bounding_box()["y"] < 150
                assert badge.inner_text() == "unknown" and not page.inner_text("#status")
                if go_on:
                    go_on()
                    notice.wait_for(state="hidden")
                    assert badge.inner_text() == "running"
        finally:
            scheduler.kill()
