import shutil

import pytest

import daskmr
from daskmr import Job

MARKUP = "<img src=x onerror=alert(1)>"
#: A late answer must not pass for a frozen scheduler, unless a test sets `isImpatient`.
PATIENT = """
    AbortSignal.timeout = (milliseconds) => {
        const request = new AbortController();
        setInterval(() => window.isImpatient && request.abort(), milliseconds / 8);
        return request.signal;
    };
"""


@pytest.fixture(autouse=True)
def patient_driver(monkeypatch):
    """However busy the machine is, a job's figures get to its scheduler."""
    monkeypatch.setattr("daskmr.engine.cluster.events._LOG_TIMEOUT_SECONDS", 90)


@pytest.fixture
def frequent_updates(monkeypatch):
    """A test that waits for a task's progress update gets it soon."""
    monkeypatch.setattr("daskmr.engine.observers._LOCAL_INTERVAL", 0.03)
    monkeypatch.setattr("daskmr.engine.observers._CLUSTER_INTERVAL", 0.1)


# Not for the session: while Playwright is open, this thread has a running event loop.
@pytest.fixture(scope="module")
def browser():
    path = shutil.which("chromium") or shutil.which("chromium-browser")
    if path is None:
        pytest.skip("there is no chromium on PATH")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        flags = ["--disable-quic", "--disable-gpu"]
        browser = playwright.chromium.launch(executable_path=path, args=flags)
        # A new tab takes most of a second, so the tests of a module take turns with one.
        tab = browser.new_page()
        tab.set_default_timeout(90_000)
        tab.add_init_script(PATIENT)
        yield browser
        browser.close()


@pytest.fixture
def page(browser):
    """A blank tab that keeps a list of what it ``asked_for``, and fails on a script error."""
    [page] = browser.contexts[0].pages
    page.set_viewport_size({"width": 1280, "height": 800})
    page.emulate_media(media="screen", color_scheme="light")
    page.asked_for, errors = [], []
    listeners = {
        "request": lambda request: page.asked_for.append(request.url),
        "pageerror": lambda error: errors.append(error) if "/daskmr" in page.url else None,
    }
    for event, listener in listeners.items():
        page.on(event, listener)
    yield page
    page.goto("about:blank")
    for event, listener in listeners.items():
        page.remove_listener(event, listener)
    assert not errors


@pytest.fixture(scope="module")
def awkward():
    """A job and its result, whose names and keys have markup and control characters."""

    class Key(str):
        def __repr__(self):
            return str(self)

    def mapper(index, item):
        daskmr.count(text)
        yield Key(text), 1

    def each(key, values):
        return ((key, value) for value in values)

    text = f"{MARKUP}\x1b[2J\x9b\u202e\r."
    mapper.__name__ = f"a{text}"
    job = Job(text).map(mapper).reduce(each)
    return job, job.run(range(4), workers=1, partitions=2)
