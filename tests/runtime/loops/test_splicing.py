"""A callback that is spliced into a loop does all that its calls would do."""

import gc
import os
import random
import sys
import textwrap
import traceback
import tracemalloc
from functools import partial

import pytest

from daskmr import Job, JobError, agg
from tests.columnar.both_paths import outcome, same

SPLICED = "callbacks spliced into a loop"
TESTS = ["n % 2", "n % 7 == 0", "n > 150", "n == 170", "x", "len(str(n)) == 2"]
GIVEN = [
    "n, x",
    "str(n), (x, n / 2)",
    "(n % 5, 'k'), {'x': x, 'all': row}",
    "n, row",
    "n, [x, 1]",
    "x, 1",
    "(x := x + 1), x",
    "[n, x]",
    "tuple([n, min(n, x)])",
]
SIMPLE = [
    "x += 1",
    "y = n",
    "x = n % 3",
    "row.append(n)",
    "count('seen', x)",
    "n += 1",
    "x = sum(i + x for i in range(2))",
    "x = max(x - 1, any(i > x for i in row) + 0)",
    "x = min(x + 1, n)",
    "x = len([i for i in row if i != x])",
    "return",
    "yield from [(n, 1), [n, 2]]",
]
FAILING = [
    "x = y",
    "x = 1 // (n - 180)",
    "x = n if n != 160 else next(iter(()))",
    "yield n > 190 or (n, n)",
]


def block(r, depth, in_loop):
    def inner(is_loop=in_loop):
        return textwrap.indent(block(r, depth + 1, is_loop), "    ")

    lines = []
    for _ in range(r.randint(1, 3)):
        forms = [
            lambda: f"yield {r.choice(GIVEN)}",
            lambda: r.choice(SIMPLE + ["break", "continue"] * in_loop),
            lambda: r.choice(FAILING if r.random() < 0.3 else SIMPLE),
            lambda: f"if {r.choice(TESTS)}:\n{inner()}\nelse:\n{inner()}",
            lambda: f"if {r.choice(TESTS)}:\n{inner()}",
            lambda: f"for i in range(n % 3):\n{inner(True)}\nelse:\n{inner()}",
            lambda: f"try:\n{inner()}\nexcept Exception:\n{inner()}",
            lambda: f"try:\n{inner()}\nfinally:\n    count('left')",
        ]
        lines.append(r.choice(forms if depth < 2 else forms[:3])())
    return "\n".join(lines)


def test_random_callbacks_do_what_their_calls_do(load):
    spliced, examples = 0, int(os.environ.get("EXAMPLES", 20))
    for seed in range(examples):
        r = random.Random(seed)
        body = f"x, row = 0, []\nyield {r.choice(GIVEN)}\n{block(r, 0, False)}\nif n < 0: y = 0"
        source = f"from daskmr import count\ndef f(n, _):\n{textwrap.indent(body, '    ')}"
        f, job = load(source).f, Job()
        job = r.choice([job.map(f), job.reduce(f), job.map(f).fold(agg.count)])
        spliced += same(job, range(200), skip_errors=300 * (seed % 8 == 7))[SPLICED]
    assert spliced > examples / 4


CALLBACKS = """
    import functools

    i = "global"

    def returns_a_list(n, _):
        if n % 3:
            return [(n, 1), [n, 2]]
        return None if n % 2 else [(n, {"a": n})]

    def returns_a_generator(n, _):
        return ((n, i) for i in range(n % 3))

    def returns_a_pair(n, _):
        return (n, n) if n == 150 else []

    a_lambda = lambda n, _: [(n, str(n))] if n % 2 else []

    def with_defaults(n, _, step=2, *, name="x"):
        step += 1
        yield name, n * step

    def after_others(first, n, _, last):
        yield n, (first, last)

    a_partial = functools.partial(after_others, "first", last=3)

    class Scaler:
        factor = 3

        def scale(self, n, _):
            yield n, n * self.factor

        __call__ = scale

    a_method, an_object = Scaler().scale, Scaler()

    def outer(offset):
        def a_closure(n, _):
            yield n, sorted(range(3), key=lambda m: (m + n + offset) % 3)
        return a_closure

    a_closure = outer(1)

    def reads_a_global_beside_a_comprehension(n, _):
        yield n, ([i for i in range(2)], i)

    def calls_itself(n, _):
        yield n, 0
        if n % 4:
            yield from calls_itself(n - 1, None)

    def leaves_a_variable_unbound(n, _):
        if n != 150:
            seen = n
        yield n, seen

    def keeps_a_closure(n, _):
        yield n, lambda: n

    def reads_its_frame(n, _):
        yield n, sorted(locals())

    def uses_what_is_sent(n, _):
        sent = yield n, 1
        yield n, sent

    def catches_type_errors(n, _):
        try:
            yield (n, n) if n != 150 else 5
        except TypeError:
            yield n, "caught"

    def catches_everything(n, _):
        try:
            yield (n, n) if n != 150 else 5
        except BaseException:
            return
"""


@pytest.mark.parametrize(
    "name",
    [
        *("returns_a_list", "returns_a_generator", "a_lambda", "with_defaults", "a_partial"),
        *("a_method", "a_closure", "reads_a_global_beside_a_comprehension", "calls_itself"),
        "an_object",
    ],
)
def test_any_kind_of_callback_is_spliced(name, load):
    assert same(Job().map(getattr(load(CALLBACKS), name)), range(200))[SPLICED]


@pytest.mark.parametrize(
    "name",
    ["returns_a_pair", "leaves_a_variable_unbound", "catches_type_errors", "catches_everything"],
)
def test_a_mistake_is_still_an_error(name, load):
    assert same(Job().map(getattr(load(CALLBACKS), name)), range(200))["errors"]


@pytest.mark.parametrize("name", ["reads_its_frame", "uses_what_is_sent"])
def test_a_callback_that_could_tell_is_called(name, load):
    assert not same(Job().map(getattr(load(CALLBACKS), name)), range(200))[SPLICED]


def test_a_skipped_record_leaves_no_pair_and_no_count(load):
    module = load("""
        from daskmr import count

        def ends_with_its_pair(n, _):
            count("seen")
            if n % 2:
                count(n % 3)
                yield n, 1 // (n % 5)
                return
            try:
                yield n, 1 // (n % 7)
            except KeyError:
                pass

        def goes_on(n, _):
            yield n, 1
            yield n, 1 // (n % 7)
    """)
    assert same(Job().map(module.ends_with_its_pair), range(200), skip_errors=99)[SPLICED]
    assert same(Job().map(module.ends_with_its_pair), range(200), skip_errors=9)["errors"]
    assert not same(Job().map(module.goes_on), range(200), skip_errors=99)[SPLICED]


def test_state_is_changed_once_for_each_record_in_order(load):
    module = load("""
        from daskmr import MapReduceTask

        seen = []
        task = MapReduceTask(verbose=False, workers=1)

        @task.map
        def mapper(n, _):
            seen.append(n)
            yield n, len(seen)

        @task.reduce
        def reducer(n, lengths):
            yield n, seen[lengths[0] - 1]
    """)
    assert list(module.task(range(200))) == [(n, n) for n in range(200)]
    assert module.seen == list(range(200))


def test_a_record_with_endless_pairs_stays_within_the_budget(load):
    module = load("""
        def mapper(n, _):
            for size in [10] * 60 if n < 99 else [100_000] * 300:
                yield size, str(n).ljust(size)

        def reducer(size, texts):
            yield size, len(texts)
    """)
    job = Job().map(module.mapper).reduce(module.reducer)
    same(job, range(99))
    tracemalloc.start()
    try:
        pairs, tallies = outcome(job, range(100), memory="16MB")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert sorted(pairs[4:]) == ["(10, 5940)", "(100000, 300)"]
    assert tallies[SPLICED] == 2
    assert peak < 16_000_000


def test_a_closure_keeps_its_own_record(load):
    result = Job().map(load(CALLBACKS).keeps_a_closure).run(range(200), workers=1, progress=False)
    assert [read() for _, read in result] == list(range(200))


@pytest.mark.parametrize(
    ("call", "is_spliced"),
    [
        ("kept.join(str(n) for _ in 'a')", False),
        ("kept.sort(key=lambda: n)", False),
        ("sum(str(n) for _ in 'a')", False),
        ("kept.sort(**dict(key=lambda: n))", False),
        ("kept.join(next(iter(()), (str(n) for _ in 'a')))", False),
        ("COMMA.join(str(n) for _ in 'a')", True),
        ("next((m + n for m in range(9) if m > n % 12), None)", True),
        ("heapq.nlargest(1, (n for _ in 'a'), key=lambda m: m + n)", True),
    ],
)
def test_a_function_is_known_by_what_it_is_and_not_by_its_name(call, is_spliced, load):
    module = load(f"""
        import heapq

        class Late:
            def join(self, items):
                before, self.items = getattr(self, "items", ()), items
                return list(before)

            def sort(self, key):
                before, self.key = getattr(self, "key", int), key
                return before()

        COMMA, kept = ",", Late()
        sum = kept.join

        def mapper(n, _):
            yield n, {call}
    """)
    assert bool(outcome(Job().map(module.mapper), range(9))[1][SPLICED]) == is_spliced


def test_a_loop_that_is_closed_does_no_more_records(load):
    module = load("""
        seen = []

        def mapper(n, _):
            try:
                seen.append(n)
                yield n, 1
            except:
                pass

        def head(pairs):
            yield next(pairs)
    """)
    assert outcome(Job().map(module.mapper).map_partitions(module.head), range(9))[1][SPLICED]
    gc.collect()
    assert module.seen == [0]


def test_a_chain_of_mappers_is_two_loops(load):
    module = load(CALLBACKS)
    assert same(Job().map(module.a_method).map(module.a_lambda), range(200))[SPLICED] == 2


def test_the_traceback_is_that_of_the_call(load, text):
    module = load("""
        import json

        def parse(line):
            return json.loads(line)

        def mapper(path, line):
            yield (
                line,
                parse(line),
            )
    """)
    run = partial(Job().map(module.mapper).run, text([*range(150), "{"]), workers=1, progress=False)
    seen = []
    for may_compile in True, False:
        with pytest.raises(JobError, match=r"txt:151") as caught:
            run(compile=may_compile)
        seen.append(traceback.format_exception(caught.value.__cause__))
    assert seen[0] == seen[1]


def test_a_tracer_sees_each_call(load, monkeypatch):
    monkeypatch.setattr(sys, "gettrace", lambda: print)
    assert not outcome(Job().map(load(CALLBACKS).a_method), range(200))[1][SPLICED]
