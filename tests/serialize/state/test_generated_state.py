"""Generated callbacks, some of which change captured state, against a plain one-process run."""

import textwrap
from collections import defaultdict
from contextlib import redirect_stderr
from io import StringIO

from hypothesis import given, settings
from hypothesis import strategies as st

from daskmr import Job, MapReduceTask, emit, process
from daskmr.mrjob.job import MRJob

# A first value, the ways to change it, and the ways to read it. `X` stands for the variable.
KINDS = [
    ("0", ["X += v", "X = v", "X = max(X, v)"], ["X", "X > 20"]),
    ("None", ["X = v", "X = X or [v]"], ["X is None", "repr(X)"]),
    (
        "[3]",
        ["X.append(v)", "X += [v]", "heapq.heappush(X, v)", "bisect.insort(X, v)", "X[0] = v"],
        ["len(X)", "X[0]", "sum(X)", "v in X"],
    ),
    ("{3}", ["X.add(v)", "X |= {v}", "X.discard(v)"], ["len(X)", "v in X"]),
    (
        "{3: 1}",
        ["X[v] = k", "X.setdefault(v, k)", "X[v] = X.get(v, 0) + 1", "X.pop(v, 0)"],
        ["len(X)", "X.get(v, -1)", "v in X", "X.get(v - 1, -1)"],
    ),
    ("collections.defaultdict(list)", ["X[v]", "X[v].append(k)"], ["len(X)", "len(X.get(v, ()))"]),
    ("collections.Counter()", ["X[v] += 1", "X.update([v])"], ["X[v]", "X.total()"]),
    ("collections.deque(maxlen=3)", ["X.append(v)"], ["sum(X)"]),
    ("io.StringIO()", ["print(v, file=X)", "json.dump(v, X)"], ["X.tell()"]),
    ("bytearray(1)", ["X[0] ^= v"], ["X[0]"]),
]

# Where the variable lives: its spelling, what comes before the functions, and their first line.
HOMES = [
    ("x", "x = {}", "global x"),
    ("x", "x = {}", "nonlocal x"),
    ("Holder.x", "class Holder: x = {}", "pass"),
    ("box.x", "class Box: pass\nbox = Box(); box.x = {}", "pass"),
    ("box.x", "class Box: __slots__ = ['x']\nbox = Box(); box.x = {}", "pass"),
    ("table['x']", "table = dict(x={})", "pass"),
    ("change.x", "first = {}", "pass"),
]

FORMS = [
    "{}",
    "with contextlib.nullcontext():\n    {}",
    "if v % 3 == 0:\n    {}",
    "if k == 11:\n    {}",
    "try:\n    1 / (v % 2)\nexcept ZeroDivisionError:\n    {}",
]

TEMPLATE = """
import bisect, collections, contextlib, heapq, io, json
{outside}
def make():
{inside}
    def change(k, v):
        {declaration}
{change}
    def read(k, v):
        {declaration}
        return {read}
    {last}
    def map_one(k, v):
        {before}
        seen = {map_reads}
        {after}
        return v % 4, f"{{v}}:{{seen}}"
    def reduce_one(key, values):
        {in_reducer}
        return " ".join([*values, str({reduce_reads})])
    return map_one, reduce_one, lambda: repr(read(0, 3))
"""


@st.composite
def programs(draw):
    """Return a program's source, and whether its callbacks change anything."""
    first, changes, reads = draw(st.sampled_from(KINDS))
    spelling, definition, declaration = draw(st.sampled_from(HOMES))
    change = draw(st.sampled_from(FORMS)).format(draw(st.sampled_from(changes)))
    place = draw(st.sampled_from(["before", "after", "in_reducer", "before", None, None]))
    calls = dict.fromkeys(["before", "after", "in_reducer"], "pass")
    if place:
        calls[place] = "change(key, len(values))" if place == "in_reducer" else "change(k, v)"
    is_local, definition = declaration.startswith("nonlocal"), definition.format(first)
    source = TEMPLATE.format(
        outside="" if is_local else definition,
        inside=textwrap.indent(definition * is_local, " " * 4),
        declaration=declaration,
        change=textwrap.indent(change.replace("X", spelling), " " * 8),
        read=draw(st.sampled_from(reads)).replace("X", spelling),
        last="change.x = first" if spelling == "change.x" else "pass",
        # The order of a reducer's calls differs by interface, so no answer here depends on it.
        map_reads=draw(st.sampled_from(["read(k, v)", "None"])),
        reduce_reads="None"
        if place == "in_reducer"
        else draw(st.sampled_from(["read(0, 3)", "0"])),
        **calls,
    )
    return source, place


def load(source):
    names = {"__name__": "__main__"}
    exec(source, names)
    return names["make"]()


def by_loop(map_one, reduce_one, numbers):
    groups = defaultdict(list)
    for key, value in [map_one(*record) for record in enumerate(numbers)]:
        groups[key].append(value)
    return {key: reduce_one(key, values) for key, values in groups.items()}, None


def by_job(map_one, reduce_one, numbers):
    job = Job().map(lambda k, v: [map_one(k, v)]).reduce(lambda k, vs: [(k, reduce_one(k, vs))])
    result = job.run(numbers, workers=2, partitions=3)
    return result.to_dict(), result


def by_task(map_one, reduce_one, numbers):
    task = MapReduceTask(verbose=False, workers=2, partitions=3)
    task.map(lambda k, v: [map_one(k, v)])
    task.reduce(lambda k, vs: [(k, reduce_one(k, vs))])
    result = task.run(numbers)
    return result.to_dict(), result


def by_pipeline(map_one, reduce_one, numbers):
    with process(workers=2, partitions=3) as p:
        p.seed(numbers)
        p.map(lambda k, v: emit(*map_one(k, v)))
        p.reduce(reduce_one)
    return p.result.to_dict(), p.result


def by_mrjob(map_one, reduce_one, numbers):
    class Generated(MRJob):
        def mapper(self, _, line):
            yield map_one(*map(int, line.split()))

        def reducer(self, key, values):
            yield key, reduce_one(key, list(values))

    lines = [b"%d %d" % record for record in enumerate(numbers)]
    job = Generated(["--num-cores=2", "--partitions=3"]).sandbox(stdin=lines)
    with job.make_runner() as runner:
        runner.run()
        return dict(job.parse_output(runner.cat_output())), runner.result


@settings(max_examples=50)
@given(
    programs(),
    st.lists(st.integers(0, 9), min_size=12, max_size=30),
    st.sampled_from([by_job, by_job, by_task, by_pipeline, by_mrjob]),
)
def test_every_interface_gives_the_answer_of_one_process(program, numbers, run):
    source, place = program
    *callbacks, expected_state = load(source)
    expected, _ = by_loop(*callbacks, numbers)
    *callbacks, state = load(source)
    with redirect_stderr(StringIO()) as stderr:
        answer, result = run(*callbacks, numbers)
    assert answer == expected
    is_parallel = result.figures.runner != "this process"
    assert is_parallel == ("running in one process" not in stderr.getvalue())
    if place is None:
        assert is_parallel
    elif run is not by_job and place != "in_reducer":
        assert state() == expected_state()
