"""A task's log records and warnings reach the script."""

import logging
import re
import sys
import threading
import time
import warnings

import pytest

from daskmr import Job, JobError
from daskmr.mrjob.job import MRJob
from daskmr.serialize.settings import messages
from tests.engine.local.test_processes import run


class Recorder(logging.Handler):
    def __init__(self):
        super().__init__()
        self.records = []

    def emit(self, record):
        self.records.append(record)

    def said(self):
        return sorted(record.getMessage() for record in self.records)


@pytest.fixture
def handler():
    """A handler of the logger `x`, whose level is INFO."""
    logger, recorder = logging.getLogger("x"), Recorder()
    logger.addHandler(recorder)
    logger.setLevel(logging.INFO)
    yield recorder
    logger.removeHandler(recorder)
    logger.setLevel(logging.NOTSET)


def test_each_record_reaches_each_handler_once(where, handler, caplog):
    def chatty(key, value):
        logging.getLogger("x.y").info("saw %s", value, extra={"lock": threading.Lock(), "n": value})
        logging.getLogger("x").debug("too fine")
        logging.getLogger("other").info("too fine")

    Job().map(chatty).run(["abc", "d", "e"], **where)
    assert handler.said() == sorted(caplog.messages) == ["saw abc", "saw d", "saw e"]
    assert {(r.name, r.levelname, r.funcName) for r in handler.records} == {
        ("x.y", "INFO", "chatty")
    }
    assert {record.n for record in handler.records} == {"abc", "d", "e"}


def test_a_task_that_fails_has_its_say(on_workers, handler):
    def failing(key, value):
        warnings.warn("about to fail", stacklevel=1)
        try:
            yield key, value / 0
        except ZeroDivisionError:
            logging.getLogger("x").exception("cannot divide")
            raise

    with pytest.warns(UserWarning, match="about to fail"), pytest.raises(JobError):
        Job().map(failing).run([1], **on_workers)
    [record] = handler.records
    assert re.match(r"cannot divide\nTraceback.*ZeroDivisionError", handler.format(record), re.S)


def test_a_record_from_any_thread_arrives_while_its_task_runs(on_workers, handler, tmp_path):
    heard = tmp_path / "heard"
    handler.addFilter(lambda record: heard.touch() or True)

    def waiting(key, value):
        threading.Thread(target=logging.getLogger("x").info, args=["waiting"]).start()
        deadline = time.monotonic() + 30
        while not heard.exists() and time.monotonic() < deadline:
            time.sleep(0.01)
        yield key, heard.exists()

    assert list(Job().map(waiting).run([1], **on_workers)) == [(0, True)]


def test_a_flood_is_bounded_and_counted_and_hides_no_error(on_workers, handler, caplog):
    def flood(key, count):
        for number in range(count):
            logging.getLogger("x").info("%s", number)
        logging.getLogger("x").error("the last word")

    started = time.monotonic()
    Job().map(flood).run([5000], **on_workers)
    *kept, last = handler.records
    assert (
        messages.BURST <= len(kept) <= messages.BURST + messages.RATE * (time.monotonic() - started)
    )
    assert last.getMessage() == "the last word"
    assert f"dropped {5000 - len(kept):,} log records and warnings" in caplog.messages[-1]


class Suspicious(UserWarning):
    def __init__(self, what, why):
        super().__init__(f"{what} is {why}")


@pytest.mark.parametrize(("action", "count"), [("default", 1), ("always", 4)])
def test_a_warning_is_shown_as_often_as_in_one_process(where, action, count):
    def doubtful(key, value):
        warnings.warn(Suspicious("this", "odd"), stacklevel=1)

    with warnings.catch_warnings(record=True, action=action) as shown:
        Job().map(doubtful).run(range(4), partitions=4, **where)
    found = [(each.category, str(each.message), each.filename) for each in shown]
    assert found == [(Suspicious, "this is odd", __file__)] * count


def test_a_warning_that_spells_itself_arrives_with_its_text(on_workers):
    class Dated(UserWarning):
        def __init__(self, year):
            self.year = year

        def __str__(self):
            return f"old since {self.year}"

    with pytest.warns(Dated, match="old since 1999"):
        Job().map(lambda k, year: warnings.warn(Dated(year), stacklevel=1)).run(
            [1999], **on_workers
        )


def test_an_mrjobs_records_stay_out_of_its_output(tmp_path, handler, capsys):
    class Noisy(MRJob):
        def mapper(self, _, line):
            logging.getLogger("x").info("saw %s", line)
            yield line, 1

    (tmp_path / "input").write_text("a\n")
    logger, to_stdout = logging.getLogger("x"), logging.StreamHandler(sys.stdout)
    logger.addHandler(to_stdout)
    try:
        Noisy(["-q", "--num-cores", "2", str(tmp_path / "input")]).run_job()
    finally:
        logger.removeHandler(to_stdout)
    assert capsys.readouterr() == ('"a"\t1\n', "saw a\n")


def test_a_module_that_sets_up_logging_on_import_says_nothing_twice(tmp_path):
    (tmp_path / "noisy.py").write_text(
        "import logging, sys, warnings\n"
        "log = logging.getLogger(__name__)\n"
        "log.addHandler(logging.StreamHandler(sys.stdout))\n"
        "log.setLevel(logging.ERROR)\n"
        "warnings.warn('old', DeprecationWarning)\n"
    )
    script = """
        import logging, warnings
        from daskmr import Job

        with warnings.catch_warnings(action="ignore"):
            import noisy
        noisy.log.setLevel(logging.INFO)
        warnings.simplefilter("error")

        def mapper(key, value):
            import noisy
            noisy.log.info("once")

        Job().map(mapper).run([1], workers=2)
    """
    assert run(tmp_path, script) == "once\n"
