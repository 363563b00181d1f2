"""Reducers that pick a dict out of their tagged values and then change it, as graph jobs do."""

import random
import textwrap

import numpy as np
import pytest

from daskmr import Job
from daskmr.columnar.columns import Dicts, from_values, stacked
from daskmr.columnar.compiler.ir import Refusal
from daskmr.columnar.compiler.source import Library
from daskmr.columnar.compiler.translate import translate
from tests.columnar.both_paths import same

HEADER = """
FIELD = "count"
SPARE = {"n": 0, "seen": []}

def fresh():
    return {"n": 0, "seen": []}

def tagged(_, line):
    key, n = map(int, line.split())
    if n:
        yield key, ("message", n)
    elif key % 3:
        yield key, ("state", {"n": key, "seen": [key, 1]})
    else:
        yield key, ("state", {"seen": [], "n": 1, "done": None})

def twice(_, line):
    state = {"n": len(line), "seen": []}
    yield line, (state, state)

def reducer(key, values):
"""

LOOP = """
heard = []
for kind, body in values:
    if kind == "state":
        state = body
    else:
        heard.append(body)
"""

#: Each leaves the dict in ``state``, and the messages in ``heard``.
PICKS = [
    LOOP,
    "state = None" + LOOP + "if state is None:\n    return\n",
    "state = fresh()" + LOOP,
    "state = None" + LOOP + "state = state or fresh()\n",
    "state = {}" + LOOP.replace("[]", "set()").replace("append", "add"),
    "pairs = list(values)\nstate = next(body for kind, body in pairs if kind == 'state')\n"
    "heard = [body for kind, body in pairs if kind != 'state']\n",
    "state = [v[1] for v in values if v[0] == 'state'][-1]\nheard = [len(v[0]) for v in values]\n",
]
CHANGES = [
    "state['n'] -= len(heard)",
    "if heard:\n    state['n'] += 1\n    state['seen'] = sorted(set(state['seen']) | set(heard))",
    "done = state.pop('done', 0)\nyield key, done",
    "state[FIELD] = state.get(FIELD, 0) + len(heard)",
    "state.update(total=sum(heard))",
    "state['old'] = state['n']\ndel state['n']\nstate['n'] = 2",
    "yield key, state",
]

#: In each of these, the change can be seen in another way, or raises.
SHARED = [
    LOOP + "state['n'] = -1\nyield key, values",
    LOOP + "state['n'] = -1\nyield key, body",
    LOOP + "same = state\nstate['n'] = -1\nyield key, same",
    LOOP + "heard.append([state])\nstate['n'] = -1\nyield key, heard",
    LOOP + "out = {'s': state}\nstate['n'] = -1\nyield key, out",
    LOOP + "names = state.keys()\nstate['m'] = -1\nyield key, list(names)",
    LOOP + "ns = (state['n'] for _ in heard)\nstate['n'] = -1\nyield key, list(ns)",
    LOOP + "state['a'] = 1\nsame = state\nstate['n'] = -1\nyield key, same",
    LOOP + "state['n'] = -1\nfor body in heard:\n    pass\nyield key, body",
    "state = first = {'n': 0}\n" + LOOP + "state['n'] = -1\nyield key, first",
    "first = {'n': 0}\nstate = first\nfor kind, body in values:\n if body == 1:\n  state = {}\n"
    "state['n'] = -1\nyield key, first",
    LOOP + "s = state\nstate['n'] = -1\nyield key, sorted(heard, key=lambda x, s=s: x * s['n'])",
    LOOP + "state['me'] = [state]\nstate['n'] = -1\nyield key, state['me'][0]['n']",
    LOOP + "state['names'] = state.keys()\nstate['m'] = -1\nyield key, list(state['names'])",
    LOOP + "state['m'] += 1\nyield key, state",
    "state = values[0][1]\nstate['n'] = 1\nyield key, state",
]
#: These may change a dict that outlasts the call.
CAPTURED = [
    "state = SPARE" + LOOP,
    "spares = [SPARE]\nstate = spares[0]" + LOOP,
    "spares = []\nspares.append(SPARE)\nstate = spares[0]" + LOOP,
    "state = next((body for kind, body in values if kind == 'state'), SPARE)\n",
    "state = max((body for kind, body in values if kind == 'state'), default=SPARE)\n",
    "state = dict(key=SPARE)['key']" + LOOP,
    "state = None" + LOOP + "state = state or SPARE\n",
    LOOP.replace("= body", "= body.get('x', SPARE)"),
    "ones = [SPARE for SPARE in values]\nstate = SPARE" + LOOP,
]


@pytest.fixture
def source(text):
    rng = random.Random(0)
    lines = [f"{key} 0" for key in range(30)]
    lines += (f"{rng.randrange(20)} {rng.randrange(1, 9)}" for _ in range(60))
    return text(rng.sample(lines, len(lines)))


def job_of(module, mapper="tagged"):
    return Job().map(getattr(module, mapper)).reduce(module.reducer)


def reducer(body):
    return HEADER + textwrap.indent(body, "    ")


@pytest.mark.parametrize("seed", range(len(PICKS)))
def test_a_reducer_that_changes_a_picked_dict_is_compiled(load, source, seed):
    changes = [CHANGES[seed % len(CHANGES)], *random.Random(seed).sample(CHANGES, 2)]
    last = "for body in sorted(heard):\n    yield key, body\nyield key, state"
    body = PICKS[seed % len(PICKS)] + "\n".join([*changes, last])
    counts = same(job_of(load(reducer(body))), source)
    assert counts["batches of groups compiled"] and not counts["records of groups fell back"]


@pytest.mark.parametrize("body", SHARED)
def test_a_change_that_can_be_seen_elsewhere_is_seen(load, source, body):
    counts = same(job_of(load(reducer(body))), source)
    assert bool(counts["errors"]) == (body in SHARED[-2:])


@pytest.mark.parametrize("pick", CAPTURED)
def test_a_dict_that_may_be_captured_is_left_to_python(load, pick):
    module = load(reducer(pick + "state['n'] += 1\nyield key, state"))
    with pytest.raises(Refusal, match="outside the subset"):
        translate([module.reducer], Library(), list)


def test_a_dict_that_a_value_has_twice_changes_in_both_places(load, source):
    body = "for a, b in values:\n    state, other = a, b\nstate['n'] = -1\nyield key, other"
    same(job_of(load(reducer(body)), "twice"), source)


@pytest.mark.parametrize("few", [[{"a": 1}, {"a": 1, "b": 2}], [{}], [{}, {"a": 1}]])
def test_a_few_dicts_do_not_cost_many_others_their_fields(few):
    many = [{"a": n} for n in range(50)]
    column = stacked([from_values(few), from_values(many)])
    assert column.tolist() == few + many
    assert isinstance(column.take(np.arange(len(few), len(column))), Dicts)
