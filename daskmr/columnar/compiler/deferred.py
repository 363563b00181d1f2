"""The calls that a batch leaves for Python, from the statements that ``deferring`` found."""

from __future__ import annotations

import builtins
from collections import ChainMap, Counter, OrderedDict, defaultdict
from collections.abc import Callable, Sequence
from itertools import chain, repeat
from types import CodeType, FunctionType
from typing import Any, NamedTuple

import numpy as np

from daskmr.columnar import require
from daskmr.columnar.columns import Composite, Mixed, Nullable, Tuples, type_of
from daskmr.columnar.columns.buffer import Array
from daskmr.columnar.columns.producing import Columns
from daskmr.columnar.compiler.deferring import Site
from daskmr.columnar.compiler.variables import is_immutable
from daskmr.columnar.kernels.numbers import INT_LIMIT, magnitude
from daskmr.columnar.shuffling.grouping import grouped


class Additions(NamedTuple):
    """The operands of a site that ``is_held``, and the input row behind each. None descends."""

    site: Site
    operands: Any
    rows: Array

    def cut_at(self, row: int | None) -> tuple[Any, Additions | None]:
        """Return the operands from before ``row``, or with None all of them, and the rest."""
        site, operands, rows = self
        if row is None or (place := int(rows.searchsorted(row))) == len(rows):
            return operands, None
        return operands.cut(0, place), Additions(site, operands.cut(place, len(rows)), rows[place:])


class Deferred(NamedTuple):
    """Each of ``functions`` is to be called on its item of ``operands``, in this order."""

    functions: Sequence[Callable[[Any], None]] = ()
    operands: Sequence[Any] = ()
    #: The input row behind each call. They never descend.
    rows: Array = np.arange(0)
    #: Further statements, which cannot fail, and change nothing that the others use.
    additions: Sequence[Additions] = ()

    def within(self, rows: Array) -> Deferred:
        """Return the same, for an input that was these ``rows`` of a larger one."""
        additions = [each._replace(rows=rows.take(each.rows)) for each in self.additions]
        return self._replace(rows=rows.take(self.rows), additions=additions)


def in_turn(
    met: Sequence[tuple[Site, Tuples]], order: Array, origins: Array, has_gaps: bool
) -> Deferred:
    """Return the calls for the statements that were ``met``, each with its operands.

    The rows of those are numbered end to end. ``order`` has the numbers of the rows that count, as
    Python would come to them, and ``origins`` the input row of each. ``has_gaps`` says that the
    real function will have records in between.
    """
    turn_of = np.full(sum(len(operands) for _, operands in met), -1)
    turn_of[order] = np.arange(len(order))
    functions, listed, turns, start = list[Any](), list[Any](), [np.arange(0)], 0
    additions = []
    # Ints may be summed, but not if they would then meet a float in another order.
    with_floats = {site.attribute for site, operands in met if not _adds_ints(site, operands)}
    for site, operands in met:
        own = turn_of[start : (start := start + len(operands))]
        if not len(rows := np.flatnonzero(own >= 0)):
            continue
        fields = list((operands if len(rows) == len(own) else operands.take(rows)).fields[:-1])
        for field, is_borrowed in zip(fields, site.are_borrowed):
            require(_cannot_change(field, is_borrowed), "an object that is kept, and could change")
        may_sum = site.attribute not in with_floats
        if may_sum and site.is_held and sum(other is site for other, _ in met) == 1:
            additions.append(Additions(site, Tuples(tuple(fields)), origins.take(own.take(rows))))
            continue
        may_sum &= site.is_integral or not has_gaps
        # The keys 1 and 1.0 are one group, but only the first is an index of a list.
        may_sum &= not any(isinstance(field, Mixed) for field in fields)
        if may_sum and _makes_ints(getattr(site.total, "default_factory", None)):
            firsts, sums = _summed(fields)
            if has_only_ints(_touched(site.total, sums)):
                rows, fields = rows.take(firsts), sums
        listed += Tuples(tuple(fields)).tolist() if fields else repeat((), len(rows))
        functions += repeat(site.function, len(rows))
        turns.append(own.take(rows))
    all_turns = np.concatenate(turns)
    if len(turns) > 2:
        places = all_turns.argsort().tolist()
        functions, listed = (list(map(items.__getitem__, places)) for items in (functions, listed))
    return Deferred(functions, listed, origins.take(np.sort(all_turns)), additions)


def _adds_ints(site: Site, operands: Tuples) -> bool:
    """Tell whether the amounts are ints, and so is what a new key starts from."""
    *fields, _ = operands.fields
    return site.adds and all(type_of(field) is int for field in site.amounts(fields))


def has_only_ints(total: Any, depth: int = 2) -> bool:
    """Tell whether ``total`` is an int, or its items and theirs are, and it makes no others."""
    if not depth or type(total) not in (dict, defaultdict, Counter, OrderedDict, list):
        return type(total) is int
    if not _makes_ints(getattr(total, "default_factory", None)):
        return False
    items = total.values() if isinstance(total, dict) else total
    if (kinds := set(map(type, items))) <= {int}:
        return True
    if depth > 1 and kinds <= {list, int}:  # This is the quick way for many short lists.
        lists = (one for one in items if type(one) is list)
        return {int}.issuperset(map(type, chain.from_iterable(lists)))
    return all(has_only_ints(one, depth - 1) for one in items)


def _touched(total: Any, operands: list[Any]) -> Any:
    """Return as much of ``total`` as additions with these operands can change."""
    if type(total) not in (dict, defaultdict, Counter, OrderedDict) or not operands[1:]:
        return total
    if len(total) <= len(operands[0]):
        return total
    return list(map(total.get, operands[0].tolist(), repeat(0)))


def _makes_ints(factory: Any) -> bool:
    """Tell whether a factory is ``int``, ``Counter``, or the like of ``lambda: [0, 0]``."""
    if type(factory) is not FunctionType:
        return any(factory is one for one in (None, int, Counter))
    # It is called to find out, if it has nothing but constants with which to do any harm.
    code, known = factory.__code__, {"int": int, "Counter": Counter, "defaultdict": defaultdict}
    names = ChainMap(factory.__globals__, vars(builtins))
    if (
        code.co_name != "<lambda>"
        or code.co_freevars
        or code.co_varnames
        or any(type(one) is CodeType for one in code.co_consts)
        or any(name not in known or names.get(name) is not known[name] for name in code.co_names)
    ):
        return False
    return has_only_ints(factory(), 1)


def _cannot_change(column: Any, only_its_items: bool = False) -> bool:
    """Tell whether no program could tell a row from its copy."""
    if isinstance(column, Mixed | Nullable):
        shapes = column.columns if isinstance(column, Mixed) else [column.column]
        return all(_cannot_change(shape, only_its_items) for shape in shapes)
    parts = column.children() if isinstance(column, Composite) else ()
    return (only_its_items or is_immutable(type_of(column))) and all(map(_cannot_change, parts))


def _is_one_int(column: Any) -> bool:
    return isinstance(column, np.ndarray) and type_of(column) is int and not np.ptp(column)


def _summed(fields: list[Any]) -> tuple[Array, list[Any]]:
    """Return the first row of each key, and its operands with the sum of the key's amounts."""
    *others, amounts = fields
    require(magnitude(amounts) * len(amounts) < INT_LIMIT, "an int beyond 64 bits")
    if not others:
        return np.arange(1), [amounts.sum(keepdims=True)]
    # An index that is the same in all rows tells none apart.
    varying = [one for one in others if not _is_one_int(one)] or others[:1]
    keys = Tuples(tuple(varying)) if varying[1:] else varying[0]
    groups: Any = grouped(Columns(keys, np.arange(len(amounts)))).values
    firsts, sums = (
        groups.items.take(groups.starts),
        np.add.reduceat(amounts.take(groups.items), groups.starts),
    )
    return firsts, [*(field.take(firsts) for field in others), sums]
