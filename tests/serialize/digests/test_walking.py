"""A digest changes whenever a callback's answer could, and for no other reason."""

import decimal
import json
import os
import subprocess
import sys
import textwrap
import threading
from importlib import import_module, invalidate_caches
from types import FunctionType, SimpleNamespace

import pytest

from daskmr import side_file
from daskmr.serialize.digests import surroundings
from daskmr.serialize.digests.walking import Records, Walker


def entries_of(value, callbacks=()):
    return Walker({}, callbacks).entries([("the step", value)])


def first_change(before, after):
    assert before.doubt is after.doubt is None
    pairs = zip(before.digests, after.digests)
    return next((name for (_, old), (name, new) in pairs if old != new), None)


@pytest.fixture
def edited(project):
    """Returns the name of what changes for `own.mapper` if `old` becomes `new` in its modules."""

    def take(modules):
        for name in modules:
            sys.modules.pop(name, None)
        project(**{name: textwrap.dedent(text) for name, text in modules.items()})
        own = import_module("own")
        return entries_of(own.mapper, getattr(own, "CALLBACKS", ()))

    def compare(old, new, **modules):
        assert any(old in text for text in modules.values())
        after = {name: text.replace(old, new) for name, text in modules.items()}
        return first_change(take(modules), take(after))

    return compare


SCRIPT = """
    import dataclasses, enum, functools, re
    import own_helper
    from own_helper import cleaned

    def reducer(key, values):
        yield key, sum(values)

    STOP, RULES, WORD = {"a", "the"}, {"x": 1, "y": 2}, re.compile("[a-z]+")
    UNUSED = 1

    class Kind(enum.Enum):
        NOUN = "n"

    @dataclasses.dataclass
    class Word:
        text: str
        weight: float = 0.5

        def size(self):
            return len(self.text)

    @functools.cache
    def stem(word, *, length=4):
        return word[:length]

    @functools.singledispatch
    def shown(value):
        return value

    shown.register(int, lambda value: value + 100)

    def scaled(factor):
        return lambda number: factor * number

    twice = functools.partial(scaled(2), 7)

    def mapper(_, line):
        class Local:
            pass
        import own_lazy
        for word in WORD.findall(cleaned(line)):
            if word not in STOP and word not in {"of", "to"}:
                yield stem(word), (Word(word), Kind.NOUN, RULES, own_helper.LIMIT, twice(), shown)
"""
HELPER = """
    LIMIT, SPARE = 10, 20

    def cleaned(line):
        return line.lower()
"""
MODULES = {"own": SCRIPT, "own_helper": HELPER, "own_lazy": "LATE = 1"}


@pytest.mark.parametrize(
    ("old", "new", "name"),
    [
        ("yield key, sum(values)", "total = max(values)\n\n\n        yield key, total", None),
        ("UNUSED = 1", "UNUSED = 2  # A comment.", None),
        ("10, 20", "10, 21", None),
        ('{"a", "the"}', '{"the", "a"}', None),
        ('{"a", "the"}', '{"a", "an"}', "the variable STOP"),
        ('{"of", "to"}', '{"of", "in"}', "the code of mapper"),
        ('{"x": 1, "y": 2}', '{"y": 2, "x": 1}', "the variable RULES"),
        ('"y": 2', '"y": 2.0', "the variable RULES"),
        ("[a-z]+", "[a-z]*", "the variable WORD"),
        ("length=4", "length=5", "a default argument of stem"),
        ("len(self.text)", "2 * len(self.text)", "the code of Word.size"),
        ("0.5", "0.25", "Word.weight"),
        ('NOUN = "n"', 'NOUN = "m"', "Kind.*"),
        ("value + 100", "value + 101", "the code of <lambda>"),
        ("scaled(2)", "scaled(3)", "the variable factor"),
        (", 7)", ", 8)", "the variable twice"),
        ("line.lower()", "line.upper()", "the code of cleaned"),
        ("10, 20", "11, 20", "the variable own_helper.LIMIT"),
        ("LATE = 1", "LATE = 2", "the module own_lazy"),
    ],
)
def test_an_edit_changes_just_what_it_reaches(edited, old, new, name):
    found = edited(old, new, **MODULES)
    assert found.startswith("Kind.") if name == "Kind.*" else found == name


def test_a_module_that_is_passed_around_counts_whole(edited):
    script = "import own_helper\ndef mapper(_, name): yield name, getattr(own_helper, name)"
    assert edited("10, 20", "10, 21", own=script, own_helper=HELPER) == "own_helper.SPARE"


@pytest.mark.parametrize(
    ("call", "name"), [("len", None), ("self.reducer", "the code of Job.reducer")]
)
def test_another_callback_of_the_same_class_counts_only_if_it_is_named(edited, call, name):
    script = f"""
        class Job:
            def mapper(self, _, line):
                yield line, {call}(line)

            def reducer(self, values):
                return sum(values)

            def steps(self):
                return self.mapper, self.reducer

        mapper, CALLBACKS = Job().mapper, [Job.mapper, Job.reducer]
    """
    assert edited("sum(", "max(", own=script) == name


def test_a_side_file_counts_by_its_contents(tmp_path):
    (path := tmp_path / "words").write_text("a")
    before = entries_of(words := side_file(path))
    path.write_text("a")
    assert first_change(before, entries_of(words)) is None
    path.write_text("b")
    assert first_change(before, entries_of(words)) == "the step"


def test_a_setting_counts():
    before = entries_of(len)
    with decimal.localcontext(prec=5):
        assert first_change(before, entries_of(len)) == "the setting of decimal context"


NAME = "OWN_MODEL"


@pytest.mark.parametrize(
    ("read", "is_named"),
    [
        (lambda: os.environ["OWN_MODEL"], True),
        (lambda: os.environ.get("OWN_MODEL", "small"), True),
        (lambda: os.getenv(NAME), True),
        (lambda: "OWN_MODEL" in os.environ, True),
        (lambda kind="MODEL": os.environ["OWN_" + kind], False),
        (lambda: os.getenv("OWN_OTHER" if NAME else NAME), False),
        (lambda: dict(os.environ), False),
        (lambda: os.path.expandvars("$OWN_MODEL"), False),
    ],
)
def test_the_environment_counts_as_far_as_it_may_be_read(monkeypatch, read, is_named):
    before = entries_of(read)
    monkeypatch.setenv("OWN_OTHER", "1")
    assert first_change(before, entries_of(read)) == (None if is_named else "the environment")
    monkeypatch.setenv("OWN_MODEL", "large")
    name = "the environment variable OWN_MODEL" if is_named else "the environment"
    assert first_change(before, entries_of(read)) == name


@pytest.mark.parametrize("is_seeded", [False, True])
def test_the_state_of_random_counts_if_the_script_may_have_seeded_it(monkeypatch, is_seeded):
    import random

    monkeypatch.setattr(surroundings, "may_be_seeded", lambda _: is_seeded)
    before = entries_of(draw := lambda: random.random())
    random.random()
    name = "the state of the generator behind random.random()" if is_seeded else None
    assert first_change(before, entries_of(draw)) == name


@pytest.mark.parametrize("first_line", ["", "random.seed(1)"])
def test_a_script_may_have_seeded_if_any_of_its_files_says_so(tmp_path, monkeypatch, first_line):
    (path := tmp_path / "job").write_text(f"import random\n{first_line}\ndraw = lambda: 0")
    (main := tmp_path / "main.py").touch()
    monkeypatch.setattr(surroundings, "users_modules", dict)
    monkeypatch.setitem(sys.modules, "__main__", SimpleNamespace(__file__=str(main)))
    draw = FunctionType((lambda: 0).__code__, {"__file__": str(path)})
    assert surroundings.may_be_seeded([draw]) is bool(first_line)


@pytest.mark.parametrize(
    ("name", "padding"), [("inner.py", 0), ("settings.ini", 0), ("weights", 2**21)]
)
def test_a_package_that_is_installed_again_under_its_version_counts(
    tmp_path, monkeypatch, name, padding
):
    (package := tmp_path / "site-packages" / "own_library").mkdir(parents=True)
    (package / "__init__.py").write_text("__version__ = '1'")
    monkeypatch.syspath_prepend(package.parent)

    def mapper():
        import own_library  # noqa: F401

    found = []
    for text in "A = 1", "A = 2":
        (package / name).write_text(" " * padding + text)
        os.utime(package / name, (len(found) * padding,) * 2)
        invalidate_caches()
        surroundings.library_digest.cache_clear()
        found.append(entries_of(mapper))
    assert first_change(*found) == "the package own_library"


def test_what_cannot_be_seen_into_leaves_a_doubt():
    lock, numbers = threading.Lock(), (n for n in range(3))
    assert entries_of(lambda: lock).doubt is None
    doubt = "the variable numbers holds a generator, whose contents cannot be compared"
    assert entries_of(lambda: numbers).doubt == doubt


def test_cycles_end_and_sharing_counts():
    def made(is_shared):
        (one := []).append(one)
        (other := []).append(other)
        return [one, one if is_shared else other, {frozenset({1, "a"}), 2.5}]

    assert first_change(entries_of(made(True)), entries_of(made(True))) is None
    assert first_change(entries_of(made(True)), entries_of(made(False))) == "the step"


def test_records_count_by_their_values_alone():
    shared, make = {1, 2}, lambda sets: Records((n, each) for n, each in enumerate(sets))
    assert (
        first_change(entries_of(make([shared] * 3)), entries_of(make([{2, 1}, {1, 2}, {1, 2}])))
        is None
    )
    assert first_change(entries_of(make([shared] * 3)), entries_of(make([shared] * 4)))


AWKWARD = """
import collections, dataclasses, datetime, decimal, enum, json, logging, random, re, typing
import attrs, msgspec, numpy as np, pydantic
from daskmr.serialize.digests.walking import Walker

class Colour(enum.Flag):
    RED, BLUE = 1, 2

@dataclasses.dataclass(frozen=True)
class Point:
    name: str
    tags: frozenset = frozenset("abcdef")

    def set_up(self):
        self.one, self.two, self.three = 1, 2, 3

@attrs.frozen
class Item:
    name: str

class Reply(pydantic.BaseModel):
    text: str | None = pydantic.Field(None, max_length=5)

    @pydantic.field_validator("text")
    @classmethod
    def stripped(cls, text):
        return text.strip()

class Row(msgspec.Struct, frozen=True):
    name: typing.Literal["a", "b"] = "a"

Pair = collections.namedtuple("Pair", "left right")
VALUES = [
    set("abcdefgh"), {Point(c) for c in "abcdef"}, {Item(c) for c in "abcdef"}, Row(), Reply(),
    {(c, 1.5, None) for c in "abcdef"}, {Colour.RED, Colour.BLUE, Point, len}, Pair(1, 2),
    collections.Counter("hello"), np.arange(9)[::2], np.array(["a", None]), object(),
    datetime.datetime(2020, 1, 1), decimal.Decimal(1), logging.getLogger("own"), re.compile("a"),
]

def mapper(_, line):
    if line in {"one", "two", "three", "four"}:
        yield VALUES, (np.log(2), random.random(), np.random.rand(), json.dumps(line))

found = Walker({}).entries([("the step", mapper)])
print(json.dumps([found.doubt, found.digests, sorted(found.tokens)]))
"""


def test_digests_are_the_same_with_another_hash_seed_and_on_other_lines(tmp_path):
    found = []
    for seed in 1, 2:
        (script := tmp_path / f"script{seed}.py").write_text("\n" * 300 * seed + AWKWARD)
        environment = os.environ | {"PYTHONHASHSEED": str(seed)}
        found.append(json.loads(subprocess.check_output([sys.executable, script], env=environment)))
    assert found[0] == found[1]
    assert found[0][0] is None
    assert "the code of Reply.stripped" in dict(found[0][1])
