import shutil

import pytest

#: A late answer must not pass for a frozen scheduler, unless a test sets `isImpatient`.
PATIENT = """
    AbortSignal.timeout = (milliseconds) => {
        const request = new AbortController();
        setInterval(() => window.isImpatient && request.abort(), milliseconds);
        return request.signal;
    };
"""


@pytest.fixture(autouse=True)
def patient_driver(monkeypatch):
    """However busy the machine is, a job's figures get to its scheduler."""
    monkeypatch.setattr("daskmr.engine.cluster.events._LOG_TIMEOUT_SECONDS", 90)


# Not for the session: while Playwright is open, this thread has a running event loop.
@pytest.fixture(scope="module")
def browser():
    path = shutil.which("chromium") or shutil.which("chromium-browser")
    if path is None:
        pytest.skip("there is no chromium on PATH")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=path, args=["--disable-quic"])
        yield browser
        browser.close()


@pytest.fixture
def page(browser):
    """A browser tab that keeps a list of what it ``asked_for``, and fails on a script error."""
    page = browser.new_page(viewport={"width": 1280, "height": 800})
    page.set_default_timeout(90_000)
    page.add_init_script(PATIENT)
    page.asked_for, errors = [], []
    page.on("request", lambda request: page.asked_for.append(request.url))
    page.on("pageerror", lambda error: errors.append(error) if "/daskmr" in page.url else None)
    yield page
    page.close()
    assert not errors
