"""The code in the README, the docs and the docstrings runs."""

import doctest
import importlib
import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
CODE = re.compile(r"^```python\n(.*?)^```\n(?:\n```output\n(.*?)^```\n)?", re.DOTALL | re.MULTILINE)
#: These run as scripts of their own. The others share this process, and its warm workers.
SCRIPTS = ("README.md", "mrjob.md")


def text_of(path):
    return path.read_text(encoding="utf-8")


@pytest.mark.parametrize(
    "page", [p for p in PAGES if CODE.search(text_of(p))], ids=lambda p: p.name
)
def test_a_pages_code_runs_and_prints_what_it_shows(page, tmp_path, monkeypatch, capfd):
    blocks = CODE.findall(text_of(page))
    (tmp_path / "page.py").write_text("\n".join(code for code, _ in blocks), encoding="utf-8")
    monkeypatch.chdir(tmp_path)
    if page.name in SCRIPTS:
        subprocess.run([sys.executable, "-X", "utf8", "page.py"], check=True)
    else:
        runpy.run_path("page.py", run_name="__main__")
    printed = capfd.readouterr().out.replace("\r\n", "\n")
    for _, shown in blocks:
        assert shown in printed


def anchors_of(page):
    headings = re.findall(r"^#+ (.+)", text_of(page), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading).replace(" ", "-").lower() for heading in headings]


@pytest.mark.parametrize(
    "page", [*PAGES, ROOT / "CHANGELOG.md", *ROOT.glob("*/README.md")], ids=lambda page: page.name
)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", text_of(page)):
        target = page.parent / path if path else page
        assert target.exists()
        assert not anchor or anchor in anchors_of(target)


def test_docstring_examples():
    attempted = 0
    for path in (ROOT / "daskmr").rglob("*.py"):
        if ">>> " in text_of(path):
            name = ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")
            outcome = doctest.testmod(importlib.import_module(name))
            assert not outcome.failed, name
            attempted += outcome.attempted
    assert attempted


def test_the_reference_names_everything_public():
    import daskmr

    reference = text_of(ROOT / "docs" / "api.md")
    methods = [name for cls in (daskmr.Job, daskmr.Result) for name in vars(cls) if name[0] != "_"]
    assert [name for name in (*daskmr.__all__, *methods) if name not in reference] == []
