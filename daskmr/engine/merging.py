"""The tree of ``Bag.foldby``, which merges the partial results of a stage that combines.

Each of its tasks takes the outputs of some consecutive tasks below it, and runs a small stage that
makes one output of them. So thousands of map tasks with few keys leave a handful of outputs, with
their values still in input order. Where merging proves to save little, the tree only gathers.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from dask.bag.core import Bag
from dask.task_spec import List

from daskmr.core.classes import lazy_dataclass
from daskmr.core.parts import Part
from daskmr.engine import graphs
from daskmr.plan.sizing import FOLDBY_BRANCH
from daskmr.runtime.spec import TaskSpec
from daskmr.shuffle.segments import Output

#: Runs one task, wherever the runner has its tasks run. It takes the arguments of ``run_task``.
RunTask = Callable[..., list[Output]]


@lazy_dataclass(frozen=True)
class Merger:
    """All that a task of the tree needs, to run the stage that merges."""

    run: RunTask
    code: Any
    spec: TaskSpec


@lazy_dataclass(frozen=True)
class _Partial:
    """The outputs that stand for the senders from ``first`` up to ``stop``."""

    first: int
    stop: int
    outputs: list[Output]
    #: None once merging has stopped paying.
    merger: Merger | None


def _leaf(first: int, senders: list[list[Output]], merger: Merger | None) -> list[_Partial]:
    return [_Partial(n, n + 1, outputs, merger) for n, outputs in enumerate(senders, first)]


def _one_key(partial: _Partial) -> int:
    return 0


def _merged(earlier: _Partial, later: _Partial) -> _Partial:
    """Join two partial results, and merge their outputs if there are enough of them."""
    if earlier.stop != later.first:
        raise RuntimeError("this version of Dask merges the results of Bag.foldby in another order")
    merger = earlier.merger and later.merger
    both = _Partial(earlier.first, later.stop, [*earlier.outputs, *later.outputs], merger)
    if not merger or len(both.outputs) < FOLDBY_BRANCH:
        return both
    segments = [segment for output in both.outputs for segment in output.segments]
    # Its segments get the origin of the first sender, which keeps their place in the input's order.
    origin = min((segment.origin for segment in segments), default=0)
    spec = replace(merger.spec, part=Part(both.first, range(origin, origin + 1)), stopping=None)
    [output] = merger.run(merger.code, spec, both.first, segments, [])
    has_paid = 2 * output.summary.nbytes < sum(segment.nbytes for segment in segments)
    outputs = [replace(output, pickled_summary=b"")]
    return replace(both, outputs=outputs, merger=merger if has_paid else None)


def _outputs(root: Sequence[tuple[int, _Partial]]) -> list[Output]:
    [(_, partial)] = root
    return partial.outputs


def folded(title: str, senders: Sequence[Any], merger: Any, after: Sequence[Any]) -> Bag:
    """Return a Bag whose one partition has the outputs of ``senders``, merged by ``merger``.

    Those two are arguments of a task, and may refer to ``after``. With no merger, it gathers.
    """
    firsts = range(0, len(senders), FOLDBY_BRANCH)
    leaves = [(_leaf, n, List(*senders[n : n + FOLDBY_BRANCH]), merger) for n in firsts]
    bag = graphs.layer(f"{title} gather", leaves, after)
    root = bag.foldby(_one_key, _merged, split_every=FOLDBY_BRANCH)
    return graphs.mapped(f"{title} merged", _outputs, root)
