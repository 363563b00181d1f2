"""A task has the script's settings, and leaves its worker as it found it."""

import calendar
import csv
import decimal
import functools
import importlib.util
import json
import locale
import logging
import os
import socket
import sys
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from decimal import Decimal
from types import SimpleNamespace

import cloudpickle
import numpy as np
import pandas as pd
import psutil
import pytest
import yaml
from PIL import Image, ImageFile

from daskmr import ClusterError, DaskmrError, Job, JobError, PlanError, per_worker
from daskmr.serialize.settings import assignments, table
from tests.engine.local.test_processes import run

posix_only = pytest.mark.skipif(os.name != "posix", reason="Windows has no such setting")


def answers(fn, records=4, **options):
    """Return the distinct results of calling ``fn`` in a mapper."""
    return {
        value for _, value in Job().map(lambda k, _: [(k, fn())]).run(range(records), **options)
    }


def cents():
    return str(Decimal("0.125").quantize(Decimal("0.01")))


def third():
    return str(Decimal(1) / 3)


def test_the_decimal_context_is_the_scripts(where):
    with decimal.localcontext(rounding=decimal.ROUND_HALF_UP):
        assert answers(cents, **where) == {"0.13"}
    assert answers(cents, **where) == {"0.12"}


def test_a_bag_has_the_settings_from_when_it_was_made(cluster):
    with decimal.localcontext(rounding=decimal.ROUND_HALF_UP):
        bag = Job().map(lambda key, value: [(key, cents())]).to_bag([1])
    for scheduler in "sync", "threads", cluster:
        assert bag.compute(scheduler=scheduler) == [(0, "0.13")]
    assert cents() == "0.12"


def test_a_mappers_change_reaches_neither_the_reducer_nor_the_next_job(where):
    def careless(key, value):
        decimal.getcontext().prec = 3
        yield third(), 1

    job = Job().map(careless).reduce(lambda key, _: [(key, len(third()))])
    assert list(job.run(range(4), **where)) == [("0.333", 30)]
    assert answers(third, **where) == {"0." + "3" * 28}


def change_everything(stack):
    """Change each setting that goes to any worker, until ``stack`` is unwound."""
    for getter, setter, value in (
        (sys.getrecursionlimit, sys.setrecursionlimit, 12_345),
        (sys.get_int_max_str_digits, sys.set_int_max_str_digits, 9_999),
        (socket.getdefaulttimeout, socket.setdefaulttimeout, 321),
        (calendar.firstweekday, calendar.setfirstweekday, 6),
        (csv.field_size_limit, csv.field_size_limit, 777),
    ):
        stack.callback(setter, getter())
        setter(value)
    for owner, name, value in (
        (Image, "MAX_IMAGE_PIXELS", 5),
        (ImageFile, "LOAD_TRUNCATED_IMAGES", True),
    ):
        stack.callback(setattr, owner, name, getattr(owner, name))
        setattr(owner, name, value)
    stack.callback(os.umask, os.umask(0o027))
    csv.register_dialect("pipes", delimiter="|")
    stack.callback(csv.unregister_dialect, "pipes")
    logging.disable(logging.ERROR)
    stack.callback(logging.disable, logging.NOTSET)
    stack.enter_context(decimal.localcontext(traps=[decimal.Inexact]))
    stack.enter_context(np.errstate(divide="call", call=print))
    stack.enter_context(np.printoptions(precision=2))
    stack.enter_context(pd.option_context("display.float_format", lambda x: f"<{x}>"))


def survey():
    mask = os.umask(0o022)
    os.umask(mask)
    return (
        sys.getrecursionlimit(),
        sys.get_int_max_str_digits(),
        socket.getdefaulttimeout(),
        calendar.firstweekday(),
        csv.field_size_limit(),
        Image.MAX_IMAGE_PIXELS,
        ImageFile.LOAD_TRUNCATED_IMAGES,
        mask,
        "pipes" in csv.list_dialects() and csv.get_dialect("pipes").delimiter,
        logging.getLogger().isEnabledFor(logging.ERROR),
        decimal.getcontext().traps[decimal.Inexact],
        np.geterr()["divide"],
        np.geterrcall(),
        str(np.array([1 / 3])),
        pd.Series([0.5]).to_string(),
    )


def test_settings_of_the_interpreter_and_of_libraries_are_the_scripts(on_workers):
    plain = survey()
    with ExitStack() as stack:
        change_everything(stack)
        changed = survey()
        assert answers(survey, **on_workers) == {changed}
    assert not any(one == other for one, other in zip(plain, changed))
    assert answers(survey, **on_workers) == {plain}


def test_a_clusters_worker_is_left_as_it_was(cluster):
    def look():
        return survey(), dict(os.environ), repr(warnings.filters), repr(logging.root.handlers)

    def seen():
        return [cluster.submit(look, workers=[w], pure=False).result() for w in cluster.nthreads()]

    def careless():
        import gc

        gc.kept = stack = ExitStack()  # Or collecting it would undo some of the changes.
        change_everything(stack)
        os.environ["DASKMR_TEST_LEFT"] = "behind"
        warnings.simplefilter("ignore")
        logging.root.addHandler(logging.NullHandler())

    cluster.run(survey)
    before = seen()
    assert answers(careless, client=cluster) == {None}
    assert seen() == before


def test_each_row_of_the_table_can_read_its_library():
    import tempfile  # noqa: F401

    from PIL import PngImagePlugin  # noqa: F401

    values = table.read()
    assert values.keys() == table.TABLE.keys()
    assert values["pandas options"]["display.max_rows"] == pd.get_option("display.max_rows")


@posix_only
def test_the_locale_and_the_time_zone_are_the_scripts(on_workers):
    def look():
        return locale.setlocale(locale.LC_TIME), time.localtime(0).tm_hour

    with ExitStack() as stack:
        stack.callback(locale.setlocale, locale.LC_TIME, locale.setlocale(locale.LC_TIME))
        name = locale.setlocale(locale.LC_TIME, locale.setlocale(locale.LC_CTYPE))
        stack.callback(time.tzset)
        stack.enter_context(pytest.MonkeyPatch.context()).setenv("TZ", "EAST-9")
        time.tzset()
        assert answers(look, **on_workers) == {(name, 9)}
    assert answers(look, **on_workers) == {look()}


@posix_only
def test_a_setting_that_a_worker_cannot_take_on_is_refused(cluster, monkeypatch):
    foreign = table.TABLE["locale"]._replace(get=lambda _: {"LC_TIME": "xx_YY"})
    with monkeypatch.context() as patch:
        patch.setitem(table.TABLE, "locale", foreign)
        with pytest.raises(ClusterError, match=r"the script's locale.*xx_YY"):
            answers(int, client=cluster)
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "EAST-9")  # With no call of tzset, the script's clock is as it was.
        with pytest.raises(ClusterError, match=r"time zone \(EAST-9\)"):
            answers(int, client=cluster)
    assert answers(int, client=cluster) == {0}


def test_the_umask_of_windows_does_not_open_up_a_workers_files():
    assert table.TABLE["umask"].get(SimpleNamespace(name="nt", umask=lambda _: 0)) == {}


@pytest.mark.skipif(sys.version_info < (3, 12), reason="Python itself would ask that finder")
def test_an_optional_import_passes_over_an_old_finder():
    def look():
        sys.meta_path.append(SimpleNamespace())
        try:
            return importlib.util.find_spec("no_such_module")
        finally:
            sys.meta_path.pop()

    assert answers(look, workers=2) == {None}


def test_a_setting_that_cannot_be_pickled_is_named():
    with open(os.devnull, "w") as log, np.errstate(call=log):  # noqa: SIM117
        with pytest.raises(PlanError, match="NumPy error handler"):
            answers(int, workers=2)


def test_arguments_bound_to_a_librarys_function_are_bound_on_workers(where, monkeypatch):
    def parse():
        return type(json.loads("0.5"))

    with monkeypatch.context() as patch:
        patch.setattr(json, "loads", functools.partial(json.loads, parse_float=Decimal))
        assert answers(parse, **where) == {Decimal}
    assert answers(parse, **where) == {float}


def test_an_option_of_a_library_that_the_script_assigns_is_the_workers_too(where, monkeypatch):
    def mapper(index, _):
        text = yaml.safe_dump({"a": None, "b": "c"})
        yield text, getattr(yaml, "added", None)

    def run():
        return set(Job().map(mapper).run(range(2), **where))

    plain = run()
    with monkeypatch.context() as undoing:
        undoing.setattr(yaml.SafeDumper, "DEFAULT_SCALAR_TAG", yaml.SafeDumper.DEFAULT_SCALAR_TAG)
        undoing.setattr(yaml, "added", None, raising=False)
        yaml.SafeDumper.DEFAULT_SCALAR_TAG = "other"
        yaml.added = 7
        assert run() == set(mapper(0, 0)) and dict(run()).keys() != dict(plain).keys()
    assert run() == plain == {("a: null\nb: c\n", None)}


def test_what_only_looks_like_an_assignment_is_not_sent():
    # yaml.__name__ = "a comment"
    assert f"{yaml.__version__=}".endswith(repr(yaml.__version__))
    options = assignments.assigned("yaml".__eq__)
    names = {option[-1] for option in options}
    assert "DEFAULT_SCALAR_TAG" in names and names.isdisjoint({"__name__", "__version__"})


def test_a_users_folder_without_an_init_file_is_no_library(project, on_workers):
    main = """
import ownspace.deep.limits
from ownspace.deep import limits
limits.MOST = 5
def mapper(key, value):
    yield key, (limits.MOST, ownspace.deep.limits.MOST)
"""
    project(ownspace_dot_deep_dot_limits="MOST = 1", ownspace_dot_main=main)
    job = Job().map(importlib.import_module("ownspace.main").mapper)
    assert list(job.run([0], **on_workers)) == [(0, (5, 5))]
    assert not assignments.assigned("ownspace".__eq__)


def test_an_option_that_only_a_loader_assigns_lasts_on_its_worker(on_workers):
    @per_worker
    def dumper():
        yaml.BaseDumper.DEFAULT_SCALAR_TAG = "loaded"
        return yaml.BaseDumper

    job = Job().map(lambda index, _: [(dumper().DEFAULT_SCALAR_TAG, yaml.__name__)])
    assert set(job.run(range(6), partitions=6, **on_workers)) == {("loaded", "yaml")}


@pytest.mark.parametrize("size", [1, 100_000])
def test_a_replaced_function_is_found_in_a_module_under_another_name(size, monkeypatch):
    monkeypatch.setattr(calendar, "isleap", lambda year: "replaced")
    alias, padding = calendar, "x" * size
    result = Job().map(lambda _, year: [(alias.isleap(year), len(padding))]).run([1], workers=2)
    assert list(result) == [("replaced", size)]


def test_a_function_that_the_script_replaced_is_refused_on_a_cluster(cluster, monkeypatch):
    monkeypatch.setattr(calendar, "isleap", lambda year: "replaced")
    with pytest.raises(DaskmrError, match=r"the script has replaced calendar\.isleap"):
        answers(lambda: calendar.isleap(1), client=cluster)
    assert answers(lambda: calendar.leapdays(1, 5), client=cluster) == {1}
    assert answers(lambda: calendar.isleap(1), workers=2) == {"replaced"}


def test_a_new_pool_has_the_scripts_flags_and_imports_only_what_it_uses(tmp_path):
    (tmp_path / "sibling.py").write_text("CHECKED = __debug__")
    script = """
        import subprocess, sys
        if not sys.flags.optimize:
            sys.exit(subprocess.call([sys.executable, "-O", "-X", "utf8", __file__]))
        import numpy, warnings
        from daskmr import Job

        numpy.set_printoptions(precision=2)
        warnings.simplefilter("ignore", numpy.exceptions.RankWarning)

        def look(key, value):
            import sibling
            yield "numpy" in sys.modules, (sibling.CHECKED, sys.flags.utf8_mode)
            import numpy
            yield "late", str(numpy.array([1 / 3]))

        print(*Job().map(look).run([1], workers=2))
    """
    assert run(tmp_path, script) == "(False, (False, 1)) ('late', '[0.33]')\n"


def test_warnings_that_the_script_made_errors_are_errors(where):
    class Suspicious(UserWarning):
        pass

    def doubtful():
        warnings.warn("odd record", Suspicious, stacklevel=1)

    with warnings.catch_warnings(action="ignore"):
        assert answers(doubtful, **where) == {None}
        warnings.simplefilter("error", Suspicious)
        with pytest.raises(JobError, match="Suspicious: odd record"):
            answers(doubtful, **where)


def test_a_variable_that_the_script_set_reaches_the_callback_that_names_it(where, monkeypatch):
    captured = "DASKMR_TEST_B"
    monkeypatch.setenv("DASKMR_TEST_A", "a")
    monkeypatch.setenv("DASKMR_TEST_B", "b")
    monkeypatch.setattr(sys, "argv", ["script.py", "c"])

    def read():
        return os.environ["DASKMR_TEST_A"] + os.getenv(captured) + sys.argv[1]

    assert answers(read, **where) == {"abc"}
    monkeypatch.delenv("DASKMR_TEST_A")
    assert answers(lambda: os.getenv("DASKMR_TEST_A"), **where) == {None}


def test_other_variables_never_leave_the_script(cluster, monkeypatch):
    from os import environ

    secret, persist, graphs = "not for the cluster", cluster.persist, []
    monkeypatch.setenv("DASKMR_TEST_SECRET", secret)
    monkeypatch.setattr(sys, "argv", ["script.py", secret])
    monkeypatch.setattr(cluster, "persist", lambda g, **k: graphs.append(g) or persist(g, **k))
    [seen] = answers(lambda: repr({**environ}), records=1, client=cluster)
    assert "PATH" in seen
    assert secret not in seen
    assert secret.encode() not in cloudpickle.dumps(dict(graphs[0].dask))


def test_reading_a_variable_that_was_not_sent_is_refused(cluster, monkeypatch):
    monkeypatch.setenv("DASKMR_TEST_RATE", "2")
    with pytest.raises(ClusterError, match=r"DASKMR_TEST_RATE.*name is not written out"):
        answers(lambda: os.getenv("daskmr_test_rate".upper()), client=cluster, skip_errors=9)
    with pytest.raises(ClusterError, match="DASKMR_TEST_RATE"):
        answers(lambda: os.path.expandvars("$DASKMR_TEST_RATE"), client=cluster)
    # The variable now looks as if the shell had set it.
    monkeypatch.setattr(psutil.Process, "environ", lambda _: dict(os.environ))
    with pytest.raises(ClusterError, match=r"DASKMR_TEST_RATE.*inherited"):
        answers(lambda: os.environ.get("DASKMR_TEST_RATE", "1"), client=cluster)
    assert answers(lambda: os.environ["PYTHONHASHSEED"], client=cluster) <= {"1", "2"}


def test_threads_that_read_the_umask_at_once_leave_it_as_it_was(monkeypatch):
    def slow_umask(mask, real=os.umask):
        before = real(mask)
        time.sleep(0.01)
        return before

    before = table.read(["umask"])
    monkeypatch.setattr(os, "umask", slow_umask)
    with ThreadPoolExecutor(2) as threads:
        assert list(threads.map(table.read, [["umask"]] * 2)) == [before] * 2
