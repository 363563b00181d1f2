"""Trying a plan's compiled code on a sample of the input, so that ``explain`` tells the truth.

Compiled code has no effects, but the user's functions may have. So those are replaced by one that
gives nothing, and the trial ends at the first step that only Python can do. The one exception is a
callback that must be set up: its ``start`` is run, and for a first mapper so is one record.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from typing import Any

from daskmr.agg import Aggregator, Fold, Several
from daskmr.columnar import Unsupported
from daskmr.columnar.columns import as_lists, from_values
from daskmr.columnar.compiler.callbacks import named
from daskmr.columnar.producing import Columns
from daskmr.core.context import TaskContext, own_task
from daskmr.core.equality import groupable_pairs, originals
from daskmr.core.metrics import TaskMetrics
from daskmr.core.records import Pair, Source
from daskmr.errors import DaskmrError
from daskmr.memory.budget import TaskMemory
from daskmr.plan import operators as ops
from daskmr.plan.stages import Stage
from daskmr.plan.steps import Hooks, Map, PerTask, Step
from daskmr.runtime import arguments, compiled
from daskmr.runtime.spec import Attempt, TaskSpec
from daskmr.runtime.streams import Stream, read_batches
from daskmr.shuffle.segments import Summary

Operator = ops.Operator[Any]
_COMPILED = "compiled to columnar code"
_BUDGET = 2**28
_MOST_PAIRS = 50_000
#: The operators that change neither the pairs' types nor their shapes.
_PASSING = (
    *(ops.Write, ops.WriteShuffle, ops.ReadStage, ops.ReadShuffle, ops.NumberKeys),
    ops.PartialFold,
)


def with_verdicts(stages: Sequence[Stage], source: Source) -> list[Stage]:
    """Return ``stages``, with what a sample shows in the note of each compiled operator."""
    verdicts = {}
    # The run itself will report an error, and a sample may just be too small for a later step.
    with suppress(DaskmrError, Unsupported, ArithmeticError, TypeError, ValueError):
        for operator, verdict in _verdicts(stages, source):
            verdicts[id(operator)] = verdict

    def noted(operator: Any) -> Any:
        if not _is_compiled(operator) or not operator.notes:
            return operator
        verdict = verdicts.get(id(operator), f"{_COMPILED}, but is untried: no sample got here")
        return replace(operator, notes=(f"{named(operator.compiled.steps)} {verdict}",))

    return [replace(stage, operators=tuple(map(noted, stage.operators))) for stage in stages]


def _is_compiled(operator: Operator) -> bool:
    return bool(getattr(operator, "compiled", None)) and not getattr(operator, "builtin", None)


def _verdicts(stages: Sequence[Stage], source: Source) -> Iterator[tuple[Operator, str]]:
    pairs: list[Pair] = []
    # The stage that stores the small side of a join can come before the job's own first stage.
    own = (s for s in stages if getattr(s.reader, "source", ops.MAIN_SOURCE) == ops.MAIN_SOURCE)
    for operator in (each for stage in own for each in stage.operators):
        if _is_compiled(operator):
            pairs, verdict = _tried(operator, pairs, source)
            yield operator, verdict
        elif type(operator) is ops.Read and source.has_columns():
            with own_task():
                batch = next(read_batches(source.splits(1)))
                pairs = list(batch.pairs(iter(batch.records())))
        else:
            pairs = _after(operator, pairs)
        if not pairs:
            return


def _after(operator: Operator, pairs: list[Pair]) -> list[Pair]:
    """Return pairs like those that ``operator`` would give, or none if only Python can tell."""
    if isinstance(operator, ops.MergeFolds):
        fold = operator.step.fold
        if _is_built_in(fold):
            return [(key, fold.conclude([fold.summarise(own)])) for key, own in _grouped(pairs)]
    is_passing = isinstance(operator, _PASSING) and not isinstance(operator, ops.JoinByHash)
    return pairs if is_passing or getattr(operator, "builtin", None) else []


def _is_built_in(fold: Aggregator) -> bool:
    if isinstance(fold, Several):
        return all(map(_is_built_in, fold.parts.values()))
    return not isinstance(fold, Fold)


def _grouped(pairs: list[Pair]) -> list[Pair]:
    groups = defaultdict(list)
    for key, value in groupable_pairs(pairs):
        groups[key].append(value)
    return list(zip(originals(groups), groups.values()))


def _tried(operator: Any, pairs: list[Pair], source: Source) -> tuple[list[Pair], str]:
    """Run one compiled operator. Return some of its pairs, and what it did with its input."""
    task, code = TaskContext(TaskMetrics(0)), operator.compiled
    calls = getattr(operator, "mappers", None) or getattr(operator, "calls", [operator])
    calls = [replace(call, step=_harmless(call.step, code)) for call in calls]
    # The sample has no ranks, and is never sorted.
    calls = [replace(one, ranked=False) if type(one) is ops.CallReducer else one for one in calls]
    with own_task(task):
        memory = TaskMemory(task, _BUDGET, None, None)
        attempt = Attempt(TaskSpec("", 1, _BUDGET), memory, [], {}, Summary(task.metrics))
        run = compiled.Calls(calls, code, attempt, _set_up_only, "")
        if isinstance(operator, ops.ReadColumns):
            batches = islice(read_batches(source.splits(1)), 1)
            given: Any = arguments.from_files(batches, code.kind, code.form.per_file)
        else:
            is_map = isinstance(code.steps[0], Map)
            pairs = pairs if is_map else _grouped(pairs)
            keys, values = map(from_values, zip(*pairs))
            batch = Columns(keys, values if is_map else as_lists(values))
            given = arguments.from_stream(Stream([batch], has_columns=True))
        made = list(islice(Stream(run.batches(given), has_columns=True).pairs(), _MOST_PAIRS))
    noun = "records" if isinstance(code.steps[0], Map) else "keys"
    return made, _verdict(task.metrics.tallies, f"{task.metrics.records_in or len(pairs):,} {noun}")


def _verdict(tallies: Counter[str], sample: str) -> str:
    reasons = [name.partition(" fell back on ")[2] for name in tallies if " fell back on " in name]
    if tallies["batches fell back"]:
        return f"not compiled: {reasons[0]}"
    if refused := tallies["records fell back"]:
        return f"{_COMPILED}; in a sample of {sample}, {refused:,} fell back: {reasons[0]}"
    return f"{_COMPILED}, which did all of a sample of {sample}"


def _nothing(key: Any, value: Any) -> None:
    """Stands in for a function of the user's."""


def _harmless(step: Any, code: Any) -> Step:
    if not isinstance(task := step.fn, PerTask):
        return replace(step, fn=_nothing)  # type: ignore[no-any-return]

    def create() -> Hooks:
        hooks = task.create()
        calls = iter([hooks.fn] if code.form.per_file else [])
        return Hooks(lambda *pair: next(calls, _nothing)(*pair), hooks.start, None, hooks.plain)

    return replace(step, fn=PerTask(create, task.like))  # type: ignore[no-any-return]


def _set_up_only(calling: Sequence[Operator], stream: Stream) -> Stream:
    """Stands in for the row operators. Only a file's first record can reach a real function."""
    fn = calling[0].step.fn

    def nothing() -> Iterator[Pair]:
        for pair in islice(stream.pairs(), isinstance(fn, PerTask)):
            list(fn.create().fn(*pair) or ())
        yield from ()

    return Stream([nothing()])
