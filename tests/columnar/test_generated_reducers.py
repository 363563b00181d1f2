"""Generated reducers give the same in columns as in Python, in every group that is not refused."""

import copy
import os
import random
from collections import Counter
from collections.abc import Iterator
from itertools import zip_longest

import pytest

from daskmr.columnar import Unsupported
from daskmr.columnar.columns import as_lists, from_values
from daskmr.columnar.compiler.evaluate import Evaluator
from daskmr.columnar.compiler.ir import Refusal
from daskmr.columnar.compiler.source import Library
from daskmr.columnar.compiler.translate import translate
from tests.columnar import loop_grammar

#: Set DASKMR_REDUCERS for a longer search, and DASKMR_SEED for another one.
REDUCERS = int(os.environ.get("DASKMR_REDUCERS", "100"))
SEED = int(os.environ.get("DASKMR_SEED", "0"))


def by_python(module, groups, kind):
    """Return the pairs of some numbered groups, each after its number, and the counters."""
    pairs, counters = [], Counter()
    module.count = lambda name, n=1: counters.update({name: n})
    for row, key, values in groups:
        given = iter(values) if kind is Iterator else list(values)
        pairs += [(row, *copy.deepcopy(pair)) for pair in module.reducer(key, given)]
    return pairs, list(counters.items())


def compare(module, rng, seen, kinds):
    kind = rng.choice(kinds)
    try:
        evaluator = Evaluator(translate([module.reducer], Library(), kind))
    except Refusal as refusal:
        assert str(refusal).startswith(module.__file__)
        return
    seen["translated"] += 1
    for count, oddness in (1, 0), (12, 0), (12, 0.04):
        groups = loop_grammar.groups(rng, count, oddness)
        keys = [f"k{row}" for row in range(count)]
        try:
            outcome = evaluator.run(
                lambda keys=keys: from_values(keys), as_lists(from_values(groups))
            )
        except Unsupported:
            continue
        kept = [one for one in zip(range(count), keys, groups) if one[0] not in outcome.refused]
        columns = [outcome.origins(), *(outcome.pairs or ())]
        ours = list(zip(*(column.tolist() for column in columns)))
        pairs, counters = by_python(module, kept, kind)
        for one, other in zip_longest(ours, pairs):
            assert repr(one) == repr(other), f"{one} != {other} for {groups[(one or other)[0]]}"
        assert list(outcome.counters.items()) == counters
        seen["groups"] += len(kept)
        seen["refused"] += len(outcome.refused)


@pytest.mark.parametrize("is_mapper", [False, True])
def test_both_paths_agree(load, is_mapper):
    """Some loops are compiled only in a mapper, so there each group is a pair's value."""
    seen, count = Counter(), REDUCERS // 5 if is_mapper else REDUCERS
    for seed in range(SEED, SEED + count):
        rng = random.Random(seed)
        code = loop_grammar.reducer_source(rng, is_mapper)
        try:
            compare(load(code), rng, seen, [object] if is_mapper else [list, Iterator])
        except SyntaxError:  # A walrus may not stand in what a comprehension loops over.
            continue
        except Exception as error:
            error.add_note(f"seed {seed}:{code.removeprefix(loop_grammar.HEADER)}")
            raise
    assert seen["translated"] > count * 0.6
    assert seen["groups"] > seen["translated"] * 25 * 0.6
    assert seen["refused"]
