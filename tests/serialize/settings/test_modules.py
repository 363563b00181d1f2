"""The user's modules on a worker belong to one run."""

import decimal
import dis
import importlib
import os
import shutil
import time

import pytest
import siphash24

from daskmr import Job
from daskmr.serialize import inspection
from tests.engine.local.test_processes import run, start

PROGRAM = """
    import decimal, os, pathlib, sys, time
    from daskmr import agg
    from daskmr import Job

    address, name, meeting = sys.argv[1:]
    decimal.getcontext().prec = ord(name)
    sys.set_int_max_str_digits(1000 + ord(name))
    os.environ["DASKMR_TEST"] = name

    def mapper(key, value):
        import rates
        time.sleep(0.001)
        digits = decimal.getcontext().prec, sys.get_int_max_str_digits() - 1000
        yield rates.NAME + os.environ["DASKMR_TEST"] + "".join(map(chr, digits)), 1

    job = Job().map(mapper).fold(agg.sum)
    job.run([1], client=address)
    pathlib.Path(meeting, name).touch()
    while len(os.listdir(meeting)) < 2:
        time.sleep(0.01)
    print(job.run(range(400), client=address, partitions=8).to_dict())
"""


def test_two_programs_on_one_worker_each_have_their_own_module_and_settings(tmp_path, two_threads):
    (tmp_path / "meeting").mkdir()
    programs = {}
    for name in "AB":
        (tmp_path / name).mkdir()
        (tmp_path / name / "rates.py").write_text(f"NAME = {name!r}")
        arguments = two_threads.scheduler.address, name, tmp_path / "meeting"
        programs[name] = start(tmp_path / name, PROGRAM, *arguments)
    said = {name: program.communicate() for name, program in programs.items()}
    assert said == {"A": ("{'AAAA': 400}\n", ""), "B": ("{'BBBB': 400}\n", "")}


def test_the_tasks_of_one_run_share_a_worker(tmp_path, two_threads):
    def meet(key, value):
        (tmp_path / str(key)).touch()
        deadline = time.monotonic() + 30
        while len(os.listdir(tmp_path)) < 2 and time.monotonic() < deadline:
            time.sleep(0.01)
        yield len(os.listdir(tmp_path)), decimal.getcontext().prec

    with decimal.localcontext(prec=7):
        assert list(Job().map(meet).run([1, 2], client=two_threads)) == [(2, 7), (2, 7)]


def test_a_job_within_a_callback_does_not_wait_for_that_callback(two_threads):
    def outer(key, value):
        from distributed import worker_client

        with worker_client() as client:
            yield from Job().map(lambda key, n: [(key, n + 1)]).run([value], client=client)

    assert list(Job().map(outer).run([1], client=two_threads)) == [(0, 2)]


def test_a_module_is_imported_once_for_each_worker_and_run(on_workers, project):
    def mapper(key, value):
        import own_model

        yield os.getpid(), own_model.TOKEN

    project(own_model="import os\nTOKEN = os.urandom(8)")
    first, second = (set(Job().map(mapper).run(range(8), partitions=8, **on_workers)) for _ in "12")
    assert len(first) == len(dict(first))
    assert not first & second


def test_what_a_module_sets_on_import_holds_for_every_task(where, project):
    def mapper(key, value):
        import own_money  # noqa: F401

        yield decimal.getcontext().prec, 1

    project(own_money="import decimal\ndecimal.getcontext().prec = 50")
    with decimal.localcontext():
        assert set(Job().map(mapper).run(range(8), partitions=8, **where)) == {(50, 1)}
        importlib.import_module("own_money")
        decimal.getcontext().prec = 10
        assert set(Job().map(mapper).run(range(8), partitions=8, **where)) == {(10, 1)}


def test_a_package_with_compiled_code_is_imported_only_once(project, tmp_path):
    def mapper(key, value):
        import own_fast.siphash24

        yield key, own_fast.siphash24.siphash13(b"").digest()

    (tmp_path / "own_fast").mkdir()
    shutil.copy(siphash24.__file__, tmp_path / "own_fast")
    project(**{"own_fast/__init__": ""})
    for _ in range(3):
        assert list(Job().map(mapper).run([1], workers=2)) == [
            (0, siphash24.siphash13(b"").digest())
        ]


def test_a_bag_brings_the_modules_that_its_callbacks_import(cluster, project):
    def mapper(key, value):
        import own_rates

        yield key, own_rates.RATE

    project(own_rates="RATE = 3")
    assert Job().map(mapper).to_bag([1]).compute(scheduler=cluster) == [(0, 3)]


def test_a_script_whose_python_is_behind_a_link_imports_a_computed_name(tmp_path, cluster):
    (tmp_path / "plugin_a.py").write_text("FACTOR = 1")
    script = """
        import os, sys
        os.symlink(sys.base_prefix, "python")
        sys.base_prefix = os.path.abspath("python")
        import collections, importlib
        import plugin_a
        from daskmr import Job

        def mapper(key, name):
            yield collections.Counter(name)[name], importlib.import_module("plugin_" + name).FACTOR

        plugin_a.FACTOR = 10
        for client in None, sys.argv[1]:
            print(*Job().map(mapper).run(["a"], client=client))
    """
    assert run(tmp_path, script, cluster.scheduler.address) == "(1, 10)\n" * 2


IMPORTS = {
    "import a.b": {"a.b"},
    "from a import b, c": {"a", "a.b", "a.c"},
    "from a import *": {"a", "a.*"},
    "from . import b": {"top.inner", "top.inner.b"},
    "def f():\n from ..a import b": {"top.a", "top.a.b"},
    "".join(f"x{n} = 0.{n}\n" for n in range(300)) + "from .a import b": {
        "top.inner.a",
        "top.inner.a.b",
    },
    "importlib.import_module('json')": {"json"},
    "json.loads(text)": set(),
}


@pytest.mark.parametrize("source", IMPORTS, ids=lambda source: source[-20:])
def test_the_imports_of_some_code_are_found(source):
    assert inspection.imported_names(compile(source, "", "exec"), "top.inner") == IMPORTS[source]


def test_unfamiliar_bytecode_gives_too_many_imports_rather_than_too_few(monkeypatch):
    def without_operands(code, real=dis.get_instructions):
        return [step for step in real(code) if not step.opname.startswith("LOAD")]

    monkeypatch.setattr(dis, "get_instructions", without_operands)
    for source, names in list(IMPORTS.items())[:2] + list(IMPORTS.items())[3:4]:
        assert set(inspection._in_statements(compile(source, "", "exec"), "top.inner")) >= names
