"""A pair is what it was when it was yielded, and no other pair sees a change to it."""

import collections
import dataclasses
import enum
import functools
import itertools
import math
import os
import pickle
import tempfile
import threading
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from daskmr import Fold, Job, JobError, agg, from_pairs, per_worker
from daskmr.memory.copying import Copier, copy_of
from daskmr.runtime.compiled.effects import only_reads
from daskmr.serialize import dump_data

TINY = {"memory": "100KB", "partitions": 2}


@dataclasses.dataclass
class Box:
    items: list


@dataclasses.dataclass(slots=True)
class Slotted:
    items: list


Named = collections.namedtuple("Named", "name items")
Colour = enum.Enum("Colour", "RED")


def listed(key, values):
    yield key, list(values)


#: What makes a value, what sets the number in it, and what reads that.
REUSED = {
    "list": (lambda: [0], lambda v, n: v.__setitem__(0, n), lambda v: v[0]),
    "dict": (dict, lambda v, n: v.update(n=n), lambda v: v["n"]),
    "array": (lambda: np.zeros(1), lambda v, n: v.fill(n), lambda v: v[0]),
    "in a tuple": (lambda: ("a", [0]), lambda v, n: v[1].append(n), lambda v: v[1].pop()),
    "in an object": (lambda: Box([0]), lambda v, n: v.items.append(n), lambda v: v.items[-1]),
}


@pytest.mark.parametrize("kind", REUSED)
def test_a_value_may_change_after_it_is_yielded(kind, where):
    make, put, get = REUSED[kind]

    def mapper(_, count):
        # Nothing before gives away that a value which can change will come.
        for _ in range(3000):
            yield "plain", 1
        value = make()
        for n in range(count):
            put(value, n)
            yield "reused", value

    def reducer(key, values):
        if key == "reused":
            yield key, list(map(get, values))

    assert list(Job().map(mapper).reduce(reducer).run([5], **where)) == [("reused", [*range(5)])]


def windows(_, words):
    window = []
    for word in words:
        window.append(word)
        yield window, window
        del window[:-1]


WINDOWS = [["a"], ["a", "b"], ["b", "a"], ["a", "b"]]


@pytest.mark.parametrize(
    "then",
    [
        lambda job: job,
        lambda job: job.sort(),
        lambda job: job.top(3, by="key"),
        lambda job: job.reduce(listed),
        lambda job: job.combine(lambda key, values: [(key, v) for v in values]).reduce(listed),
        lambda job: job.fold(agg.count),
        lambda job: job.fold(agg.sum),
        lambda job: job.fold(agg.max),
        lambda job: job.map_batches(lambda frame: (0, frame["value"])),
    ],
)
@pytest.mark.parametrize("skip_errors", [0, 1])
def test_every_operator_holds_keys_and_values_as_they_were_yielded(then, skip_errors):
    expected = then(Job()).run(from_pairs(zip(WINDOWS, WINDOWS)), workers=1)
    found = then(Job().map(windows)).run(["abab"], workers=1, skip_errors=skip_errors)
    assert list(found) == list(expected)


def thrice(key, n):
    row = {"n": 0, "items": np.zeros(1)}
    for _ in range(3):
        yield key, row


def bumped(row):
    row["n"] += 1
    return row["n"]


def filled(key, row):
    np.add(row["items"], 1, out=row["items"])
    yield key, row["items"].sum()


@pytest.mark.parametrize(
    "mapper",
    [
        lambda key, row: [(key, bumped(row))],
        lambda key, row: [(key, row.pop("n") + 1)],
        lambda key, row: [(key, row["items"].put(0, row["items"] + 1) or row["items"][0])],
        filled,
    ],
)
@pytest.mark.parametrize(
    "before",
    [
        Job().map(thrice),
        Job().map(thrice).filter(lambda key, row: True),
        Job().map(thrice).join({0: None}, how="semi"),
        Job().map(thrice).join({0: None}).map(lambda key, sides: [(key, sides[0])]),
        Job().reduce(thrice),
        Job().map_partitions(lambda pairs: (p for pair in pairs for p in thrice(*pair))),
    ],
)
def test_a_mapper_may_change_a_value_that_the_step_before_yields_again(before, mapper):
    assert list(before.map(mapper).run([0], workers=1)) == [(0, 1)] * 3


def test_a_function_of_a_partition_may_keep_what_it_is_given(where):
    job = Job().map(windows).map_partitions(list)
    assert list(job.run(["abab"], **where)) == list(zip(WINDOWS, WINDOWS))


def test_a_mapper_that_only_reads_needs_no_copy_and_a_captured_object_stays_itself(where):
    class Node:
        def __init__(self):
            self.name = "node"

    nodes, words = {"a": Node()}, {"a"}

    def reads(key, row):
        if row.get("word").lower() in words and math.isfinite(len(row)):
            yield key, row

    job = Job().map(reads).filter(lambda key, row: row["word"])
    passed = Job().map(lambda k, n: [(k, nodes["a"])]).map(lambda k, v: [(v.name, v is nodes["a"])])
    assert list(passed.run([0], **where)) == [("node", True)]
    assert all(map(only_reads, job.steps)) and not only_reads(Job().map(filled).steps[0])


def test_a_mapper_may_partition_an_array_in_place_and_needs_no_copy_to_read_one():
    def twice(key, value):
        yield from [(key, np.array([2, 1]))] * 2

    def first(key, array):
        yield key, int(array[0])
        array.partition(0)

    assert list(Job().map(twice).map(first).run([0], workers=1)) == [(0, 2)] * 2
    axes = np.ones(2)
    assert only_reads(Job().map(lambda key, point: [(key, point @ axes)]).steps[0])


@pytest.mark.parametrize(
    ("make", "reads"),
    [
        (lambda: collections.defaultdict(int), lambda n, row: [(row[0][n], len(row[0]))]),
        (
            lambda: pd.DataFrame({"x": [1]}),
            lambda n, row: [(0, row[0].values[0][0]), row[0].replace(1, 5, inplace=True)][:1],
        ),
    ],
)
def test_a_mapper_that_seems_to_read_gets_a_copy_of_what_that_could_change(make, reads):
    def again(key, value):
        row = [make()]
        yield from ((n, row) for n in range(3))

    job = Job().map(again).map(reads)
    assert only_reads(job.steps[1])
    assert list(job.run([0], workers=1)) == [(0, 1)] * 3


def test_what_reading_changes_is_copied_though_plain_pairs_came_first():
    def again(key, value):
        row = {"counts": collections.defaultdict(int)}
        yield 0, {"counts": {0: 0}}
        yield from ((n, row) for n in range(3))

    job = Job().map(again).map(lambda n, row: [(row["counts"][n], len(row["counts"]))])
    assert only_reads(job.steps[1])
    assert list(job.run([0], workers=1)) == [(0, 1)] * 4


def test_a_handle_passes_to_the_next_mapper_as_itself(where, tmp_path):
    class Owner:
        def __init__(self):
            self.descriptor = os.open(__file__, os.O_RDONLY)

        def __del__(self):
            os.close(self.descriptor)

    class Reader:
        def __init__(self):
            self.count, self.lock = 0, threading.Lock()

    def opens(key, _):
        with open(__file__) as text, tempfile.NamedTemporaryFile(dir=tmp_path) as scratch:
            for handle in text, scratch, iter([1]), itertools.count(), Owner(), Reader():
                yield id(handle), {"handle": handle}

    def takes(address, row):
        yield id(row.pop("handle")) == address, len(os.listdir(tmp_path))

    assert list(Job().map(opens).map(takes).run([0], **where)) == [(True, 1)] * 6


def test_a_large_table_that_is_captured_or_loaded_is_not_copied_for_each_pair(where):
    captured = {n: [n] for n in range(1000)}
    loaded, cached = per_worker(lambda: (Box([0] * 1000), 1)), functools.cache(lambda: [0] * 1000)

    def gives(key, _):
        for table in captured, loaded()[0], cached():
            yield id(table), {"table": table}

    job = Job().map(gives).map(lambda address, row: [(id(row.pop("table")) == address, 0)])
    assert all(is_same for is_same, _ in list(job.run(range(9), partitions=1, **where))[-3:])


def test_a_large_captured_buffer_is_still_copied():
    buffer = np.zeros(5000)

    def fills(key, n):
        buffer.fill(n)
        yield key, buffer

    kept = Job().map(fills).map_partitions(list).run(range(4), workers=1)
    assert [each[0] for _, each in kept] == [0, 1, 2, 3]
    changed = Job().map(lambda key, n: [(key, {"items": buffer})]).map(filled)
    assert [total for _, total in changed.run(range(4), workers=1)] == [20000] * 4


def test_a_reducer_and_a_source_may_reuse_one_object(where):
    def rows():
        row = {}
        for row["n"] in range(3):
            yield "key", row

    def running(key, values):
        seen = []
        for value in values:
            seen.append(value["n"])
            yield key, seen

    result = Job().reduce(running).run(from_pairs(rows()), **where)
    assert [seen for _, seen in result] == [[0], [0, 1], [0, 1, 2]]


def into_the_first(key, tallies):
    for tally in tallies[1:]:
        tallies[0]["n"] += tally["n"]
    yield key, tallies[0]


def merged(total, tally):
    if total is None:
        return tally
    total["n"] += tally["n"] if tally else 0
    return total


@pytest.mark.parametrize(
    "then",
    [
        lambda job: job.reduce(into_the_first),
        lambda job: job.combine(into_the_first).reduce(into_the_first),
        lambda job: job.fold(Fold(lambda: None, merged, merged)),
    ],
    ids=["reduce", "combine", "fold"],
)
def test_a_value_that_was_yielded_under_several_keys_may_be_changed(then, where):
    def mapper(_, line):
        tally = {"n": 1}
        for word in line.split():
            yield word, tally

    result = then(Job().map(mapper)).run(["a a a b", "a b c"], **where)
    assert result.to_dict() == {"a": {"n": 4}, "b": {"n": 2}, "c": {"n": 1}}


def test_a_pattern_may_take_a_method_that_changes_a_shared_value():
    def growing(key, items):
        match items:
            case list(append=add):
                add(key)
        yield key, len(items)

    job = Job().map(lambda _, items: ((n, items) for n in range(3))).map(growing)
    assert list(job.run([[]], workers=1)) == [(0, 1), (1, 1), (2, 1)]


def test_a_list_may_hold_one_object_many_times(where):
    job = Job().map(lambda _, seen: [(0, seen.append(1) or len(seen))])
    assert list(job.run([[]] * 4, **where)) == [(0, 1)] * 4


def test_what_cannot_be_copied_may_still_reach_a_combiner():
    job = Job().map(lambda _, n: [(0, [threading.Lock()])]).combine(lambda k, v: [(k, len(v))])
    assert list(job.reduce(lambda k, v: [(k, sum(v))]).run(range(3), workers=1)) == [(0, 3)]


def cycle():
    box = Box([])
    box.items += [box, (box.items,)]
    return box


@pytest.mark.parametrize(
    "value",
    [
        {"a": [1, {2}], (1, 2): bytearray(b"x"), "b": {frozenset({(1, 2)})}},
        collections.Counter("aab"),
        collections.defaultdict(list, a=[1]),
        collections.OrderedDict(a=[1]),
        collections.deque([[1]], 3),
        Slotted([Colour.RED]),
        Named("a", [1]),
        cycle(),
        ValueError("why", [1]),
        np.array([[1], None], object),
        np.ma.masked_equal([1, 2], 2),
        pd.DataFrame({"a": [1], "b": ["x"]}),
    ],
    ids=lambda value: type(value).__name__,
)
def test_a_copy_is_what_another_task_would_get(value):
    copy = copy_of(value)
    assert copy is not value and type(copy) is type(value)
    assert repr(copy) == repr(pickle.loads(pickle.dumps(value)))


def test_a_dict_has_copies_of_its_keys_in_their_order_and_may_hold_itself():
    key, inner = Exception("equal only to itself"), {"n": 1}
    value = {"a": inner, key: inner, (1, 2): [key]}
    value["all"] = value
    new = copy_of(value)
    first, new_key, *rest = new
    assert (first, rest) == ("a", [(1, 2), "all"])
    assert new_key is new[1, 2][0] is not key
    assert new["a"] is new[new_key] is not inner
    assert new["all"] is new is not value


def test_a_copy_keeps_what_its_parts_share():
    inner = []
    outer = copy_of({"a": inner, "b": (inner,)})
    assert outer["a"] is outer["b"][0] and outer["a"] is not inner
    box = copy_of(cycle())
    assert box.items[0] is box and box.items[1][0] is box.items


def test_the_tables_of_an_instance_are_copied_with_what_they_share():
    counts, groups = collections.Counter("aab"), collections.defaultdict(list)
    groups["all"] += [groups, counts]
    box = Box([counts, groups])
    new_counts, new_groups = copy_of(box).items
    counts["a"] += 1
    assert type(new_counts) is collections.Counter and new_counts == {"a": 2, "b": 1}
    assert new_groups["all"][0] is new_groups and new_groups["all"][1] is new_counts
    assert new_groups["other"] == [] and list(groups) == ["all"]


@pytest.mark.parametrize(
    "value", [("a", (1, None)), Named("a", 1), Colour.RED, object(), np.float64(1), len, Box]
)
def test_what_cannot_change_is_not_copied(value):
    assert copy_of(value) is value


def test_a_spilled_group_keeps_the_changes_of_an_earlier_pass(where):
    def normalised(key, values):
        assert not isinstance(values, list)
        total = sum(value["n"] for value in values)
        for value in values:
            value["n"] /= total
        yield key, sum(value["n"] for value in values)

    job = Job().map(lambda _, n: [(0, {"n": n})]).reduce(normalised)
    assert job.run(range(3000), **TINY, **where).to_dict() == {0: pytest.approx(1.0)}


def act(values, held, action, index):
    if action == "hold":
        held.append(values[index].items)
    elif action == "hold the item":
        held.append(values[index])
    elif action == "change what is held":
        for each in held:
            getattr(each, "items", each).append(index)
    elif action == "let go":
        held.clear()
    elif action == "change":
        values[index].items.append("changed")
    elif action == "change all":
        for value in reversed(values) if index % 2 else values:
            value.items.append(index)
    elif action == "nested loops":
        for value in values:
            if value.items[0] == index:
                value.items.append(sum(len(other.items) for other in values))
            value.items.append("after")
    elif action == "attach":
        values[index].items.append(len)
        values[index].lock = threading.Lock()
    elif action == "share":
        values[index].items = values[-index].items


ACTIONS = ["hold", "hold the item", "change what is held", "let go", "change", "change all"]
ACTIONS += ["nested loops", "attach", "share"]


@settings(max_examples=15)
@given(st.lists(st.tuples(st.sampled_from(ACTIONS), st.integers(0, 23)), min_size=4, max_size=12))
def test_a_spilled_group_behaves_as_a_list_does(actions):
    def reducer(key, values):
        held = []
        for action in actions:
            act(values, held, *action)
            sum(1 for _ in values)
        yield isinstance(values, list), [value.items for value in values]

    job = Job().map(lambda _, n: [(0, Box([n, "x" * 300]))]).reduce(reducer)
    [(is_list, found)] = job.run(range(24), workers=1, memory="17KB")
    assert not is_list
    assert found == next(reducer(0, [Box([n, "x" * 300]) for n in range(24)]))[1]


def test_keeping_changes_does_not_keep_the_group_in_memory():
    def reducer(key, values):
        tracemalloc.start()
        try:
            window = collections.deque(maxlen=10)
            for value in values:
                value["seen"] = True
                window.append(value)
            count = sum(value["seen"] for value in values)
            yield count, tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    job = Job().map(lambda _, n: [(0, {"text": [str(n) * 30_000]})]).reduce(reducer)
    [(count, peak)] = job.run(range(100, 300), workers=1, memory="2MB")
    assert count == 200 and peak < 4e6, "the group takes 18 MB"


class Awkward:
    def __init__(self, code, reason):
        self.message = f"{code}: {reason}"

    def __reduce__(self):
        return Awkward, (self.message,)


@pytest.mark.parametrize("then", [lambda job: job, lambda job: job.reduce(listed), Job.sort])
def test_a_value_that_does_not_unpickle_is_named(then, where):
    job = then(Job().map(lambda _, n: [(f"key {n}", Awkward(n, "why") if n == 2 else n)]))
    with pytest.raises(JobError, match=r"(?s)step \d .* cannot be unpickled .*Awkward") as caught:
        job.run(range(4), **where)
    assert caught.value.key == "key 2"


class Fragile:
    """Can be copied, but not loaded from the pickle that passes between tasks."""

    def __reduce_ex__(self, protocol):
        return (Fragile, ()) if protocol < 5 else (int, ("not a number",))


def test_a_value_that_fails_only_on_arrival_names_the_step(where):
    with pytest.raises(JobError, match=r"step 2 \(reduce 'listed'\) .* cannot be unpickled"):
        Job().map(lambda _, n: [(n, Fragile())]).reduce(listed).run([1], **where)


@pytest.mark.parametrize("how", ["inner", "outer"])
@pytest.mark.parametrize("options", [{}, TINY], ids=["in memory", "spilled"])
def test_a_step_may_change_a_value_that_is_joined_to_several(how, options, where):
    def marked(key, both):
        for side in both:
            side.append("seen")
        yield key, both

    left, right = ([("key", [n]) for n in range(count)] for count in (300, 2))
    job = Job().join(from_pairs(right), how=how).map(marked)
    expected = [("key", ([a, "seen"], [b, "seen"])) for a in range(300) for b in range(2)]
    assert list(job.run(from_pairs(left), **options, **where)) == expected


@pytest.mark.parametrize("how", ["inner", "outer"])
def test_a_large_joined_value_is_shared_and_must_not_change(how, where):
    joined = Job().join({"table": list(range(5000))}, how=how)
    rows, options = from_pairs([("table", n) for n in range(9)]), {"partitions": 1, **where}
    reading = joined.map_partitions(lambda pairs: [(len({id(t) for _, (_, t) in list(pairs)}), 0)])
    assert list(reading.run(rows, **options)) == [(2, 0)]
    popping = joined.map(lambda key, both: [(key, both[1].pop())])
    assert list(popping.run({"table": 0}, **options)) == [("table", 4999)]
    with pytest.raises(JobError, match=r"step 1 \(join.* changed a value of the key 'table'"):
        popping.run(rows, **options)


def test_the_rows_of_a_frame_may_share_an_object():
    def tallies(frame):
        return frame["word"], [{"n": 1}] * len(frame)

    job = Job().map_batches(tallies).reduce(into_the_first)
    result = job.run(pd.DataFrame({"word": [*"abcdefghijklmnopqrstuvwxyz" * 3]}), workers=1)
    assert [tally for _, tally in result] == [{"n": 3}] * 26


def test_an_item_of_the_input_that_does_not_unpickle_is_refused():
    with pytest.raises(JobError, match=r"the input, after record 0: .* cannot be unpickled"):
        Job().run([Awkward(1, "why")], workers=1)


def arrays():
    frozen = np.arange(3.0)
    frozen.flags.writeable = False
    grid = np.arange(6).reshape(2, 3)
    yield from (np.zeros(1), grid, grid.T, grid[:, ::2], frozen, np.array(2.5), np.zeros((0, 2)))
    for dtype in "?", "u1", ">i4", "f2", "c16", "M8[D]", "U3", "O", "i2,f4":
        yield np.ones(2, dtype)
    yield from (np.arange(9000), np.ma.masked_equal([1, 2], 2))


def test_arrays_are_copied_and_pickled_as_numpy_would():
    def traits(array):
        flags = array.flags
        return type(array), array.dtype, array.shape, repr(array), flags.writeable, flags.fnc

    values = list(arrays())
    *loaded, again = pickle.loads(dump_data([*values, values[1]]))
    assert list(map(traits, loaded)) == list(map(traits, pickle.loads(pickle.dumps(values, 5))))
    assert again is loaded[1]
    *copies, again = copy_of([*values, values[1]])
    assert list(map(traits, copies)) == [traits(value.copy("K")) for value in values]
    assert again is copies[1] and not any(map(np.shares_memory, copies, values))


def test_a_tuple_of_arrays_is_copied_with_what_its_parts_share():
    copier, array, items = Copier(), np.arange(3.0), [1]
    copier.copy(array)
    boxed = np.array([None, items], object)
    for value in (np.float64(1), array, "a", 2), (array, array), (array, items), (array, boxed):
        weight, copy = copier.weight, copier.copy(value)
        assert repr(copy) == repr(value) and copier.weight > weight + array.nbytes
        assert not {id(array), id(items), id(boxed)} & set(map(id, copy))
        assert (copy[0] is copy[1]) == (value[0] is value[1])
    assert copy[1][1] is not items
    # The second of these has the layout of the first, and the others do not.
    for value in (array, 1), (array, "a" * 9000), (array, items), (1, array), (array, 1, 2):
        weight, copy = copier.weight, copier.copy(value)
        assert repr(copy) == repr(value) and not {id(array), id(items)} & set(map(id, copy))
        assert copier.weight > weight + len(repr(value))


def test_a_marker_stays_itself_among_records_of_its_class(where):
    class Tag:
        def __init__(self, name):
            self.name = name

    missing = Tag("missing")
    job = Job().map(lambda _, n: [(0, Tag("missing")), (0, missing)])
    job = job.reduce(lambda key, tags: [(key, [tag is missing for tag in tags])])
    assert list(job.run(range(3), **where)) == [(0, [False, True] * 3)]


def test_a_sum_of_floats_from_one_buffer_has_each_as_it_was():
    def mapper(_, count):
        buffer = np.zeros(2)
        for n in range(count):
            buffer.fill(n)
            yield "array", buffer
            yield "scalar", buffer[0]
            yield "mixed", buffer if n % 2 else buffer.astype("f4")[:1]

    totals = Job().map(mapper).fold(agg.sum).run([5], workers=1).to_dict()
    assert totals["array"].tolist() == totals["mixed"].tolist() == [10, 10]
    assert totals["scalar"] == 10 and type(totals["scalar"]) is float
    with pytest.raises(JobError, match="broadcast"):
        Job().map(lambda _, n: [(0, np.zeros(n))]).fold(agg.sum).run([2, 2, 3], workers=1)


@pytest.mark.parametrize(
    "make",
    [
        lambda n: np.array([n, 0.5]),
        lambda n: np.full((2, 3), n, ">i2"),
        lambda n: np.arange(6).reshape(2, 3).T + n,
        lambda n: np.array(n),
        lambda n: np.zeros(0),
        lambda n: np.ones(2, "f4" if n == 7 else "f8"),
        lambda n: np.ones(1 + (n == 7)),
        lambda n: np.ones(2, np.dtype("f8", metadata={"unit": n})),
        lambda n: [1.0] if n == 7 else np.ones(1),
    ],
)
@pytest.mark.parametrize("key", ["text", ["a list"]], ids=["text", "list"])
def test_arrays_cross_a_shuffle_as_they_are(make, key):
    def traits(key, values):
        for value in values:
            is_array = type(value) is np.ndarray
            kept = getattr(value, "base", None)
            assert kept is None or memoryview(kept).nbytes <= value.nbytes
            yield key, (repr(value), is_array and (value.flags.fnc, value.flags.writeable))
            yield key, is_array and dict(value.dtype.metadata or {})

    found = Job().map(lambda _, n: [(key, make(n))]).reduce(traits).run(range(9), workers=1)
    assert list(found) == list(traits(key, [copy_of(make(n)) for n in range(9)]))


@pytest.mark.parametrize(
    "job",
    [Job(), Job().reduce(lambda key, values: [(key, value) for value in values]), Job().sort()],
    ids=["stored", "grouped", "sorted"],
)
def test_a_value_among_plain_ones_keeps_the_parts_that_it_shares(job):
    shared = []
    pairs = [(0, None), (0, (shared, shared)), (0, None)]
    [_, (_, (first, second)), _] = job.run(from_pairs(pairs), workers=1)
    assert first is second and first is not shared
