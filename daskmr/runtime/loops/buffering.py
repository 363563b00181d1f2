"""Buffering pairs as they are yielded, in a form that becomes columns cheaply.

A ``PairBuffer`` holds the pairs of one batch, as a list for each leaf of their shape. A pair of
another shape is a *miss*: it is copied and kept aside, and the shape is widened after that batch.

A later operator can fail on a key that is not made of atoms, or on a sum of what is no number, and
its error must name the record. So such an *odd* pair ends its batch, and goes on by itself while
the input is still on that record. Once a total may be no number, any pair could fail, so buffering
stops. Pairs that a wrapper has yet to pack are packed as columns. Those that might not pack are
tried at once, for the same reason.
"""

from __future__ import annotations

import ast
import functools
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

from daskmr.columnar import require
from daskmr.columnar.compiler.rewriting import PREFIX
from daskmr.core.classes import lazy_dataclass
from daskmr.core.equality import groupable
from daskmr.core.records import Pair
from daskmr.memory.batches import BATCH_LENGTH, SHORT, Weighed, batch_weight, weigh, with_weight
from daskmr.memory.copying import SCALARS, Copier
from daskmr.memory.json_copying import JSON_SCALARS, NotPlain, json_copy
from daskmr.plan.steps import Step
from daskmr.runtime.calls import blaming
from daskmr.runtime.loops import shapes
from daskmr.runtime.loops.shapes import NUMBERS, Fields, Layout, Shape
from daskmr.shuffle.hashing import stable_hash

if TYPE_CHECKING:
    from daskmr.columnar.columns.producing import Columns

_MOST_PAIRS = 2**15
#: The first shape is that of so many pairs.
_FIRST_PAIRS = 32
#: After so many odd pairs, a key is tried here, and is odd only if it fails.
_ODD_PAIRS = 100
_ATOMS = SCALARS | {str}

#: Gives pairs to a buffer, and yields when that is full.
Loop: TypeAlias = Iterator[None]


class Packing(NamedTuple):
    """What a wrapper does to the pairs of the function inside it, as an ``MRJob``'s does."""

    step: Step
    pack: Callable[[Iterable[Pair]], Iterable[Pair]]
    #: The same for ``Columns``. It may raise ``Unsupported``.
    after: Callable[[Any], Any] | None
    #: Whether each pair is the value of another, whose key is its rank.
    is_ranked: bool

    def rows(self, pairs: Iterable[Pair]) -> Iterable[Pair]:
        """Pack rows, as they are asked for."""
        if not self.is_ranked:
            return self.pack(pairs)
        rank = None

        def inner() -> Iterator[Pair]:
            nonlocal rank
            for rank, pair in pairs:  # noqa: B007
                yield pair

        return ((rank, pair) for pair in self.pack(inner()))

    def columns(self, pairs: Columns) -> Columns:
        """Pack columns, or raise ``Unsupported``."""
        from daskmr.columnar.columns import Tuples

        assert self.after
        if not self.is_ranked:
            return self.after(pairs)  # type: ignore[no-any-return]
        inner: Any = pairs.values
        require(isinstance(inner, Tuples), "pairs of several shapes")
        return pairs._replace(values=Tuples(tuple(self.after(type(pairs)(*inner.fields)))))


@lazy_dataclass
class Buffered:
    """Some pairs, as a list for each leaf of a layout, or else as ``pairs``."""

    layout: Layout | None
    lists: list[list[Any]]
    pairs: list[Pair]
    #: The bytes of the copies among them, and whether some value could not be copied.
    weight: int
    doubtful: bool
    #: What must still be done to them.
    packing: Packing | None
    takes_sets: bool

    def __len__(self) -> int:
        return len(self.pairs or self.lists[0])

    def __iter__(self) -> Iterator[Pair]:
        return iter(self.pairs) if self.pairs else _rebuilt(self.layout, self.lists)

    def rows(self) -> Iterator[Weighed[Pair]]:
        """Yield the pairs in short lists."""
        pairs, each = iter(self), self.weight / len(self)
        if self.packing:
            with blaming(self.packing.step):
                pairs = iter(list(self.packing.rows(self)))
        while rows := list(islice(pairs, BATCH_LENGTH)):
            batch = with_weight(rows, max(weigh(rows), round(each * len(rows))))
            batch.doubtful = self.doubtful
            yield batch

    def columns(self) -> Columns:
        """Return the pairs as columns, or raise ``Unsupported``."""
        from daskmr.columnar.columns import from_values
        from daskmr.columnar.columns.instances import SETS, classes_in
        from daskmr.columnar.columns.producing import Columns

        if self.pairs or not self.layout:
            all_keys, values = zip(*self.pairs)
            keys = from_values(all_keys)
            pairs = Columns(keys, _column(object, iter([values]), not self.packing))
        else:
            lists = iter(self.lists)
            keys = _column(self.layout.keys, lists, False)
            pairs = Columns(keys, _column(self.layout.values, lists, not self.packing))
        require(self.takes_sets or classes_in(pairs.values).isdisjoint(SETS), "a set")
        return self.packing.columns(pairs) if self.packing else pairs


def _rebuilt(layout: Layout | None, lists: list[list[Any]]) -> Iterator[Pair]:
    if not layout:
        return iter(())
    rest = iter(lists)
    return zip(shapes.rebuilt(layout.keys, rest), shapes.rebuilt(layout.values, rest))


def _column(shape: Shape, lists: Iterator[Sequence[Any]], instances: bool) -> Any:
    from daskmr.columnar import columns
    from daskmr.columnar.columns.instances import require_plain

    if shape is str or shape in NUMBERS:  # The loop has tested the type of each.
        return columns.converting.from_alike(next(lists))
    if not isinstance(shape, Fields):
        return columns.from_values(next(lists), instances=instances, any_class=instances)
    fields = tuple([_column(part, lists, instances) for part in shape.members])
    if shape.is_instance():
        require(instances, f"a value of type {shape.kind.__name__}")
        require_plain(shape.kind, any_class=True)
        return columns.Instances(columns.Dicts(shape.names, fields), shape.kind)
    if shape.kind is dict:
        return columns.Dicts(shape.names, fields)
    return columns.Tuples(fields, shape.kind)


def _is_plain(key: Any, depth: int = 4) -> bool:
    """Tell whether ``key`` is made of atoms, and so can be grouped for certain."""
    if type(key) is tuple or type(key) is list:
        if _ATOMS.issuperset(map(type, key)):
            return True
        return depth > 0 and all(_is_plain(part, depth - 1) for part in key)
    return type(key) in _ATOMS


def _can_be_grouped(key: Any) -> bool:
    try:
        stable_hash(groupable(key))
    except Exception:
        return False
    return True


class PairBuffer:
    """Takes each pair as it is yielded, and keeps a batch of them within the budget."""

    def __init__(self, budget: int, is_summed: bool = False, takes_sets: bool = False) -> None:
        self.layout: Layout | None = None
        self.lists: list[list[Any]] = [[]]
        self.copier = Copier()
        self.copier.met = {}
        #: The most bytes that the copies in a batch may take.
        self.limit = batch_weight(budget)
        #: The most pairs in a batch. However long its short strings are, they fit in the budget.
        self.room = _FIRST_PAIRS
        #: The odd pair that has ended the batch.
        self.odd: Pair | None = None
        #: What must still be done to the pairs, and whether that is known to fail on the last.
        self.packing: Packing | None = None
        self.may_fail = False
        #: Whether the pairs that are left must go on as they come.
        self.is_over = False
        self._budget, self._is_summed, self._takes_sets = budget, is_summed, takes_sets
        #: Each miss, after the number of other pairs before it.
        self._misses: list[tuple[int, Pair]] = []
        self._odd_pairs = 0
        #: The packing that has taken a list or a dict, which only one for JSON does.
        self._packs_json: Packing | None = None
        self._next_layout: Layout | None = None

    def miss(self, key: Any, value: Any) -> bool:
        """Take a pair that does not have the layout, and tell whether the batch must end."""
        pair = self.copier.copy(key), self.copier.copy(value)
        self.copier.met = {}
        if self.packing:
            self._try_packing(self.packing.rows([pair]))
        elif self._is_summed and type(value) not in NUMBERS:
            self.stop()
            self.odd = pair
            return True
        elif not _is_plain(key):
            self._odd_pairs += 1
            if self._odd_pairs <= _ODD_PAIRS or not _can_be_grouped(key):
                self.odd = pair
                return True
        self._misses.append((len(self.lists[0]), pair))
        is_heavy = self.copier.weight > self.limit
        return is_heavy or len(self._misses) >= (self.room if self.layout else _FIRST_PAIRS)

    def stop(self) -> None:
        """Buffer no more pairs. A loop that is under way will pause at each pair."""
        self.is_over, self.room = True, 1

    def _copy_to_pack(self, value: Any) -> Any:
        """Copy a value, and try to pack it unless that is sure to work."""
        assert self.packing
        if self._packs_json is self.packing:
            try:
                new, weight = json_copy(value)
            except NotPlain:
                pass
            else:
                self.copier.weight += weight
                return new
        self._try_packing(self.packing.pack([("", value)]))
        if type(value) in (list, tuple, dict) and not self.may_fail:
            self._packs_json = self.packing
        return self.copier.copy(value)

    def _try_packing(self, packed: Iterable[Pair]) -> None:
        """If packing fails, end the batch, so that it fails again while the record is in hand."""
        try:
            deque(packed, 0)
        except Exception:
            self.may_fail = True
            self.copier.weight += self.limit + 1

    def take(self) -> Buffered:
        """Return the pairs so far. A loop that has paused can go on with the same lists."""
        lists = [each.copy() for each in self.lists]
        rows: list[Pair] = []
        if self._misses:
            others, done = _rebuilt(self.layout, lists), 0
            for before, pair in self._misses:
                if before > done:
                    rows += islice(others, before - done)
                    done = before
                rows.append(pair)
            rows += others
            all_keys, all_values = zip(*rows)
            keys, values = shapes.shape_of(all_keys), shapes.shape_of(all_values, not self.packing)
            self._next_layout = Layout(keys, values, self._is_summed)
            if self._is_summed and values not in NUMBERS:
                self._next_layout = Layout(keys, shapes.Atom, True)
        weight, doubtful = self.copier.weight, self.copier.failed
        buffered = Buffered(
            self.layout, lists, rows, weight, doubtful, self.packing, self._takes_sets
        )
        for each in self.lists:
            each.clear()
        self._misses, self.copier.weight, self.copier.failed = [], 0, False
        return buffered

    def adapt(self) -> Iterator[Buffered]:
        """Change to the layout that the misses have called for. No loop may be under way."""
        if self.is_over or self._next_layout in (None, self.layout):
            return
        if buffered := self.take():
            yield buffered
        self.layout = self._next_layout
        assert self.layout
        leaves = self.layout.leaves()
        self.lists = [[] for _ in leaves]
        heaviest = sum(64 if leaf in NUMBERS else SHORT for leaf in leaves)
        self.room = max(1, min(_MOST_PAIRS, self._budget // 16 // heaviest))

    def arguments(self) -> list[Any]:
        """Return what a loop gets for its ``parameters``."""
        names = shapes.NAMES | ({"scalars": JSON_SCALARS - {str}} if self.packing else {})
        copy = self._copy_to_pack if self.packing else self.copier.copy
        own = self, self.miss, self.copier, copy, self.limit, self.room
        classes = shapes.classes(self.layout.values) if self.layout else []
        return [*names.values(), *own, classes, *self.lists]


def parameters(layout: Layout | None) -> list[str]:
    """Return the variables that the code from ``shapes.buffering`` uses."""
    lists = (f"list{number}" for number in range(len(layout.leaves()) if layout else 1))
    names = (*shapes.NAMES, "buffer", "miss", "copier", "copy", "limit", "room", "classes")
    return [PREFIX + name for name in (*names, *lists)]


@functools.lru_cache(maxsize=64)
def loop_over_pairs(layout: Layout | None) -> Callable[..., Loop]:
    """Return a loop that takes an iterator of pairs, and then the ``arguments`` of a buffer."""
    body = shapes.buffering(layout, ast.Name("key"), ast.Name("value")).replace("\n", "\n  ")
    names = ", ".join(parameters(layout))
    source = f"def loop(pairs, {names}):\n for key, value in pairs:\n  {body}"
    namespace: dict[str, Any] = {"__name__": __name__}
    exec(compile(source, "<loop over pairs>", "exec"), namespace)
    return namespace["loop"]  # type: ignore[no-any-return]
