"""Callbacks that change what they have captured."""

import functools
import importlib
import itertools
import os
import random
import subprocess
import sys
import textwrap
import threading
from collections import Counter, defaultdict
from contextlib import nullcontext
from types import ModuleType

import pytest

import daskmr
from daskmr import ClusterError, Job, JobError, MapReduceTask, agg, emit, process
from daskmr.mrjob.job import MRJob
from tests.clusters import loopback_cluster

POOL = {"workers": 2}


@pytest.fixture(params=["pool", "cluster"])
def workers(request):
    return POOL if request.param == "pool" else {"client": request.getfixturevalue("cluster")}


def is_parallel(result):
    return result.figures.runner != "this process"


def said(reason):
    return f"daskmr: running in one process, because {reason}\n"


def run_mr(cls, lines, *flags):
    job = cls(list(flags or ["--num-cores=2"])).sandbox(stdin=[line.encode() for line in lines])
    with job.make_runner() as runner:
        runner.run()
        return list(job.parse_output(runner.cat_output())), runner.result


WORDS = [f"w{n * n % 37}" for n in range(80)]


def test_a_lookup_in_a_defaultdict_is_a_change_in_every_interface(capsys):
    index = defaultdict(list)

    def look_up(key, word):
        index[word]
        yield "size", 1

    def size(key, ones):
        yield key, len(index)

    class Indexing(MRJob):
        def mapper(self, _, word):
            yield from look_up(None, word)

        def reducer(self, key, ones):
            yield from size(key, ones)

    task = MapReduceTask(verbose=False, **POOL)
    task.map(look_up)
    task.reduce(size)
    pipeline = process(**POOL)
    pipeline.map(lambda word: emit("size", len(index[word])))
    pipeline.reduce(lambda key, lengths: len(index))
    runs = {
        "look_up": lambda: Job().map(look_up).reduce(size).run(WORDS, **POOL),
        "mapper": lambda: run_mr(Indexing, WORDS)[0],
        "look_up ": lambda: task(WORDS),
        "lambda": lambda: pipeline.run(WORDS),
    }
    for name, run in runs.items():
        index.clear()
        assert list(run()) == [("size", len(set(WORDS)))]
        assert capsys.readouterr().err == said(f"{name.strip()}() changes 'index'")


def test_a_change_made_inside_a_with_block_or_by_a_library_is_seen():
    rows, numbers = [], []

    def inside_with(key, value):
        with nullcontext(rows) as held:
            held.append(value)

    for mapper, changed in (
        (inside_with, rows),
        (lambda key, value: functools.reduce(list.__iadd__, [[value]], numbers) and None, numbers),
    ):
        task = MapReduceTask(verbose=False, **POOL)
        task.map(mapper)
        task([1, 2, 3, 4])
        assert changed == [1, 2, 3, 4]


def dropping_repeats():
    seen = set()

    def first_sight(index, number):
        if number not in seen:
            seen.add(number)
            yield number, index

    return Job().map(first_sight)


def test_a_native_job_with_a_set_of_keys_seen_runs_in_one_process(capsys):
    assert list(dropping_repeats().run([1, 2, 3] * 100, **POOL)) == [(1, 0), (2, 1), (3, 2)]
    assert capsys.readouterr().err == said("first_sight() changes 'seen'")


def test_on_a_cluster_it_is_an_error(cluster):
    with pytest.raises(ClusterError, match=r"because first_sight\(\) changes 'seen'.*workers=1"):
        dropping_repeats().run([1, 2, 3] * 100, client=cluster)
    assert len(dropping_repeats().run([1, 2, 3] * 100, client=cluster, partitions=1)) == 3


def test_in_a_lazy_bag_it_is_an_error():
    bag = dropping_repeats().to_bag([1, 2, 3] * 100, partitions=2)
    with pytest.raises(daskmr.DaskmrError, match=r"first_sight\(\) changes 'seen'"):
        bag.compute(scheduler="sync")


def test_tasks_in_this_process_run_in_input_order():
    result = dropping_repeats().run(list(range(25)) * 2, workers=1, partitions=25)
    assert list(result) == [(n, n) for n in range(25)]


def test_a_quiet_mrjob_with_a_memo_is_refused_by_a_cluster(cluster):
    memo = {}

    class Lengths(MRJob):
        def mapper(self, _, word):
            yield memo.setdefault(word, len(word)), 1

    with pytest.raises(ClusterError, match=r"mapper\(\) changes 'memo'"):
        run_mr(Lengths, WORDS, "-q", "--scheduler", cluster.scheduler.address)


def test_a_change_is_noticed_early_and_the_abandoned_run_publishes_nothing(tmp_path):
    calls, seen = tmp_path / "calls", set()

    def mapper(index, number):
        with open(calls, "a") as file:
            file.write(".")
        daskmr.count("calls")
        if number not in seen:
            seen.add(number)
            yield number, index

    source = (n % 500 for n in range(1000))
    result = Job().map(mapper).run(source, output=tmp_path / "out/", partitions=2, **POOL)
    assert result.counters == {"calls": 1000}
    assert len(calls.read_text()) <= 1000 + 20
    assert sorted(os.listdir(tmp_path / "out")) == [".daskmr.json", "_SUCCESS", "part-00000"]
    assert len((tmp_path / "out/part-00000").read_text().splitlines()) == 500


def test_a_source_that_can_be_read_only_once_is_not_lost():
    class Once:
        def __init__(self):
            self.numbers = iter([1, 2, 3] * 10)

        def __iter__(self):
            yield from self.numbers

    assert len(dropping_repeats().run(Once(), **POOL)) == 3
    assert len(dropping_repeats().run(iter([1, 2, 3] * 10), limit=20, **POOL)) == 3


# Each of these is a whole program's callbacks. `RECORDS` are split between two tasks.
RECORDS = [*range(30), *range(30)]

STATEFUL = {
    "a limit that no single task reaches": """
        n = 0
        def mapper(k, v):
            global n
            n += 1
            if n <= 40: yield k, v""",
    "a count for each key that no single task reaches": """
        counts = {}
        def mapper(k, v):
            counts[v] = counts.get(v, 0) + 1
            if counts[v] == 2: yield v, k""",
    "the first value of keys that no task repeats": """
        first = {}
        def mapper(k, v): yield v, first.setdefault(v, k)""",
    "numbering by the size of a dict": """
        ids = {}
        def mapper(k, v): yield k, ids.setdefault(k, len(ids))""",
    "a dict as a set": """
        seen = {}
        def mapper(k, v):
            if seen.get(v) is None:
                seen[v] = True
                yield k, v""",
    "a table that one task fills and the other reads": """
        names = {}
        def mapper(k, v):
            if k < 30: names[v] = f"name {v}"
            else: yield k, names.get(v)""",
    "a table without which the other task fails": """
        names = {}
        def mapper(k, v):
            if k < 30: names[v] = f"name {v}"
            else: yield k, names[v]""",
    "a header that only the first task sees": """
        header = None
        def mapper(k, v):
            global header
            if k == 29: header = ["a", v]
            else: yield k, header""",
    "the first record": """
        start = None
        def mapper(k, v):
            global start
            if start is None: start = k
            yield k, k - start >= 40""",
    "a buffer that a rare record empties": """
        held = []
        def mapper(k, v):
            held.append(v)
            if k == 45:
                yield k, sum(held)
                held.clear()""",
    "a change by the last record of a task": """
        state = types.SimpleNamespace(on=False)
        def mapper(k, v):
            yield k, state.on
            if k == 29: state.on = True""",
    "a total that the reducer reads under another name": """
        rows = []
        def mapper(k, v):
            rows.append(v)
            yield 0, v
        def reducer(k, vs, alias=rows): yield k, len(alias)""",
    "a table that the mapper loads and the reducer reads": """
        table = {}
        def mapper(k, v):
            if not table: table.update(a=1, b=2)
            yield 0, v
        def reducer(k, vs): yield k, table.get("a")""",
    "a set behind functools.cache": """
        @functools.cache
        def seen(): return set()
        def mapper(k, v):
            if v not in seen(): yield k, v
            seen().add(v)""",
    "an object behind functools.cache": """
        class Totals: n = 0
        @functools.cache
        def totals(): return Totals()
        def mapper(k, v):
            totals().n += 1
            yield k, totals().n""",
    "a memo whose dict is also read by another way": """
        memo = {}
        context = {"memo": memo}
        def mapper(k, v):
            if v not in memo: memo[v] = v * 2
            yield memo[v], len(context["memo"])""",
    "a defaultdict that numbers its keys": """
        ids = collections.defaultdict(lambda: len(ids))
        def mapper(k, v): yield k, ids[k]""",
    "a defaultdict that is asked what it has been asked": """
        asked = collections.defaultdict(int)
        def mapper(k, v): yield k - 40 in asked, asked[k]""",
    "a library's collection that no single task fills": """
        from sortedcontainers import SortedList
        numbers = SortedList()
        def mapper(k, v):
            numbers.add(k)
            yield k, len(numbers) > 40""",
    "a heap": """
        best = []
        def mapper(k, v):
            heapq.heappush(best, v)
            yield k, best[0] + len(best)""",
    "an array": """
        import numpy
        totals = numpy.zeros(1)
        def mapper(k, v):
            totals[0] += v
            yield k, float(totals[0])""",
    "a reducer that ranks": """
        rank = [0]
        def mapper(k, v): yield v, k
        def reducer(k, vs):
            rank[0] += 1
            yield k, rank[0]""",
}

HARMLESS = {
    "a memo": """
        memo = {}
        def mapper(k, v):
            if v % 7 not in memo:
                daskmr.count("misses")
                memo[v % 7] = [v % 7] * 2
            yield k, memo[v % 7]""",
    "a memo with no hits, in a decorator, that the reducer uses too": """
        def memoized(fn):
            results = {}
            def wrapper(x):
                try: return results[x]
                except KeyError: results[x] = fn(x); return results[x]
            return wrapper
        @memoized
        def square(x): return x * x
        def mapper(k, v): yield v, square(v)
        def reducer(k, vs): yield square(k), sum(vs)""",
    "a memo in a callable object": """
        class Mapper:
            def __init__(self): self.memo = {}
            def __call__(self, k, v):
                value = self.memo.get(v)
                if value is None: value = self.memo[v] = str(v)
                yield k, value
        mapper = Mapper()""",
    "a model that is loaded on first use": """
        model = None
        class Model:
            def __init__(self): self.pid, self.weight, self.lock = os.getpid(), 3, threading.Lock()
        def mapper(k, v):
            global model
            if model is None: model = Model()
            yield v, model.weight * v
        def reducer(k, vs): yield k, sum(vs)""",
    "a model that only some records need": """
        def make():
            model = None
            def load():
                nonlocal model
                model = {"weight": 3}
            def mapper(k, v):
                if 10 < k < 20:
                    if model is None: load()
                    yield k, model["weight"]
            return mapper
        mapper = make()""",
    "a cached property and a table that is filled on first use": """
        class Scorer:
            @functools.cached_property
            def weights(self): return [1, 2]
        scorer, table = Scorer(), {}
        def mapper(k, v):
            if not table: table.update(a=1, b=2)
            yield k, scorer.weights[v % 2] + table["b"]""",
    "a cached model that loads its parts on first use": """
        class Model:
            table = None
            @functools.cached_property
            def bias(self): return 2
        @functools.cache
        def model(): return Model()
        def mapper(k, v):
            model().table = model().table or [1, 2]
            yield k, model().table[v % 2] + model().bias""",
    "lookups in a defaultdict": """
        weights = collections.defaultdict(float, {1: 0.5})
        tags = collections.defaultdict(list, {2: ["even"]})
        def mapper(k, v): yield weights[v], len(tags[v])""",
    "collectors": """
        n, rows, kinds, stats = 0, [], set(), {"n": 0}
        tally, groups = collections.Counter(), collections.defaultdict(list)
        def mapper(k, v):
            global n
            n += 1
            stats["n"] += 1
            tally[v] += 1
            groups[v].append(k)
            kinds.add(v % 2)
            with contextlib.nullcontext(rows) as held: held.append(v)
            yield k, v""",
    "a collector that only one task adds to": """
        errors = []
        def mapper(k, v):
            if k == 50: errors.append(v)
            yield k, v""",
    "a stack that is empty between records": """
        stack = []
        def mapper(k, v):
            stack.append(v)
            yield k, len(stack)
            stack.pop()""",
}

IMPORTS = "import collections, contextlib, functools, heapq, os, threading, types, daskmr\n"


def program(source):
    names = {"__name__": "__main__"}
    exec(IMPORTS + textwrap.dedent(source), names)
    job = Job().map(names["mapper"])
    return job.reduce(names["reducer"]) if "reducer" in names else job


@pytest.mark.parametrize("name", STATEFUL)
def test_state_gives_the_answer_of_one_process(name, capsys):
    result = program(STATEFUL[name]).run(RECORDS, partitions=2, **POOL)
    assert list(result) == list(program(STATEFUL[name]).run(RECORDS, workers=1))
    assert capsys.readouterr().err.count("running in one process") == 1


@pytest.mark.parametrize("name", STATEFUL)
def test_state_is_refused_by_a_cluster(name, cluster):
    with pytest.raises(ClusterError, match="changes"):
        program(STATEFUL[name]).run(RECORDS, partitions=2, client=cluster)


@pytest.mark.parametrize("name", HARMLESS)
def test_caches_and_collectors_keep_every_core(name, workers, capsys):
    result = program(HARMLESS[name]).run(RECORDS, partitions=4, **workers)
    assert list(result) == list(program(HARMLESS[name]).run(RECORDS, workers=1))
    assert is_parallel(result) and "one process" not in capsys.readouterr().err
    assert result.figures.stages[0].total("records_in") == len(RECORDS)


@pytest.mark.parametrize(("end", "partitions"), [(15, 4), (20, 2)])
def test_a_slow_model_that_only_some_records_need_keeps_every_core(end, partitions):
    source = HARMLESS["a model that only some records need"].replace("k < 20", f"k < {end}")
    slow = source.replace("model = {", "threading.Event().wait(0.06); model = {")
    assert is_parallel(program(slow).run(RECORDS, partitions=partitions, **POOL))


def test_tasks_of_one_record_are_compared_with_each_other():
    result = program(STATEFUL["the first record"].replace(">= 40", "")).run([5, 6], **POOL)
    assert list(result) == [(0, 0), (1, 1)]


def test_a_rare_repeat_in_another_task_shows_that_a_dict_is_no_memo():
    first = {}
    job = Job().map(lambda index, name: [(index, first.setdefault(name, index))])
    assert list(job.run([*range(399), 150], partitions=2, **POOL))[-1] == (399, 150)


@pytest.mark.parametrize("bucket", ["lambda key: memo.setdefault(key, [])", "functools.cache(new)"])
def test_a_change_to_a_value_that_was_cached_late_is_seen(bucket):
    job = program(f"""
        memo, new = {{}}, lambda key: []
        bucket = {bucket}
        def mapper(k, v):
            held = bucket(v)
            if v == 160: bucket(150).append(0)
            yield k, len(held)""")
    assert list(job.run([*range(200)] * 2, partitions=2, **POOL))[350] == (350, 1)


def test_naming_a_member_of_mock_is_not_taken_for_a_patch():
    from unittest import mock

    assert is_parallel(Job().map(lambda k, v: [(k, mock.call is None)]).run([1, 2], **POOL))


def test_reading_a_pandas_table_or_a_cached_property_is_no_change(capsys):
    import pandas

    class Rates:
        @functools.cached_property
        def factor(self):
            return 2

    rates, prices = Rates(), pandas.Series([5, 6], pandas.date_range("2020", periods=2))
    groups = pandas.DataFrame({"kind": ["a", "a", "b"]}).groupby("kind")
    task = MapReduceTask(verbose=False, **POOL)
    task.map(lambda key, day: [(prices[day] * rates.factor, len(groups.get_group("a")))])
    assert task(["2020-01-01", "2020-01-02"]) == [(10, 2), (12, 2)]
    assert capsys.readouterr().err == ""


@pytest.fixture
def module(tmp_path, monkeypatch):
    """Import a module of the user's that holds a lock, and so travels by name."""

    def make(source):
        (tmp_path / "by_name.py").write_text(
            "import threading\nlock = threading.Lock()\n" + textwrap.dedent(source)
        )
        monkeypatch.syspath_prepend(tmp_path)
        return importlib.import_module("by_name")

    yield make
    del sys.modules["by_name"]


@pytest.mark.parametrize(
    ("state", "change"),
    [
        ("threading.local()", "vars(state).setdefault(v, len(vars(state)))"),
        ("(n for n in range(10**9))", "next(state)"),
        ("hashlib.sha256()", "state.update(b'.') or state.hexdigest()"),
        ("queue.SimpleQueue()", "state.put(v) or state.qsize()"),
        ("contextvars.ContextVar('n')", "state.set(state.get(0) + 1) and state.get()"),
    ],
)
def test_state_that_cannot_be_pickled_is_watched(module, state, change):
    source = f"import contextvars, hashlib, queue\nstate = {state}\n"
    made = module(source + f"def mapper(k, v): yield k, {change}")
    assert len({value for _, value in Job().map(made.mapper).run(range(20), **POOL)}) == 20


def test_an_object_that_does_not_unpickle_is_named(capsys):
    import jinja2

    template = jinja2.Template("<{{ n }}>")
    task = MapReduceTask(verbose=False, **POOL)
    task.map(lambda key, n: [(key, template.render(n=n))])
    assert task([1, 2]) == [(0, "<1>"), (1, "<2>")]
    assert "cannot be unpickled (Template" in capsys.readouterr().err
    with pytest.raises(JobError, match=r"cannot be unpickled \(Template"):
        task.to_job().run([1, 2], **POOL)


def test_a_slow_model_in_a_global_is_not_loaded_for_each_task(tmp_path):
    model, loads = None, tmp_path / "loads"

    def mapper(key, value):
        nonlocal model
        if model is None:
            with open(loads, "a") as file:
                file.write(".")
            threading.Event().wait(0.15)
            model = {"weight": 2}
        yield key, model["weight"]

    assert len(Job().map(mapper).run(range(160), partitions=16, **POOL)) == 160
    # Each worker loads it once more, to see that it is the same whichever record asks for it.
    assert len(loads.read_text()) <= 4


@pytest.mark.parametrize(
    "source",
    [
        STATEFUL["a table that one task fills and the other reads"],
        STATEFUL["a total that the reducer reads under another name"].replace(
            ", alias=rows): yield k, len(alias)", "): yield k, len(rows)"
        ),
    ],
    ids=["another task", "a later stage"],
)
def test_a_lazy_bag_refuses_additions_that_may_be_read_elsewhere(source):
    with pytest.raises(daskmr.DaskmrError, match=r"mapper\(\) changes"):
        program(source).to_bag(RECORDS, partitions=2).compute(scheduler="sync")


def test_the_tasks_of_a_lazy_bag_compare_their_caches(cluster):
    first = {}
    job = Job().map(lambda index, name: [(index, first.setdefault(name, index))])
    for each, scheduler in (job, "sync"), (job.fold(agg.max), cluster):
        with pytest.raises(daskmr.DaskmrError, match="changes 'first'"):
            each.to_bag([*range(399), 150], partitions=2).compute(scheduler=scheduler)


@pytest.mark.parametrize("name", ["a memo", "a model that is loaded on first use", "collectors"])
def test_a_lazy_bag_allows_caches_and_collectors(name):
    pairs = program(HARMLESS[name]).to_bag(RECORDS, partitions=2).compute(scheduler="sync")
    assert pairs == list(program(HARMLESS[name]).run(RECORDS, workers=1))


def test_a_native_job_collects_into_its_own_copy():
    rows = []
    result = Job().map(lambda key, value: rows.append(value)).run(RECORDS, **POOL)
    assert rows == [] and is_parallel(result)


def test_a_failure_beside_a_memo_is_reported_as_it_is(workers):
    memo = {}
    job = Job().map(lambda key, value: [(key, memo.setdefault(value, value) / (key - 50))])
    with pytest.raises(JobError, match="record 50: ZeroDivisionError"):
        job.run(RECORDS, partitions=4, **workers)


def test_a_lazily_loaded_model_keeps_every_core_in_every_kind_of_step(tmp_path):
    model, loads = None, tmp_path / "loads"

    def weight():
        nonlocal model
        if model is None:
            with open(loads, "a") as file:
                file.write(".")
            model = {"weight": 2}
        return model["weight"]

    class Scoring(MRJob):
        def mapper(self, _, line):
            yield line, weight()

        def reducer(self, line, weights):
            yield line, sum(weights)

    pairs, result = run_mr(Scoring, WORDS, "--num-cores=2", "--partitions=16")
    assert dict(pairs) == {word: 2 * n for word, n in Counter(WORDS).items()}
    assert is_parallel(result)
    for job in (
        Job().map_partitions(lambda pairs: [(key, weight()) for key, _ in pairs]),
        Job().map_batches(lambda frame: (frame.index, weight())),
    ):
        result = job.run(RECORDS, **POOL)
        assert list(result) == [(n, 2) for n in range(60)] and is_parallel(result)
    assert model is None


def test_a_cached_model_is_loaded_once_for_each_worker_and_run(workers, tmp_path, monkeypatch):
    (tmp_path / "cached_models.py").write_text(
        "import functools, os\n"
        "@functools.cache\n"
        "def model(log):\n"
        "    with open(log, 'a') as file: file.write(f'{os.getpid()}\\n')\n"
        "    return 2\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    models = importlib.import_module("cached_models")
    for run in range(3):
        log = str(tmp_path / f"loads-{run}")
        job = Job().map(lambda key, value, log=log: [(key, models.model(log))])
        job = job.reduce(lambda key, values, log=log: [(key, values[0] * models.model(log))])
        assert {value for _, value in job.run(range(64), partitions=6, **workers)} == {4}
        with open(log) as file:
            assert max(Counter(file).values()) == 1
    del sys.modules["cached_models"]


def test_a_module_that_is_imported_late_is_watched(tmp_path, monkeypatch):
    (tmp_path / "late_state.py").write_text("seen = []\n")
    monkeypatch.syspath_prepend(tmp_path)

    def late(key, value):
        import late_state

        late_state.seen.append(value)
        yield key, len(late_state.seen)

    assert list(Job().map(late).run(range(20), **POOL)) == [(n, n + 1) for n in range(20)]
    del sys.modules["late_state"]


@pytest.mark.parametrize("kind", ["a folder without __init__.py", "made by the program"])
def test_a_module_without_a_file_is_watched(kind, project):
    if kind == "made by the program":
        top = ModuleType("made")
        top.deep = ModuleType("made.deep")
        top.deep.state = ModuleType("made.deep.state")
        top.deep.state.seen = []
    else:
        project(ownspace_dot_deep_dot_state="seen = []")
        top = __import__("ownspace.deep.state")

    def count(key, value):
        top.deep.state.seen.append(value)
        yield key, len(top.deep.state.seen)

    assert list(Job().map(count).run(range(20), **POOL)) == [(n, n + 1) for n in range(20)]


def test_threads_of_one_worker_have_their_own_classes():
    class Squares:
        memo = {}  # noqa: RUF012

        def __call__(self, key, value):
            threading.Event().wait(0.001)
            yield key, self.memo.setdefault(value, value * value)

    with loopback_cluster(workers=1, nthreads=3) as client:
        result = Job().map(Squares()).run(RECORDS, client=client, partitions=6)
    assert [square for _, square in result] == [n * n for n in RECORDS]


def generators():
    import numpy

    yield random.Random().random
    yield numpy.random.default_rng().random
    yield numpy.random.RandomState(1).rand
    yield random.SystemRandom().random
    yield random.random
    yield numpy.random.random


def test_each_task_has_its_own_random_stream(workers):
    for draw in generators():
        job = Job().map(lambda key, value, draw=draw: [(draw(), 1)])
        job = job.reduce(lambda key, ones, draw=draw: [(key, 1), (draw(), 1)])
        first, second = (job.run(range(500), partitions=2, **workers) for _ in range(2))
        assert len({*first, *second}) == 2000 and is_parallel(first)


def test_a_seed_gives_one_answer(workers):
    generator = random.Random()
    task = MapReduceTask(verbose=False, partitions=4, **workers)
    task.map(lambda key, value: [(random.random(), generator.random())])
    answers = []
    for seed in 7, 7, 8:
        random.seed(seed)
        generator.seed(seed)
        answers.append(task(range(20)))
    assert answers[0] == answers[1] != answers[2]


def test_dask_does_not_draw_from_a_tasks_stream(cluster):
    def is_undisturbed(key, value):
        from dask.sizeof import sizeof

        before = random.getstate()
        sizeof(list(range(1000)))  # Dask measures a random sample of a long list.
        yield key, random.getstate() == before

    assert list(Job().map(is_undisturbed).run([0], client=cluster)) == [(0, True)]


def test_a_job_that_draws_nothing_leaves_the_scripts_stream_alone():
    random.seed(7)
    Job().map(lambda key, value: [(key, value)]).run(range(4), **POOL)
    assert random.random() == random.Random(7).random()


def test_a_seeded_script_gives_one_answer_from_run_to_run():
    script = (
        "import random, daskmr; random.seed(7)\n"
        "job = daskmr.Job().map(lambda key, value: [(key, random.random())])\n"
        "print(list(job.run(range(4), workers=2)))"
    )
    first, second = (subprocess.check_output([sys.executable, "-c", script]) for _ in range(2))
    assert first == second


class Missing:
    def __init__(self, name):
        self.name = name


@pytest.mark.parametrize("marker", [object(), Missing("missing")], ids=["object", "named"])
def test_a_marker_stays_itself(marker, where):
    job = Job().map(lambda key, value: [("gaps", marker)]).sort()
    counting = job.reduce(lambda key, values: [(key, sum(value is marker for value in values))])
    assert list(counting.run([1, 2], **where)) == [("gaps", 2)]
    assert [value is marker for _, value in job.run([1, 2], **where)] == [True, True]


def test_a_marker_in_a_table_or_in_a_module_that_travels_by_name_stays_itself(module, where):
    made = module("""
        MISSING = object()
        def mapper(k, v):
            with lock: yield "gaps", MISSING
        def reducer(k, vs):
            with lock: yield k, sum(v is MISSING for v in vs)""")
    assert list(Job().map(made.mapper).reduce(made.reducer).run([1, 2], **where)) == [("gaps", 2)]
    table = {"gap": object()}
    job = Job().map(lambda key, value: [("gaps", table["gap"])])
    job = job.reduce(lambda key, values: [(key, sum(value is table["gap"] for value in values))])
    assert list(job.run([1, 2], **where)) == [("gaps", 2)]


@pytest.mark.parametrize("flag", ["--num-cores=2", "--runner=inline"])
def test_a_reducer_that_keeps_state_on_self_gets_all_keys_in_order(flag, capsys):
    class Ranking(MRJob):
        def mapper(self, _, word):
            yield word, 1

        def reducer_init(self):
            self.words = []

        def reducer(self, word, ones):
            self.words.append(word)
            yield word, len(self.words)

    pairs, result = run_mr(Ranking, WORDS, flag, "--partitions=4")
    assert pairs == list(zip(sorted(set(WORDS)), itertools.count(1)))
    assert is_parallel(result) == (flag == "--num-cores=2") and capsys.readouterr().err == ""


def test_a_reducer_with_a_generator_expression_over_its_total():
    class Shares(MRJob):
        def mapper(self, _, line):
            yield "all", int(line)

        def reducer(self, key, values):
            values = list(values)
            total = sum(values)
            yield key, max(value / total for value in values)

    assert run_mr(Shares, ["1", "3"])[0] == [("all", 0.75)]


@pytest.mark.parametrize("lines", [3, 150_000])
def test_a_combiner_sees_the_name_of_its_own_file(tmp_path, lines):
    from daskmr.mrjob.compat import jobconf_from_env

    class ByFile(MRJob):
        def mapper(self, _, line):
            yield "lines", 1

        def combiner(self, key, ones):
            yield os.path.basename(jobconf_from_env("mapreduce.map.input.file")), sum(ones)

        def reducer(self, name, counts):
            yield name, sum(counts)

    for name in "ab":
        (tmp_path / name).write_text(f"{1:029}\n" * lines)
    flags = ["--num-cores=2", *["--partitions=1"] * (lines == 3), str(tmp_path)]
    assert run_mr(ByFile, [], *flags)[0] == [("a", lines), ("b", lines)]


def test_a_seed_and_a_mapper_that_share_a_queue_take_turns(capsys):
    queue = [1]

    def visit(number):
        emit(number, 1)
        if number < 4:
            queue.append(number + 1)

    with process(**POOL) as p:
        p.seed(lambda: queue.pop() if queue else None)
        p.map(visit)
    assert [number for number, _ in p.result] == [1, 2, 3, 4]
    assert "share 'queue'" in capsys.readouterr().err


def test_a_generator_object_as_seed_takes_turns_too():
    shelf = None

    def books():
        nonlocal shelf
        for shelf in "xy":  # noqa: B007
            yield 1

    with process(**POOL) as p:
        p.seed(books())
        p.map(lambda pages: emit(shelf, pages))
    assert list(p.result) == [("x", 1), ("y", 1)]


def test_a_seed_and_a_mapper_may_read_one_table():
    table = ["a", "b"]

    def indexes():
        yield from range(len(table))

    with process(**POOL) as p:
        p.seed(indexes)
        p.map(lambda index: emit(index, table[index]))
    assert list(p.result) == [(0, "a"), (1, "b")] and is_parallel(p.result)


def test_skipping_every_record_is_a_failure_and_skipping_some_is_told(where, tmp_path, capsys):
    job = Job().map(lambda key, value: [(key, undefined)]).fold(agg.sum)  # noqa: F821
    with pytest.raises(JobError, match=r"record 0: NameError.*no record is good"):
        job.run(range(10), skip_errors=10**9, output=tmp_path / "out/", **where)
    assert not (tmp_path / "out/_SUCCESS").exists()
    Job().map(lambda key, value: [(key, 1 / value)]).run([0, 1, 0], skip_errors=10**9, **where)
    assert capsys.readouterr().err == (
        "daskmr: skipped record 0: ZeroDivisionError: division by zero\n"
        "daskmr: skipped record 2: ZeroDivisionError: division by zero\n"
    )
