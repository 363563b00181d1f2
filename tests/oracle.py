"""A naive dict-and-list MapReduce, and generated jobs to compare the engine with it."""

import math
from collections import Counter

from hypothesis import strategies as st

from daskmr import Job, agg, from_pairs


def identity(key):
    """A hashable stand-in that is equal for keys that must meet."""
    if isinstance(key, float) and math.isnan(key):
        return ("nan", None, None)
    if isinstance(key, tuple | list):
        return (type(key).__name__, *map(identity, key))
    if isinstance(key, set | frozenset):
        return frozenset(map(identity, key))
    if isinstance(key, dict):
        return ("dict", frozenset(map(identity, key.items())))
    return key


def groups(pairs):
    found = {}
    for key, value in pairs:
        found.setdefault(identity(key), (key, []))[1].append(value)
    return list(found.values())


def bag_of(pairs):
    return Counter((identity(key), repr(value)) for key, value in pairs)


def doubled(key, value):
    yield key, value
    yield key, value + 1


def rekeyed(key, value):
    return [(value % 5, value)]


def odd_only(key, value):
    return [[key, value]] if value % 2 else None


def total(key, values):
    yield key, sum(values)


def spread(key, values):
    yield key, max(values) - min(values) + len(values)


def digest(key, values):
    """Depends on the order of the values."""
    yield key, sum(place * value for place, value in enumerate(values, 1)) % 1009


def added(key, both):
    yield key, sum(100 if value is None else value for value in both)


def each_group(fn, prepare=list):
    return lambda pairs: [out for key, values in groups(pairs) for out in fn(key, prepare(values))]


def each_pair(fn):
    return lambda pairs: [tuple(out) for pair in pairs for out in fn(*pair) or ()]


def folding(aggregate, fn):
    return lambda job: job.fold(aggregate), each_group(lambda key, values: [(key, fn(values))])


def joining(other, how):
    def naive(pairs):
        right = {identity(key): values for key, values in groups(other)}
        left = {identity(key) for key, _ in pairs}
        missing = [] if how == "inner" else [None]
        joined = [(k, (v, r)) for k, v in pairs for r in right.get(identity(k), missing)]
        if how == "outer":
            joined += [(k, (None, r)) for k, r in other if identity(k) not in left]
        return each_pair(added)(joined)

    return lambda job: job.join(from_pairs(other), how=how).map(added), naive


def filtering_by(other, how):
    def naive(pairs):
        right = {identity(key) for key, _ in other}
        return [pair for pair in pairs if (identity(pair[0]) in right) == (how == "semi")]

    return lambda job: job.join(from_pairs(other), how=how), naive


def once_each(pairs):
    return [pair for pair, _ in groups((pair, None) for pair in pairs)]


def summing_partition(pairs):
    for key, value in pairs:
        yield key, value * 3


atoms = st.sampled_from(
    [0, 1, 1.0, True, -1, 2**70, 0.5, -0.0, math.nan, None, "", "a", "é", "\ud800", b"a"]
)
keys = st.one_of(
    st.integers(0, 40),
    st.text("abc", max_size=3),
    atoms,
    st.tuples(atoms, atoms),
    st.lists(atoms, max_size=2),
    st.frozensets(st.integers(0, 2), max_size=2),
    st.sets(st.integers(0, 2), max_size=2),
    st.dictionaries(st.sampled_from("ab"), atoms, max_size=2),
)
pair_lists = st.lists(st.tuples(keys, st.integers(-9, 99)), max_size=40)

# Each step is how to add it to a Job, and what it does to a list of pairs. None of these
# depends on the order of its input, so they can follow each other in any order.
steps = st.one_of(
    st.sampled_from(
        [
            *((lambda j, f=f: j.map(f), each_pair(f)) for f in (doubled, rekeyed, odd_only)),
            (lambda j: j.map_partitions(summing_partition), lambda p: list(summing_partition(p))),
            (lambda j: j.reduce(spread), each_group(spread)),
            (lambda j: j.combine(total).reduce(total), each_group(total)),
            (lambda j: j.reduce(digest, sort_values=True), each_group(digest, sorted)),
            (lambda j: j.sort(by="value"), list),
            (lambda j: j.filter(lambda key, value: value % 2), each_pair(odd_only)),
            (lambda j: j.distinct(), once_each),
            folding(agg.sum, sum),
            folding(agg.count, len),
            folding(agg.min, min),
            folding(agg.max, max),
        ]
    ),
    st.builds(joining, pair_lists, st.sampled_from(["inner", "left", "outer"])),
    st.builds(filtering_by, pair_lists, st.sampled_from(["semi", "anti"])),
)


def build(chosen, pairs):
    """Return the Job for ``chosen`` steps, and the oracle's answer on ``pairs``."""
    job = Job()
    for extend, naive in chosen:
        job, pairs = extend(job), naive(pairs)
    return job, pairs
