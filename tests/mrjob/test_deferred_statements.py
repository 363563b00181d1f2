"""A compiled method may change its instance, which ends up just as Python would leave it."""

import random
import textwrap
from collections import Counter

import pytest

from daskmr.columnar.aggregates.totals import Totals
from daskmr.columnar.compiler import deferred
from daskmr.engine import planning
from daskmr.mrjob.job import MRJob
from daskmr.runtime.compiled import arguments, running
from tests.mrjob.both_libraries import load

JOB = """
import heapq
from collections import Counter, defaultdict
from mrjob.job import MRJob

class Capped(Counter):
    def __setitem__(self, key, count):
        super().__setitem__(key, min(count, 5))

class Totals(MRJob):
    def mapper_init(self):
        self.n, self.total, self.best = 0, 0.1, None
        self.counts, self.plain, self.sums = Counter(), {{}}, defaultdict(float)
        self.lists, self.heap, self.seen = defaultdict(list), [], []
        self.same, self.table = self.plain, {{"a": self.seen}}
        self.nested, self.grid = defaultdict(Counter), defaultdict(lambda: defaultdict(int))
        self.tenths, self.capped = defaultdict(lambda: [0.1, 0.7]), [Capped()]
        self.bins = defaultdict(lambda: [0] * 3)
        {set_up}

    def mapper(self, _, line):
        word, number, *others = line.split()
        try:
            n = int(number)
        except ValueError:
            {on_error}
            return
{body}
        yield word, n

    def mapper_final(self):
        names = "n total best counts plain sums lists heap seen nested capped".split()
        yield None, repr([getattr(self, name) for name in names])
        yield None, repr([dict(self.grid), dict(self.tenths), dict(self.bins)])
"""
FINISHING = """
from collections import Counter
from mrjob.job import MRJob

SHARED, KEPT, LEAST = Counter(), [], 0

class Totals(MRJob):
    def mapper_init(self):
        self.counts, self.plain, self.least = Counter(), {{}}, 3
        {on_error}

    def size(self):
        return len(self.counts)

    def mapper(self, _, line):
        word, number, *others = line.split()
        n = len(number)
{body}
"""
EXACT = [
    "self.n += 1",
    "self.n = self.n + n",
    "self.total += n / 7",
    "self.counts[word] += 1",
    "self.counts[word.upper(), n % 3] += n",
    "for other in others:\n    self.counts[other] += 2",
    "self.counts.update(others)",
    "self.nested[n % 2][word] += n\nself.grid[word < 'm'][n % 3] += 1",
    "self.tenths[n % 2][n % 3 // 2] += n",
    "self.bins[word][1] += 1\nself.bins[n % 4][n % 3] += n",
    "self.plain[word] = self.plain.get(word, 5) + n",
    "if n in self.plain:\n    self.plain[n] += 1\nelse:\n    self.plain[n] = 1",
    "if word not in self.plain:\n    self.plain[word] = 0\nself.plain[word] += n",
    "if n > 3:\n    self.sums[word] += n * 0.1",
    "self.lists[n % 2].append((word, [n]))",
    "self.lists.setdefault(word, []).extend(others[:1])",
    "heapq.heappush(self.heap, (n, word))\nif len(self.heap) > 3:\n    heapq.heappop(self.heap)",
    "if self.best is None or n > self.best[0]:\n    self.best = (n, word)",
    "self.seen.append(self.n)\nself.n += 1",
]
IN_A_TRY = "try:\n    self.{} += 12 // n\nexcept (ZeroDivisionError, KeyError):\n    pass"


@pytest.fixture
def compare(tmp_path, monkeypatch):
    """Return a function that checks a mapper on both paths, and tells whether it ran compiled."""
    monkeypatch.setattr(planning, "COMPILE_BYTES", 0)
    monkeypatch.setattr(arguments, "JOINED_BYTES", 600)
    monkeypatch.setattr("daskmr.memory.budget.BATCH_BYTES", 300)
    rng, lines = random.Random(1), tmp_path / "lines.txt"
    words, numbers = [*"abcdefghijklmnopqrstuvwxyzé"], [*map(str, range(12)), "x", str(2**70)]
    rows = ([rng.choice(words), rng.choice(numbers), *rng.choices(words, k=2)] for _ in range(150))
    lines.write_text("".join(" ".join(row) + "\n" for row in rows), encoding="utf-8")

    def outcome(job, *flags):
        with job([str(lines), "-r", "inline", *flags]).make_runner() as runner:
            try:
                runner.run()
            except KeyError as error:
                return (error.args, error.__notes__), Counter()
            tallies = (task.tallies for task in runner.result.figures.tasks())
            return b"".join(runner.cat_output()), sum(tallies, Counter())

    def compare(body, on_error="pass", *flags, source=JOB, tally="batches compiled", set_up=""):
        path = tmp_path / f"job_{len(list(tmp_path.iterdir()))}.py"
        indented = textwrap.indent(body, " " * 8)
        path.write_text(source.format(body=indented, on_error=on_error, set_up=set_up))
        job = load(path, "daskmr.mrjob").Totals
        answer, tallies = outcome(job, *flags)
        assert answer == outcome(job, "--no-compile", *flags)[0], body
        return bool(tallies[tally]) and not tallies["batches fell back"]

    return compare


@pytest.mark.parametrize("body", [*EXACT, IN_A_TRY.format("counts[word]"), IN_A_TRY.format("n")])
def test_a_change_to_the_instance_is_compiled(body, compare):
    assert compare(body)


@pytest.mark.parametrize(
    "body",
    [
        "self.total += n * 7",
        "self.plain[word] = self.plain.get(word, 0.1) + n",
        "self.counts[word] += n if word < 'w' else 0.1\nself.counts['a'] += n",
        "self.counts[n % 2] += 0.1 if word == 'q' else n",
    ],
)
def test_ints_are_not_summed_before_they_are_added_to_a_float(body, compare):
    assert compare(body)


@pytest.mark.parametrize(
    "body",
    [
        "self.n += 1 if n * n < 999 else n / 2**17",
        "self.nested[0][0] += 1 if n * n < 999 else n / 2**17",
        "if n * n > 999:\n    self.n += n / 2**17\nself.n += 1",
    ],
)
def test_ints_are_not_summed_across_a_refused_record_that_adds_a_float(body, compare):
    assert compare(body)


def test_additions_to_the_lists_of_a_defaultdict_are_summed(compare, monkeypatch):
    sums, summed = [], deferred._summed
    monkeypatch.setattr(deferred, "_summed", lambda fields: sums.append(1) or summed(fields))
    assert compare("self.bins[word][1] += 1") and sums


def test_nested_counts_are_not_summed_into_a_class_of_the_users(compare):
    assert compare("self.capped[0][n % 2] += n % 9 - 4")


def test_sums_wait_over_many_batches_until_the_real_function_needs_them(compare, monkeypatch):
    drained, drain = [], Totals.drain
    monkeypatch.setattr(Totals, "drain", lambda totals: drained.append(1) or drain(totals))
    # Bad lines go to the real function, but do not come to the statement.
    assert compare("if n > 99:\n    return\nself.counts[word] += 1")
    assert len(drained) == 1


@pytest.mark.parametrize("seed", range(6))
def test_changes_keep_their_order_among_themselves_and_those_of_refused_records(seed, compare):
    rng = random.Random(seed)
    on_error = rng.choice(["self.counts[number] += 1", "self.seen.append(self.n)", "self.n = 0"])
    assert compare("\n".join(rng.sample(EXACT, 5)), on_error)


@pytest.mark.parametrize(
    "body",
    [
        "self.n += 1\nyield 'n', self.n",
        "self.plain[word] = 1\nyield 'known', word in self.same",
        "self.seen.append(n)\nyield 'seen', len(self.table['a'])",
        "self.table['a'].append(n)\nyield 'seen', len(self.seen)",
        "if word in self.plain:\n    return\nself.plain[word] = 1",
        "self.lists[0] = others\nself.lists[1] = others\nself.lists[0].append(n)",
        IN_A_TRY.format("plain[word]"),
    ],
)
def test_a_change_that_could_be_seen_too_late_is_left_to_python(body, compare):
    assert not compare(body)


@pytest.mark.parametrize(
    ("set_up", "body"),
    [
        ("self.get = self.counts.get", "self.counts[word] += 1\nyield 0, self.get(word)"),
        ("self.keys = self.plain.keys()", "yield 0, word in self.keys\nself.plain[word] = 1"),
        ("self.copy = {**self.table}", "self.table['a'].append(n)\nyield 0, len(self.copy['a'])"),
        ("self.size = lambda of=self.seen: len(of)", "self.seen.append(n)\nyield 0, self.size()"),
        (
            "self.bins.default_factory = lambda: self.seen.append(1) or []",
            "self.bins[word].append(n)\nyield 0, len(self.seen)",
        ),
    ],
)
def test_a_change_that_another_object_would_show_is_left_to_python(set_up, body, compare):
    assert not compare(body, set_up=set_up)


def test_sums_are_up_to_date_for_a_factory_and_for_an_alias_in_an_except_clause(compare):
    body = "self.n += 1\nself.counts[word] += 1\nself.grid[word] += 1"
    set_up = "own = self.counts; self.grid = defaultdict(lambda: self.n + own['a'])"
    assert compare(body, set_up=set_up)
    body = "try: 1 / n\nexcept ZeroDivisionError:\n    yield 0, self.get('a')\n    return\n"
    assert compare(body + "self.counts[word] += 1", set_up="self.get = self.counts.get")


@pytest.mark.parametrize(
    ("statement", "is_compiled"),
    [
        ("if sum(values) > self.n: self.n = sum(values)", False),
        ("self.plain[next(values)] = next(values)", False),
        ("if self.n < 99: self.n += next(values)\nyield 0, sum(values)", False),
        ("self.plain[word] = next(values)\nyield 0, sum(values)", True),
        ("if self.n % 2: self.n += sum(values)\nelse: self.n -= sum(values)", True),
    ],
)
def test_a_statement_takes_from_an_iterator_as_often_as_in_python(statement, is_compiled, compare):
    assert compare(f"values = iter([n, len(word), n + 2])\n{statement}") == is_compiled


def test_a_failure_names_its_record_and_can_be_skipped(compare):
    body = "self.plain[n] = 1\nif word == 'q':\n    self.plain[n + 50] += 1"
    compare(body)
    assert not compare(body, "pass", "--skip-errors", "99")


@pytest.fixture
def finish(compare, monkeypatch):
    """Return a function that checks a ``mapper_final``, and tells whether it ran compiled."""
    monkeypatch.setattr(running, "_COMPILING_SECONDS", 0)

    def finish(final, addition="self.counts[word] += n", set_up="pass", given="self"):
        source = FINISHING + f"    def mapper_final({given}):\n" + textwrap.indent(final, " " * 8)
        return compare(addition, set_up, source=source, tally="final hooks compiled")

    return finish


EACH = "for key, n in self.counts.items():\n    "
ALL = "yield from self.counts.items()"
FINALS = [
    ALL,
    "return self.counts.items()",
    EACH + "if n < self.least:\n        continue\n    yield n % 2, (key, n / 7)",
    "'Count.'\n" + EACH + "self.increment_counter('a', 'b', n)\n    yield [n], key",
]
ADDITIONS = [
    "self.counts[word] += n",
    "for other in others:\n    self.counts[other, n] += 1\nself.plain[n] = 1",
    "self.counts[word] = self.counts.get(word, 0) + n",
    "if word in self.counts:\n    self.counts[word] += n\nelse:\n    self.counts[word] = n",
]


@pytest.mark.parametrize("seed", range(len(FINALS)))
def test_a_final_loop_over_the_sums_is_compiled(seed, finish):
    old = ["z", "new", "a"] if seed != 1 else [("z", 1), ("new", 1), ("a", 2), ("b", 1)]
    set_up = f"self.counts = Counter({random.Random(seed).choices(old, k=9)})"
    assert finish(FINALS[seed], ADDITIONS[seed], set_up)


@pytest.mark.parametrize(
    "parts",
    [
        [EACH + "yield key, n / len(self.counts)"],
        [EACH + "yield key, self.size()"],
        [EACH + "yield key, len(self.all)", ADDITIONS[2], "self.counts = self.all = {}"],
        [EACH + "yield key, n\n    if n > 7:\n        break"],
        [EACH + "if key != 'q':\n        last = n\n    yield key, last"],
        [EACH + "yield key, dict(a=1)[key]"],
        [ALL, "self.counts[word] = self.counts.get(word, 5) + n"],
        [ALL, ADDITIONS[0], "SHARED.clear(); self.counts = SHARED"],
        [ALL, ADDITIONS[0], "KEPT.append(self)"],
        [ALL, ADDITIONS[0], "self.counts = Totals.latest = Counter()"],
        [ALL, ADDITIONS[0], "import weakref; weakref.finalize(self, len, self.counts)"],
        [ALL, ADDITIONS[0], "self.counts = Counter(a=2**63 - 2)"],
        [ALL, "self.counts[n] += 1", "self.counts = Counter([2.0])"],
        [EACH + "yield key, n - LEAST", ADDITIONS[0], "pass", "self, *, LEAST=3"],
    ],
)
def test_a_final_loop_that_might_not_be_exact_is_left_to_python(parts, finish):
    assert not finish(*parts)


class WithHeader(MRJob):
    names = None

    def mapper(self, _, line):
        if self.names is None:
            self.names = line.split()
            return
        yield dict(zip(self.names, line.split()))["b"], 1


def test_a_header_that_a_mapper_keeps_is_a_constant_for_the_rest_of_its_file(compare, tmp_path):
    (tmp_path / "1.tsv").write_text("a b\n1 2\n3 4\n")
    (tmp_path / "2.tsv").write_text("b a\n5 6\n7 8\n")
    with WithHeader([str(tmp_path / "*.tsv"), "-r", "inline"]).make_runner() as runner:
        runner.run()
        assert b"".join(runner.cat_output()) == b'"2"\t1\n"4"\t1\n"5"\t1\n"7"\t1\n'
        assert sum(task.tallies["batches compiled"] for task in runner.result.figures.tasks()) == 2
