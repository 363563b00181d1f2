"""Generated mappers that change the inner parts of a record give the same, compiled or not."""

import copy
import json
import os
import random
import textwrap
from collections import Counter
from contextlib import nullcontext

import numpy as np
import pytest

from daskmr import Job, read_jsonl
from daskmr.columnar import Unsupported
from daskmr.columnar.columns.text import Text
from daskmr.columnar.compiler.evaluate import Evaluator
from daskmr.columnar.compiler.ir import Refusal
from daskmr.columnar.compiler.source import Library
from daskmr.columnar.compiler.translate import translate
from tests.columnar.both_paths import same, same_and_compiled
from tests.columnar.reducers import listed

#: Set DASKMR_MAPPERS for a longer search, and DASKMR_SEED for another one.
MAPPERS = int(os.environ.get("DASKMR_MAPPERS", "50"))
SEED = int(os.environ.get("DASKMR_SEED", "0"))

CHANGES = [
    *("e['u']['id'] = e['u']['id'].upper()", "e['u']['n'] += e['k']", "del e['u']['n']"),
    *("e['u']['at']['x'] = [e['k']]", "e['u']['at'].update(y=1)", "e['u'].pop('mail', None)"),
    *("x = e['u'].pop('mail', 0)", "x = e['u'].pop('id')", "e.pop('note', None)"),
    *("e['tags'].append(e['k'])", "e['tags'].sort(reverse=True)", "e['tags'][0] = 7"),
    *("x = e['tags'].pop()", "e['tags'].extend([1, 2])", "e['u'][str(e['k'])] = len(e['u'])"),
    *("if 'g' not in e: e['g'] = {}\ne['g']['a'] = 1", "if e['k'] > 2: e['u']['at']['x'] = None"),
    *("for f in ('id', 'n'): e['u'][f] = 0", "user = e['u']\nuser['n'] = -1\nx = user['id']"),
]
#: Each of these makes another way to an inner part, or takes one away.
SHARING = [
    *("x = e['u']", "x = e.get('u')", "x = e['u']['at']", "x = dict(e)", "x = list(e.values())"),
    *("e['g'] = e['u']", "e['u'] = TABLE", "e['u'] = e['g'] = {'n': 1}", "x = e['tags']", "x = e"),
    *("e['u'] = {'at': TABLE}", "e.update(u=TABLE)", "x = e.pop('u')\ne['u'] = x", "yield 0, e"),
    *(
        "e['tags'].extend(t + 1 for t in (1, 2) if t not in e['tags'])",
        "x = {**e}",
        "x = e['u'], 1",
    ),
    *("e['u']['at']['x'] = e.pop('k')", "e['u']['me'] = e['u']['at']", "x = e['u'] or {}"),
    *("old = e['u']\ne['u'] = {'n': 0}\nold['n'] = 5", "old = e['u']\ne.pop('u')\nold['n'] = 5"),
    "for _ in range(e['k']):\n e['u']['n'] += 1\n x = x or e['u']",
    "for t in e['tags']:\n if t == 1: e['tags'].append(9)\n yield t, 1",
]


def lines(rng, count):
    for _ in range(count):
        user = {"id": rng.choice("aé"), "n": rng.randrange(5), "at": {"x": 1.5}}
        user |= rng.choice([{}, {"mail": "m"}])
        event = {"k": rng.randrange(5), "u": user, "tags": rng.sample(range(5), rng.randint(1, 3))}
        odd = rng.choice([{}] * 16 + [{"note": 1}, {"u": None}, {"u": [1]}, {"tags": {}}])
        yield json.dumps(event | odd)


def source_of(statements, start="e = json.loads(line)", parameter="line"):
    body = "\n".join([start, "x = None", *statements, "yield 1, e", "yield 2, x"])
    header = f"import json\nTABLE = {{'n': 3, 'id': 'b'}}\ndef mapper(key, {parameter}):\n"
    return header + textwrap.indent(body, "    ")


def compare(module, given):
    """Return how many of the lines compiled code has done, having checked its pairs for them."""
    table = dict(module.TABLE)
    evaluator = Evaluator(translate([module.mapper], Library(), str))
    outcome = evaluator.run(lambda: np.arange(len(given)), Text.lines("\n".join(given).encode()))
    assert table == module.TABLE
    kept = [line for row, line in enumerate(given) if row not in outcome.refused]
    pythons = [copy.deepcopy(pair) for line in kept for pair in module.mapper(0, line)]
    assert repr(list(zip(*(one.tolist() for one in outcome.pairs or ())))) == repr(pythons)
    assert table == module.TABLE
    return len(kept)


def test_both_paths_agree(load):
    seen = Counter()
    for seed in range(SEED, SEED + MAPPERS):
        rng = random.Random(seed)
        statements = rng.sample(CHANGES, rng.randint(1, 2))
        if is_shared := seed % 2:
            statements.insert(rng.randrange(len(statements)), rng.choice(SHARING))
        try:
            seen[is_shared] += compare(load(source_of(statements)), list(lines(rng, 20)))
        except (Refusal, Unsupported):
            continue
        except Exception as error:
            error.add_note(source_of(statements))
            raise
    assert seen[0] > MAPPERS / 2 * 20 * 0.6
    assert seen[1]


def test_a_deep_copy_fills_its_memo(text):
    def mapper(_, line):
        memo = {}
        copy.deepcopy(line.split(), memo)
        yield line, len(memo)

    job, source = Job().map(mapper), text(["a b", "c"] * 20)
    assert set(job.run(source, workers=1)) == {("a b", 2), ("c", 2)}


def test_a_record_that_was_read_is_changed_and_shuffled(load, text):
    changes = [CHANGES[0], "e['u'].pop('mail', None)", "e.pop('note', None)", CHANGES[-1]]
    module = load(source_of(changes, "pass", "e"))
    given = [line for line in lines(random.Random(0), 40) if '"id"' in line]
    same_and_compiled(Job().map(module.mapper).reduce(listed), read_jsonl(text(given, ".jsonl")))


LOOP = "for item in e.get('items', []):\n item['n'] += e['k']\n yield item['n'], item"


@pytest.mark.parametrize(
    ("body", "is_compiled"),
    [
        (f"if 'items' in e and e['items']: yield 0, e['k']\n{LOOP}", True),
        ("e['u']['n'] = 1\nyield 0, e", True),
        (f"{LOOP}\nyield 0, e", False),
        (f"{LOOP}\n{LOOP}", False),
        (f"first = e['items'][0]\n{LOOP}\nyield 0, first", False),
        (f"{LOOP}\nyield 0, e['items'] == [{{'n': 1}}]", False),
        (f"e['items'] *= 2\n{LOOP}", False),
        (f"for _ in 1, 2:\n{textwrap.indent(LOOP, ' ')}", False),
    ],
)
@pytest.mark.parametrize("is_given", [False, True])
def test_a_record_may_come_from_another_function(load, body, is_compiled, is_given):
    source = "import json\nTABLE = {}\ndef parse(line): return json.loads(line) if line else None\n"
    if is_given:
        source += "def mapper(key, line): return own(json.loads(line))\ndef own(e):\n"
    else:
        source += "def mapper(key, line):\n e = parse(line)\n"
    module = load(source + textwrap.indent(body, " "))
    given = [json.dumps({"k": k, "u": {}, "items": [{"n": 1}] * k}) for k in (1, 2, 3)]
    with nullcontext() if is_compiled else pytest.raises(Refusal):
        assert compare(module, given) == 3


@pytest.mark.parametrize("is_shuffled", [False, True])
def test_a_value_that_has_one_dict_twice_shows_the_change_twice(text, is_shuffled):
    def twice(_, line):
        inner = {"n": int(line)}
        yield line, {"a": inner, "b": inner}

    def changing(key, value):
        value["a"]["n"] += 1
        yield key, value["b"]["n"]

    job = Job().map(twice).sort() if is_shuffled else Job().map(twice)
    same(job.map(changing), text(["1", "2"] * 20))
