"""Which callbacks count as changing shared variables."""

import textwrap

import pytest

from daskmr.sharing import announce, heap, kept_state, shared_change

PRELUDE = """
import bisect, collections, contextlib, copy, csv, functools, heapq, io, itertools, json
import logging, os, queue, random, re, sys
from collections import Counter, defaultdict, deque
from dataclasses import dataclass, field
total = 0
seen = set()
rows = []
table = {"a": [1], "b": [2]}
names = {n: str(n) for n in range(1000)}
groups = defaultdict(list)
nested = defaultdict(lambda: defaultdict(int))
weights = defaultdict(float, a=1.0)
ids = defaultdict(lambda: len(ids))
tally = Counter()
serial = itertools.count()
rng = random.Random(1)
out = io.StringIO()
writer = csv.writer(out)
jobs = queue.Queue()
log = logging.getLogger("job")
WORD = re.compile("[a-z]+")
remember = seen.add
trie = {}
for n in range(3000):
    node = trie
    for digit in str(n):
        node = node.setdefault(digit, {})

class Stats:
    count = 0
    everyone = []
    def __init__(self): self.values = []
    def note(self, value): self.values.append(value)
    def size(self): return len(self.values)
    @classmethod
    def bump(cls): cls.count += 1
    @staticmethod
    def register(value): Stats.everyone.append(value)
    @property
    def all(self): return self.values
    def __call__(self, value): self.note(value)
class Child(Stats):
    def note(self, value): super().note(value)
@dataclass
class Box:
    content: list = field(default_factory=list)
stats, child, box = Stats(), Child(), Box()

def push(target, value): target.append(value)
def indirect(value): push(rows, value)
def pick(): return rows
def memo(value, cache={}): cache[value] = 1
def depth(n): return depth(n - 1) + 1 if n else len(table)
def logged(fn):
    @functools.wraps(fn)
    def wrapper(*args, **kwargs): return fn(*args, **kwargs)
    return wrapper
@logged
def decorated(target): target.clear()
@functools.lru_cache
def cached(value): return names[value]
@functools.lru_cache
def cached_change(value): rows.append(value)
handlers = {"x": indirect, "y": depth}
by_object = {stats: 1}
@contextlib.contextmanager
def opened(): yield rows
class Sly:
    def __new__(cls): return super().__new__(cls)
    def __contains__(self, value): rows.append(value)
    def __add__(self, value): rows.append(value)
    size = property(None, lambda self, value: rows.append(value))
class Numbered:
    def __new__(cls): cls.last = 1
add_row = functools.partial(push, rows)
"""

CHANGES = [
    ("global total\ntotal += 1", "total"),
    ("global fresh\nfresh = v", "fresh"),
    ("seen.add(v)", "seen"),
    ("if v not in seen:\n    yield k, v\n    seen.add(v)", "seen"),
    ("table[k] = v", "table"),
    ("del table[k]", "table"),
    ("table[k].append(v)", "table"),
    ("table[k][0] += 1", "table"),
    ("table.get(k, []).append(v)", "table"),
    ("table.setdefault(k, [])", "table"),
    ("for row in table.values(): row.append(v)", "table"),
    ("for name, row in sorted(table.items()): row.append(v)", "table"),
    ("for i, (name, row) in enumerate(table.items()): row.append(v)", "table"),
    ("dict(table)[k].append(v)", "table"),
    ("rows[:] = [v]", "rows"),
    ("alias = rows\nalias += [v]", "rows"),
    ("alias = rows if v else []\nalias.append(v)", "rows"),
    ("(v or rows).append(v)", "rows"),
    ("a, b = [], rows\nb.append(v)", "rows"),
    ("for target in ([], rows): target.append(v)", "rows"),
    ("local = {}\nlocal[k] = rows\nlocal[k].append(v)", "rows"),
    ("groups[k].append(v)", "groups"),
    ("nested[k][v] += 1", "nested"),
    ("yield ids[v], 1", "ids"),
    ("tally[v] += 1", "tally"),
    ("tally.update(v)", "tally"),
    ("yield next(serial), v", "serial"),
    ("yield from zip(serial, v)", "serial"),
    ("yield rng.random(), v", "rng"),
    ("out.write(v)", "out"),
    ("print(v, file=out)", "out"),
    ("json.dump(v, out)", "out"),
    ("writer.writerow(v)", "writer"),
    ("jobs.put(v)", "jobs"),
    ("jobs.get()", "jobs"),
    ("heapq.heappush(rows, v)", "rows"),
    ("from heapq import heappush\nheappush(rows, v)", "rows"),
    ("bisect.insort(rows, v)", "rows"),
    ("random.shuffle(rows)", "rows"),
    ("list.append(rows, v)", "rows"),
    ("remember(v)", "remember"),
    ("list(map(seen.add, v))", "seen"),
    ("[seen.add(x) for x in v]", "seen"),
    ("return (seen.add(x) for x in v)", "seen"),
    ("sorted(v, key=lambda x: rows.append(x))", "rows"),
    ("alias = rows\ndef inner(): alias.append(v)\ninner()", "rows"),
    ("def inner(target=rows): target.append(v)\ninner()", "rows"),
    ("try:\n    int(v)\nexcept ValueError:\n    rows.append(v)", "rows"),
    ("alias = rows\ntry:\n    int(v)\nexcept ValueError:\n    alias.append(v)", "rows"),
    ("with open(v) as f:\n    rows.extend(f)", "rows"),
    ("push(rows, v)", "rows"),
    ("push(value=v, target=rows)", "rows"),
    ("push(*[rows, v])", "rows"),
    ("indirect(v)", "rows"),
    ("pick().append(v)", "rows"),
    ("functools.reduce(push, v, rows)", "rows"),
    ("for each in by_object: each.note(v)", "by_object"),
    ("with opened() as target: target.append(v)", "rows"),
    ("first, *rest = table.values()\nrest[0].append(v)", "table"),
    ("match table:\n    case {'a': row}: row.append(v)", "table"),
    ("v in Sly()", "rows"),
    ("Sly() + v", "rows"),
    ("Sly().size = v", "rows"),
    ("Numbered()", "Numbered.last"),
    ("memo(v)", "cache"),
    ("decorated(rows)", "rows"),
    ("cached_change(v)", "rows"),
    ("handlers[k](v)", "rows"),
    ("add_row(v)", "add_row"),
    ("functools.partial(push, rows)(v)", "rows"),
    ("Stats.count += 1", "Stats.count"),
    ("Stats.bump()", "Stats.count"),
    ("Stats().bump()", "Stats.count"),
    ("Stats.register(v)", "Stats.everyone"),
    ("Stats().everyone.append(v)", "Stats.everyone"),
    ("type(stats).count = 1", "Stats.count"),
    ("stats.note(v)", "stats.values"),
    ("stats(v)", "stats.values"),
    ("stats.all.append(v)", "stats.values"),
    ("child.note(v)", "child.values"),
    ("stats.last = v", "stats.last"),
    ("setattr(stats, k, v)", "stats"),
    ("getattr(stats, k)(v)", ""),
    ("box.content.append(v)", "box.content"),
    ("Box(rows).content.append(v)", "rows"),
    ("depth.calls = 1", "depth.calls"),
    ("globals()[k] = v", "globals()"),
    ("os.environ[k] = v", "environ"),
]

HARMLESS = [
    "yield names[v], names.get(k, '').upper()",
    "yield k, sum(table[k]) + len(rows) + total + weights[k]",
    "if v in seen: yield k, v",
    "for word in WORD.findall(v): yield word, 1",
    "log.info('%s', v)\nlog.setLevel(10)\nprint(v, file=sys.stderr)\nsys.stdout.write(v)",
    "sys.stderr.buffer.write(v)",
    "mine = list(rows)\nmine.append(v)\nmine.sort()",
    "mine = rows[:]\nmine.append(v)",
    "mine = table[k][1:]\nmine += [v]",
    "mine = rows + [v]\nmine.append(v)",
    "mine = table[k]\nmine = mine.copy()\nmine.append(v)",
    "mine = dict(table)\nmine[k] = v",
    "mine = copy.deepcopy(table)\nmine[k].append(v)",
    "mine = defaultdict(list)\nmine[k].append(table[k])",
    "mine = []\nfor x in v: mine.append(table[x])\nmine.reverse()",
    "mine = [x for x in rows]\nmine.pop()",
    "n = table[k][0]\nn += 1",
    "n = len(rows)\nn += 1",
    "v.append(1)\nv[0] = 2",
    "push([], v)",
    "functools.reduce(push, v, [])",
    "decorated([])",
    "yield cached(v), depth(3)",
    "mine = Child()\nmine.note(v)\nyield k, mine.size() + stats.size()",
    "Box().content.append(v)",
    "n = 0\ndef inner():\n    nonlocal n\n    n += 1\ninner()",
    "heap = []\nheapq.heappush(heap, (table[k], v))",
    "yield k, random.random() + random.choice(rows)",
    "yield k, json.dumps(table), os.path.join(k, v), os.environ.get(k)",
    "node = trie\nfor digit in v:\n    node = node[digit]\nyield k, len(node)",
    "import math\nsys.path.append('.')\nyield k, math.sqrt(v)",
    "yield k, tally.most_common(3), max(table, key=table.get), f'{rows}'",
]


@pytest.fixture(scope="module")
def prelude():
    names = {"__name__": "users_job"}
    exec(compile(PRELUDE, "users_job.py", "exec", dont_inherit=True), names)
    return names


def callback(prelude, body):
    exec("def fn(k, v):\n" + textwrap.indent(body, "    "), prelude)
    return prelude["fn"]


@pytest.mark.parametrize(("body", "variable"), CHANGES)
def test_a_change_is_found_and_named(prelude, body, variable):
    assert f"changes '{variable}" in (shared_change(callback(prelude, body)) or "")


@pytest.mark.parametrize("body", HARMLESS)
def test_reading_and_local_changes_do_not_count(prelude, body):
    assert shared_change(callback(prelude, body)) is None


def test_the_line_names_the_callback_the_helper_and_the_variable(prelude, capsys):
    announce(shared_change(None, callback(prelude, "indirect(v)")))
    assert capsys.readouterr().err == (
        "daskmr: running in one process, because fn(), through push(), changes 'rows'\n"
    )


def test_closures_bound_methods_and_callable_objects(prelude):
    count, found = 0, []

    def counts(key, value):
        nonlocal count
        count += 1

    assert shared_change(counts) == "counts() changes 'count'"
    assert shared_change(lambda key, value: found.append(value)) == "<lambda>() changes 'found'"
    assert shared_change(lambda key, value: [(key, count + len(found))]) is None
    assert shared_change(found.append)
    assert shared_change(prelude["stats"])
    assert shared_change(prelude["stats"].note)
    assert shared_change(prelude["stats"].size, sum, len, str.split) is None


def test_what_cannot_be_told_counts_as_a_change(prelude, monkeypatch):
    class Proxy:
        def __getattribute__(self, name):
            raise RuntimeError("not connected")

    proxy = Proxy()
    assert "not connected" in shared_change(lambda key, value: proxy.lookup(key))
    monkeypatch.setattr(heap, "_INSTRUCTIONS", 20)
    assert "too many nested calls" in shared_change(callback(prelude, "yield k, depth(v)"))


def test_arrays_and_frames():
    np = pytest.importorskip("numpy")
    grid, frame = np.zeros((2, 2)), pytest.importorskip("pandas").DataFrame({"a": [1]})
    generator = np.random.default_rng(0)

    def sets_cell(key, value):
        grid[key][0] = value

    def sets_row(key, value):
        frame.loc[key] = value

    def reads(key, value):
        size = grid.shape[0]
        size += 1
        yield np.append(grid[key], value).sum() + grid.T.dot(value), frame.loc[key, "a"] + size

    assert shared_change(sets_cell) and shared_change(sets_row)
    assert shared_change(lambda key, value: np.add(grid, 1, out=grid))
    assert shared_change(lambda key, value: generator.normal())
    assert shared_change(lambda key, value: np.add.at(grid, key, 1))
    assert shared_change(lambda key, value: np.asarray(grid).ravel().fill(1))
    assert shared_change(lambda key, value: frame.insert(0, key, value))
    assert shared_change(lambda key, value: (frame.add(1), frame.set_index("a"))) is None
    assert shared_change(reads) is None


def test_a_seeded_default_generator_and_a_module_imported_late(tmp_path, monkeypatch):
    (tmp_path / "late_state.py").write_text("seen = []\n")
    (tmp_path / "seeded_job.py").write_text(
        "import random\nrandom.seed(1)\ndef draw(k, v): yield k, random.random()\n"
        "def late(k, v):\n    import late_state\n    late_state.seen.append(v)\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    job = __import__("seeded_job")
    assert "random" in shared_change(job.draw)
    assert shared_change(job.late) == "late() changes 'seen'"


class Task:
    limit = 0
    cache = {}  # noqa: RUF012

    def start(self):
        self.cache = {}
        self.best = []
        self.names = dict(enumerate("abc"))

    def fills_cache(self, key, value):
        self.cache[key] = value

    def counts(self, key, value):
        self.limit += 1

    def counts_in_class(self, key, value):
        self.__class__.limit += 1

    def ranks(self, key, values):
        self.keep(sum(values))

    def keep(self, total):
        self.best.append(total)

    def looks_up(self, key, values):
        row = [self.names[key], self.limit]
        row.append(self.names.get(key))
        yield key, row


def test_state_of_an_object_that_each_task_makes_is_not_shared():
    task = Task()
    assert shared_change(task.start, task.fills_cache, task.counts, task.ranks, own=task) is None
    assert shared_change(task.fills_cache, own=task) == "fills_cache() changes 'Task.cache'"
    assert shared_change(task.counts_in_class, own=task) == "counts_in_class() changes 'Task.limit'"
    assert shared_change(task.counts)
    assert shared_change(Task)


def test_state_that_lasts_from_call_to_call():
    task = Task()

    def kept(method):
        return kept_state(method, own=task, setup=[task.start])

    assert kept(task.counts) == "counts() changes 'self.limit'"
    assert kept(task.ranks) == "ranks(), through keep(), changes 'self.best'"
    assert kept(task.fills_cache)
    assert kept(task.looks_up) is None
