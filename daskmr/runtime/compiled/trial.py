"""Trying a plan's compiled code on a sample of the input, so that ``explain`` tells the truth.

Compiled code has no effects, but the user's functions may have. So those are replaced by one that
gives nothing, and the trial ends at the first step that only Python can do. The one exception is a
callback that must be set up: its ``start`` is run, and for a first mapper so is one record, if
``effects`` finds that harmless.
"""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence, Sized
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from typing import Any

from daskmr.columnar import Unsupported
from daskmr.columnar.columns import as_lists, from_values
from daskmr.columnar.columns.producing import Columns
from daskmr.columnar.compiler.callbacks import named
from daskmr.columnar.compiler.evaluate import Evaluator
from daskmr.core.context import TaskContext, own_task
from daskmr.core.equality import groupable, groupable_pairs, originals
from daskmr.core.metrics import TaskMetrics
from daskmr.core.records import Pair, Source
from daskmr.errors import DaskmrError
from daskmr.io.objects import Blocks, Items
from daskmr.memory.budget import TaskMemory
from daskmr.plan import operators as ops
from daskmr.plan.stages import Stage
from daskmr.plan.steps import FILTERING_JOINS, Hooks, Map, PerTask, Step
from daskmr.runtime.columns.hash_columns import as_columns
from daskmr.runtime.columns.sort_columns import compiled_ranks
from daskmr.runtime.compiled import arguments
from daskmr.runtime.compiled import running as compiled
from daskmr.runtime.compiled.effects import on_copies, possible_effect
from daskmr.runtime.spec import Attempt, TaskSpec
from daskmr.runtime.streams import Stream, read_batches
from daskmr.serialize.state.variables import Variables
from daskmr.shuffle.segments import Summary

Operator = ops.Operator[Any]
_COMPILED = "compiled to columnar code"
_BUDGET = 2**28
_MOST_PAIRS = 50_000
#: The operators that change neither the pairs' types nor their shapes.
_PASSING = (
    *(ops.Write, ops.WriteShuffle, ops.ReadStage, ops.ReadShuffle, ops.NumberKeys),
    *(ops.PartialFold, ops.NumberPairs, ops.KeyByPosition, ops.RankValues),
)
_IN_PYTHON = ops.CallMapper, ops.CallReducer


def with_verdicts(stages: Sequence[Stage], sources: Mapping[int, Any]) -> list[Stage]:
    """Return ``stages``, with what a sample shows in the note of each compiled operator."""
    verdicts = {}
    # The run itself will report an error, and a sample may just be too small for a later step.
    with suppress(DaskmrError, Unsupported, ArithmeticError, TypeError, ValueError):
        for operator, verdict in _verdicts(stages, sources):
            verdicts[id(operator)] = verdict
    for stage in stages:
        verdicts.update(_given_rows(stage))

    def noted(operator: Any) -> Any:
        if not _is_compiled(operator) or not operator.notes:
            return operator
        verdict = verdicts.get(id(operator)) or _untried(operator, "no sample got here")
        steps = [operator.step] if _is_ranked(operator) else operator.compiled.steps
        return replace(operator, notes=(f"{named(steps)} {verdict}",))

    return [replace(stage, operators=tuple(map(noted, stage.operators))) for stage in stages]


def _is_ranked(operator: Operator) -> bool:
    return isinstance(operator, ops.WriteShuffle) and bool(operator.ranks)


def _is_compiled(operator: Operator) -> bool:
    has_code = getattr(operator, "compiled", None) and not getattr(operator, "builtin", None)
    return bool(has_code) or _is_ranked(operator)


def _untried(operator: Any, why: str) -> str:
    # The driver has translated any callback that needs no set-up.
    is_known = _is_ranked(operator) or operator.compiled.form.is_bare
    return f"{_COMPILED}{'' if is_known else ' if its set-up allows'}, but is untried: {why}"


def _given_rows(stage: Stage) -> Iterator[tuple[int, str]]:
    """Yield verdicts, by the operators' ids, for compiled mappers that only ever get rows."""
    giver = None
    for operator in stage.operators:
        if not isinstance(operator, ops.CallCompiled):
            giver = operator.step if isinstance(operator, _IN_PYTHON) else None
        elif giver:
            why = f"it gets its pairs one by one from step {giver.number} ({giver})"
            yield id(operator), f"not compiled: {why}"


def _verdicts(
    stages: Sequence[Stage], sources: Mapping[int, Any]
) -> Iterator[tuple[Operator, str]]:
    pairs: list[Pair] = []
    source = sources[ops.MAIN_SOURCE]
    # The stage that stores the small side of a join can come before the job's own first stage.
    own = (s for s in stages if getattr(s.reader, "source", ops.MAIN_SOURCE) == ops.MAIN_SOURCE)
    for operator in (each for stage in own for each in stage.operators):
        if _is_ranked(operator):
            yield operator, _tried_ranks(operator, pairs)
        elif _is_compiled(operator):
            pairs, verdict = _tried_safely(operator, pairs, source)
            yield operator, verdict
        elif isinstance(operator, ops.Read) and (source.has_columns() or source.has_keys()):
            pairs = _first_pairs(source)
        elif isinstance(operator, ops.BroadcastJoin | ops.JoinByHash):
            table = dict(groupable_pairs(_first_pairs(sources[operator.step.number])))
            if operator.step.how not in FILTERING_JOINS:
                found = ((key, value) for key, value in pairs if groupable(key) in table)
                pairs = [(key, (value, table[groupable(key)])) for key, value in found]
        else:
            pairs = _after(operator, pairs)
        if not pairs:
            return


def _first_pairs(given: object) -> list[Pair]:
    """Return some pairs of an input that is at hand, and is not used up by that."""
    if isinstance(given, Items) and isinstance(given.iterable, Sized):
        items = islice(given.iterable, _MOST_PAIRS)
        return list(enumerate(items) if given.numbered else map(tuple, items))
    if not isinstance(given, Source):
        return []
    if not (isinstance(given, Blocks) or given.has_columns() or given.has_keys()):
        return []
    with own_task():
        batches = islice(read_batches(given.splits(1)), 1)
        return [pair for batch in batches for pair in batch.pairs(iter(batch.records()))]


def _after(operator: Operator, pairs: list[Pair]) -> list[Pair]:
    """Return pairs like those that ``operator`` would give, or none if only Python can tell."""
    if isinstance(operator, ops.MergeFolds):
        fold = operator.step.fold
        if not fold.has_callbacks():
            return [(key, fold.conclude([fold.summarise(own)])) for key, own in _grouped(pairs)]
    return pairs if isinstance(operator, _PASSING) or getattr(operator, "builtin", None) else []


def _grouped(pairs: list[Pair]) -> list[Pair]:
    groups = defaultdict(list)
    for key, value in groupable_pairs(pairs):
        groups[key].append(value)
    return list(zip(originals(groups), groups.values()))


def _tried_ranks(operator: Any, pairs: list[Pair]) -> str:
    """Say whether compiled code gives the ranks by which ``operator`` sorts."""
    with own_task():
        try:
            compiled_ranks(Evaluator(operator.ranks.routine()), as_columns(pairs))
        except Unsupported as error:
            return f"not compiled: {_located(str(error), operator.step)}"
    return _verdict(Counter(), f"{len(pairs):,} pairs", operator.step)


def _tried_safely(operator: Any, pairs: list[Pair], source: Source) -> tuple[list[Pair], str]:
    """Do ``_tried``, unless the user's code would have to run for that, and might do harm."""
    step = operator.compiled.steps[0]
    if operator.compiled.form.is_bare:
        return _tried(operator, pairs, source)
    if name := possible_effect(step):
        return [], _untried(operator, f"explain runs no code that uses `{name}`")
    with on_copies(step):
        return _tried(operator, pairs, source)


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
    sample = f"{task.metrics.records_in or len(pairs):,} {noun}"
    return made, _verdict(task.metrics.tallies, sample, code.steps[-1])


def _located(reason: str, step: Step) -> str:
    """Return ``reason``, after the first line of the step's function if it names no line itself."""
    functions = Variables([step], only_named=True, shallow=True).functions
    own = [f.__code__ for f in functions if f.__name__.strip("<>") in step.name.split()]
    if not own or re.search(r":\d+: ", reason):
        return reason
    return f"{own[0].co_filename}:{own[0].co_firstlineno}: {reason}"


def _verdict(tallies: Counter[str], sample: str, step: Step) -> str:
    reasons = [name.partition(" fell back on ")[2] for name in tallies if " fell back on " in name]
    if tallies["batches fell back"]:
        return f"not compiled: {_located(reasons[0], step)}"
    if refused := tallies["records fell back"]:
        why = _located(reasons[0], step)
        return f"{_COMPILED}; in a sample of {sample}, {refused:,} fell back: {why}"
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
