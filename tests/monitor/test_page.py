"""In a browser: the page, on a scheduler that was started without it, and reports."""

import logging
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from urllib.parse import urljoin

import pytest
from distributed import Client
from PIL import Image
from prometheus_client.parser import text_string_to_metric_families

import daskmr
from daskmr import ClusterError, Job, JobError, from_pairs
from daskmr.core.context import NeedsWholeTasks
from daskmr.engine.execution import Execution
from daskmr.monitor.publishing import publish
from tests.monitor.stand_ins import metrics_of

MARKUP = "<img src=x onerror=alert(1)>"
WRITING = "می\u200cخواهم 東京\u3000都 👩\u200d💻"


@pytest.fixture(scope="module")
def site(cluster):
    Job("the first").run([0], client=cluster, dashboard=True)
    with pytest.MonkeyPatch.context() as patch:
        # The scheduler is in this process, and the stand-ins have no driver to keep them live.
        patch.setattr("daskmr.monitor.history.SILENT_SECONDS", float("inf"))
        yield urljoin(cluster.dashboard_link, "daskmr")


def card(page, text):
    return page.locator(".card", has_text=text).first


def visit(page, site, name):
    """Find the latest job of that name, and go to its own address."""
    page.goto(site)
    card(page, name).locator("a.name").click()
    page.wait_for_url("**/daskmr?job=*")
    return page.locator(".whole")


class Gate:
    """Holds callbacks up until the block of ``running`` ends."""

    def __init__(self, folder):
        self.file = folder / "gate"

    def wait(self):
        while not self.file.exists():
            time.sleep(0.02)

    @contextmanager
    def running(self):
        """Give a function that starts a job."""
        runs = []
        with ThreadPoolExecutor(4) as threads:
            try:
                yield lambda job, *given, **options: runs.append(
                    threads.submit(job.run, *given, **options)
                )
            finally:
                self.file.touch()
        for run in runs:
            run.result()


@pytest.fixture
def gate(tmp_path, frequent_updates):
    return Gate(tmp_path)


def test_dashboard_true_adds_the_page_to_any_scheduler(site, page):
    page.goto(f"{site}/?q=FIRST")
    assert page.url == f"{site}?q=FIRST"
    assert card(page, "the first").locator(".state").inner_text() == "finished"
    assert page.goto(f"{site}?job=0").status == 404
    assert "knows no such job" in page.inner_text("main")
    assert page.request.get(f"{site}?before=x").status == 400
    assert page.request.post(site).status == 405


def test_an_added_page_shows_no_data_of_a_job_that_did_not_ask_for_it(cluster, site, page):
    def mapper(index, item):
        daskmr.count(item)
        logging.getLogger("shop").warning(item)
        yield item, 1 // index

    job = Job("unwatched").map(mapper).reduce(lambda key, values: [(key, len(values))])
    job.run(["salary"] * 3, client=cluster, skip_errors=1)
    with pytest.raises(JobError, match="salary"):
        job.run(["salary"], client=cluster)
    page.goto(f"{site}?q=unwatched")
    assert page.locator(".state").all_inner_texts() == ["failed", "finished"]
    links = [urljoin(site, link.get_attribute("href")) for link in page.locator("a.name").all()]
    texts = [page.request.get(url).text() for url in [*links, urljoin(site, "metrics")]]
    assert ["salary" in text or "1 // index" in text for text in texts] == [False] * 3
    assert all("was run without" in text for text in texts[:2])
    assert page.request.get(urljoin(site, "daskmr-cards.json?q=salary")).json()["cards"] == []


def test_a_job_stays_while_others_come_and_can_be_found_later(cluster, site, page):
    page.goto(site)
    with Client(cluster.scheduler.address, set_as_default=False) as killed:
        publish(killed, metrics_of("being read", is_over=False))
        card(page, "being read").locator("tr.running").wait_for()
    card(page, "being read").get_by_text("driver lost").wait_for()
    for number in range(25):
        publish(cluster, metrics_of(f"later {number}"))
    card(page, "later 24").wait_for()
    assert card(page, "being read").locator("table.stages").is_visible()

    page.reload()
    assert page.locator(".card").count() == 20 and not card(page, "being read").count()
    page.click("text=Older jobs")
    card(page, "being read").wait_for()
    assert page.locator(".name").first.inner_text() == "later 4"
    page.fill("[name=q]", "READ being")
    page.press("[name=q]", "Enter")
    page.wait_for_url("**/daskmr?q=READ+being")
    assert page.locator(".name").all_inner_texts() == ["being read"]


def test_a_selection_the_focus_and_scrolling_outlast_updates(cluster, site, page):
    page.set_viewport_size({"width": 360, "height": 700})
    other, job = metrics_of("overtaken", is_over=False), metrics_of("in use", is_over=False)
    publish(cluster, job)
    publish(cluster, other)
    page.goto(site)
    used = card(page, "in use")
    records = used.locator("tr.running td").nth(4).element_handle()
    used.locator("summary").focus()
    used.locator(".wide").evaluate("(table) => table.scrollLeft = 90")
    records.evaluate("(cell) => getSelection().selectAllChildren(cell)")

    # Its figures change, and it has to change places with the other job.
    job.stages[0].tasks[0].records_in = job.stages[0].tasks[0].records_out = 1234
    other.finished = time.time()
    publish(cluster, job)
    publish(cluster, other)
    card(page, "overtaken").get_by_text("finished").wait_for()
    assert page.locator(".name").first.inner_text() == "in use"
    assert used.locator("tr.running td").nth(5).inner_text() == "1,234"
    assert page.evaluate("getSelection().toString()") == "7"
    assert used.locator("summary").evaluate("(title) => title === document.activeElement")
    assert used.locator(".wide").evaluate("(table) => table.scrollLeft") == 90

    job.finished = time.time()
    publish(cluster, job)
    used.get_by_text("finished").wait_for()
    page.evaluate("getSelection().removeAllRanges()")
    page.wait_for_function("(cell) => cell.textContent === '1,234'", arg=records)


def check(number):
    assert number != 3, "x" * 100_000 + "\nmore" * 10_000


def checked(index, number):
    check(number)
    yield number, 1


def test_a_failure_stays_in_view_with_its_record_and_the_users_line(cluster, site, page, tmp_path):
    page.goto(site)
    with pytest.raises(JobError):
        Job("asserts").map(checked).run([3], client=cluster, dashboard=True)
    with pytest.raises(FileNotFoundError):
        Job("misses").run(tmp_path / "gone.txt", client=cluster, dashboard=True)
    publish(cluster, metrics_of("the next"))
    card(page, "the next").wait_for()
    assert "gone.txt: no such file" in card(page, "misses").locator(".failure").inner_text()
    failure = card(page, "asserts").locator(".failure")
    assert failure.is_visible() and failure.bounding_box()["height"] < 500
    assert "record: 3" in failure.inner_text() and "assert number != 3" in failure.inner_text()
    traceback = visit(page, site, "asserts").locator(".traceback").inner_text()
    assert "check(number)" in traceback and "assert number != 3" in traceback
    assert page.title() == "failed: asserts"


def test_jobs_of_one_name_are_told_apart_and_a_stuck_record_is_named(
    cluster, site, page, gate, tmp_path, monkeypatch
):
    def waits(path, line):
        if line == "hangs":
            gate.wait()
        yield line, 1

    monkeypatch.setattr("daskmr.engine.observers.STUCK_SECONDS", 0.1)
    for name in "first.txt", "second.txt":
        (tmp_path / name).write_text("fine\nhangs\n" * 2)
    page.goto(site)
    with gate.running() as start:
        start(
            Job().map(waits), tmp_path / "first.txt", client=cluster, dashboard=True, partitions=2
        )
        for line in 2, 4:
            stuck = card(page, "first.txt").locator(".stuck", has_text=f"first.txt:{line}")
            stuck.get_by_text("in wait").wait_for()
            assert "has spent" in stuck.inner_text() and "'hangs'" in stuck.inner_text()
        start(Job().map(waits), tmp_path / "second.txt", client=cluster, dashboard=True)
        card(page, "second.txt").get_by_text("queued").wait_for()
        assert card(page, "first.txt").locator(".state").inner_text() == "running"
        assert "@" in card(page, "second.txt").locator(".submitter").inner_text()
        assert page.inner_text("#status").startswith("1 running, 1 queued")
        assert exported(page, site)["daskmr_jobs_stuck",] == 1
    whole = visit(page, site, "first.txt")
    assert "first.txt:2" in whole.locator(".slowest").inner_text()
    assert "in wait" in whole.locator(".hottest").inner_text()
    assert whole.locator(".kinds td").first.inner_text() == "your functions"


def test_a_hot_key_is_shown_with_advice_while_its_task_runs(cluster, site, page, gate):
    def reducer(key, values):
        if key == "hot":
            gate.wait()
        yield key, len(values)

    pairs = [("hot" if n % 3 == 0 else n % 1000, 1) for n in range(36_000)]
    with gate.running() as start:
        start(
            Job("a third is hot").reduce(reducer),
            from_pairs(pairs),
            client=cluster,
            dashboard=True,
            partitions=8,
        )
        whole = visit(page, site, "a third is hot")
        whole.get_by_text("The key 'hot' has 33% of the values").wait_for()
        assert whole.locator(".keys table").inner_text().split() == ["'hot'", "12,000", "33%"]
        assert whole.locator(".state").inner_text() == "running"


def exported(page, site):
    families = text_string_to_metric_families(page.request.get(urljoin(site, "metrics")).text())
    samples = (sample for family in families for sample in family.samples)
    return {(s.name, *(s.labels[name] for name in sorted(s.labels))): s.value for s in samples}


@pytest.fixture(scope="module")
def eventful(cluster, site):
    """The name and the result of a job with a log, bad records, 151 counters and foreign text."""

    def mapper(index, item):
        if item == MARKUP:
            logging.getLogger("shop").warning("%s from http://me:secret@127.0.0.1/", MARKUP)
            logging.getLogger("shop").warning("a password")
            with warnings.catch_warnings(action="always"):
                warnings.warn("too old", FutureWarning, stacklevel=1)
            raise ValueError(MARKUP)
        for number in range(151):
            daskmr.count(f"c{number:03}", number)
        yield WRITING, 1

    def is_harmless(record):
        return "password" not in record.getMessage()

    name = f"{WRITING} {'long ' * 2000}"
    job = Job(name).map(mapper).reduce(lambda key, values: [(key, len(values))])
    logging.getLogger("shop").addFilter(is_harmless)
    try:
        with pytest.warns(FutureWarning):
            return job.run(
                [1, 2, 3, MARKUP], client=cluster, dashboard=True, skip_errors=1, partitions=2
            )
    finally:
        logging.getLogger("shop").removeFilter(is_harmless)


def test_a_job_has_its_log_and_its_bad_records_and_is_found_by_them(eventful, site, page):
    whole = visit(page, f"{site}?q=onerror+too+old", WRITING)
    warning, logged = whole.locator(".log .entry").all_inner_texts()
    assert warning.endswith("FutureWarning too old")
    assert f"WARNING {MARKUP} from http://me:***@" in logged
    assert whole.locator(".rejected .entry").inner_text() == (
        f"record 3 ValueError: {MARKUP}\n'{MARKUP}'"
    )
    assert page.locator("img").count() == 0
    assert all(url.startswith(urljoin(site, "/")) for url in page.asked_for)


def test_any_writing_is_shown_as_written(eventful, site, page):
    whole = visit(page, site, WRITING)
    assert whole.locator(".name").text_content().startswith(WRITING)
    assert whole.locator(".keys code").text_content() == f"'{WRITING}'"
    assert str(eventful.report).count(WRITING) == 2


def test_a_narrow_window_a_long_name_and_many_counters_are_legible(eventful, site, page):
    page.set_viewport_size({"width": 360, "height": 700})
    for show in lambda: page.goto(site), lambda: visit(page, site, WRITING):
        show()
        assert page.evaluate("document.documentElement.scrollWidth") == 360
        assert card(page, WRITING).locator(".head").bounding_box()["height"] < 150
    rows = page.locator(".counters tr")
    assert rows.first.inner_text() == "c150\t450" and not rows.last.is_visible()
    page.click("text=141 smaller")
    assert rows.count() == 151 and rows.last.is_visible()


def test_notebook_displays_show_markup_as_text(awkward, page):
    job, result = awkward
    for shown, times in (job, 2), (result, 5), (result.report, 5):
        page.set_content(shown._repr_html_())
        assert page.locator("img").count() == 0
        assert page.inner_text("body").count(MARKUP + r"\x1b[2J") == times


def test_the_saved_page_needs_nothing_else(tmp_path, page):
    def words(_, line):
        daskmr.count("lines")
        return ((word, 1) for word in line.split())

    def total(word, counts):
        yield word, sum(counts)

    result = Job("wc").map(words).reduce(total).run(["a b a"] * 9, workers=1, partitions=3)
    result.report.save(path := tmp_path / "report.html")
    page.goto(path.as_uri())
    assert page.asked_for == [path.as_uri()]
    assert page.title() == "wc: daskmr report"
    tasks = [task.bounding_box() for task in page.locator(".timeline .task").all()]
    assert len(tasks) == 6 and sorted(tasks, key=lambda box: box["x"]) == tasks
    bars = page.locator(".skew").first.locator("i").all()
    assert [bar.get_attribute("title") for bar in bars] == [
        f"partition {n}: 3 records" for n in range(3)
    ]
    assert all(bar.bounding_box()["height"] > 40 for bar in bars)


def test_a_printed_report_keeps_its_charts(eventful, page, tmp_path):
    eventful.report.save(path := tmp_path / "report.html")
    page.emulate_media(media="print", color_scheme="dark")
    page.set_viewport_size({"width": 700, "height": 900})
    page.goto(path.as_uri())
    assert page.locator(".wide").evaluate("(table) => table.scrollWidth <= table.clientWidth")
    assert page.locator(".counters tr").last.evaluate("(row) => row.checkVisibility()")
    # The bars of a chart are backgrounds, which a printer leaves out unless it is told not to.
    bar = page.locator(".skew i").first
    assert bar.evaluate("(bar) => getComputedStyle(bar).printColorAdjust") == "exact"
    page.locator(".card").screenshot(path=tmp_path / "card.png")
    with Image.open(tmp_path / "card.png") as picture:
        assert picture.convert("RGB").getpixel((8, 40)) == (255, 255, 255)


def test_prometheus_has_jobs_records_bytes_and_counters(cluster, site, page):
    def mapper(index, item):
        daskmr.count('say "hi"', 2)
        yield 1 // item, 1

    job = Job("scraped").map(mapper).reduce(lambda key, values: [(key, len(values))])
    runs = [job.run([0, 1, 2], client=cluster, dashboard=True, skip_errors=1) for _ in range(2)]
    shuffled = sum(run.report.to_dict()["stages"][0]["bytes_shuffled"] for run in runs)
    found = exported(page, site)
    assert found["daskmr_jobs_ended_total", "scraped", "finished"] == 2
    assert found["daskmr_records_in_total", "scraped", "1"] == 6
    assert found["daskmr_records_skipped_total", "scraped", "1"] == 2
    assert found["daskmr_records_out_total", "scraped", "2"] == 4
    assert found["daskmr_shuffled_bytes_total", "scraped", "1"] == shuffled > 0
    assert found["daskmr_counter", 'say "hi"', "scraped"] == 8
    assert ("daskmr_jobs", "running") in found and ("dask_scheduler_clients",) in found


def test_a_job_is_queued_until_it_has_a_worker(cluster, site, page, gate, monkeypatch):
    def no_workers(client):
        gate.wait()
        raise ClusterError("it has no workers")

    monkeypatch.setattr("daskmr.engine.cluster.connection.ready_workers", no_workers)
    page.goto(site)
    with pytest.raises(ClusterError), gate.running() as start:
        start(Job("too early"), [0], client=cluster, dashboard=True)
        card(page, "too early").get_by_text("queued").wait_for()
    card(page, "too early").get_by_text("it has no workers").wait_for()
    assert page.locator(".card", has_text="too early").count() == 1


def test_a_job_that_starts_again_ends_once(cluster, site, page, monkeypatch):
    seen, restarts = [], [NeedsWholeTasks]

    def run_plan(*arguments, run_plan=Execution._run_plan):
        if restarts:
            raise restarts.pop()
        return run_plan(*arguments)

    def remembers(index, item):
        seen.append(item)
        yield item, len(seen)

    monkeypatch.setattr(Execution, "_run_plan", run_plan)
    Job("restarts").run([0], client=cluster)
    with pytest.raises(ClusterError, match="cannot run on a cluster"):
        Job("is refused").map(remembers).run(range(20), client=cluster, partitions=2)
    ended = {k[1:]: n for k, n in exported(page, site).items() if k[0] == "daskmr_jobs_ended_total"}
    assert ended["restarts", "finished"] == 1 and ("restarts", "failed") not in ended
    assert ended["is refused", "failed"] == 1
