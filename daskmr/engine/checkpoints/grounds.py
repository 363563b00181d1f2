"""The grounds of each stage: all that its answer rests on, apart from the stages before it.

``serialize/digests`` follows the user's code. This module says what counts of daskmr's own objects.
What only makes a job quicker or more patient, such as compiled code or retries, does not.

Some changes reach further than their own step. A reducer that only sums, counts or takes an extreme
is partly done in a compiled mapper's stage, so giving it other work runs that stage again.
``process`` and ``MapReduceTask`` have another plan on one worker than on several, so a change
between those runs their reducers again, and any two mappers in a row that share a variable. An
``MRJob`` with a checkpoint sorts its reducers' input, so that its map rests on no reducer. That can
slow a quick job.
"""

from __future__ import annotations

import hashlib
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from daskmr.agg import Fold
from daskmr.core.records import Source
from daskmr.engine.partitions import Partitions
from daskmr.engine.planning import Plan
from daskmr.io.files.fingerprints import Fingerprint
from daskmr.io.files.input_file import InputFile
from daskmr.io.files.pinning import Version
from daskmr.io.files.sealed import chunks_of
from daskmr.io.files.storage import redact
from daskmr.io.objects import Blocks
from daskmr.io.readers import FileSource
from daskmr.options import Options
from daskmr.plan import operators as ops
from daskmr.plan.dividing import is_divisible
from daskmr.plan.stages import Stage
from daskmr.plan.steps import Aggregate, MapBatches, PerTask, Reduce, Seed, Step
from daskmr.runtime.saving import Tokens
from daskmr.serialize.digests.walking import Entries, Records, StandIn, Unknowable, Walker
from daskmr.serialize.per_worker import PerWorker
from daskmr.serialize.state.variables import Variables

#: Local files up to this size in all are compared by their bytes, and larger ones by their status.
_HASHED_BYTES = 64 * 2**20
_NOT_OF_A_STEP = frozenset({"name", "like", "if_stateful", "policy"})
_NOT_OF_AN_OPERATOR = frozenset(
    {"notes", "compiled", "summary", "ranks", "builtin", "feeds_compiled", "keeps_columns", "after"}
)


class Lineage(NamedTuple):
    """Stands for the pairs of a job whose last stage was saved, so that they need not be read."""

    version: str
    tokens: Tokens
    #: How many such jobs they have passed through.
    depth: int


lineages: WeakKeyDictionary[Source, Lineage] = WeakKeyDictionary()


def _fields(obj: object, left_out: frozenset[str]) -> dict[str, Any]:
    return {name: value for name, value in vars(obj).items() if name not in left_out}


def _step(step: Step) -> object:
    if isinstance(step, Seed):
        return Unknowable("makes its own input, which may not be the same again")
    return _fields(step, _NOT_OF_A_STEP)


def _operator(operator: ops.Operator[Any]) -> object:
    fields, step = _fields(operator, _NOT_OF_AN_OPERATOR), operator.step
    is_before_shuffle = isinstance(operator, ops.PartialFold | ops.WriteShuffle)
    if is_before_shuffle and isinstance(step, Aggregate) and type(step.fold) is Fold:
        fields |= {"step": step.number, "fold": replace(step.fold, finish=id)}
    if is_before_shuffle and isinstance(step, Reduce) and not step.partitioner:
        fields["step"] = replace(step, partitions=None)
    return fields


def _input(source: Source) -> object:
    """Return what counts of a source that is no union. Where its pairs are stored does not."""
    if source in lineages:
        return lineages[source].version
    return (source.numbered, Records(source)) if isinstance(source, Blocks | Partitions) else source


def _files(source: FileSource) -> object:
    files = source.listing()
    is_small = sum(file.size or 0 for file in files) <= _HASHED_BYTES
    return source.reader, Records(map(_pinned_by_contents, files) if is_small else files)


def _pinned_by_contents(file: InputFile) -> InputFile:
    """Have a file that was made or fetched again, with the same bytes, count as the same."""
    if not isinstance(file.pin, Fingerprint) or file.pin.is_small:
        return file
    digest = hashlib.sha256()
    with file._replace(compression=None).open() as stream:
        for data in chunks_of(stream):
            digest.update(data)
    return file._replace(pin=Version(file.size, "sha", digest.digest()))


def _file(file: InputFile) -> object:
    if not file.has_version():
        return Unknowable(f"has no version that would show a change to {file.name}")
    return tuple(file._replace(storage=None, path=""))  # type: ignore[arg-type]


def _local_pin(pin: Fingerprint) -> object:
    return (pin.blocks, pin.size) if pin.is_small else (pin.ends, pin.status)


_STAND_INS: Mapping[type, StandIn] = {
    Step: _step,
    ops.Operator: _operator,
    PerTask: lambda callback: callback.create,
    PerWorker: lambda getter: getter.load,
    FileSource: _files,
    InputFile: _file,
    Fingerprint: _local_pin,
}


def _roots(stage: Stage, plan: Plan) -> Iterator[tuple[str, object]]:
    operators = stage.on_rows().operators
    if isinstance(reader := operators[0], ops.Read):
        is_main = reader.source == ops.MAIN_SOURCE
        name = "the input" if is_main else f"the other input of step {reader.source}"
        if (source := plan.sources[reader.source]) is not None:
            yield name, list(map(_input, source.sources()))
            yield "the way in which files are cut", getattr(source, "cuts_files", True)
        yield "limit=", reader.limit
    for operator in operators:
        step = operator.step
        yield f"step {step.number} ({step})" if step else "the plan", operator


def grounds_of(plan: Plan, steps: Sequence[Step], options: Options) -> list[Entries]:
    """Return the entries of each stage."""
    walker = Walker(_STAND_INS, Variables(steps, only_local=True, shallow=True).functions)
    found, inherited = [], dict[str, tuple[bytes, ...]]()
    for number, lineage in enumerate(
        lineages_of(each for each in plan.sources.values() if each is not None)
    ):
        inherited |= {f"{number}/{name}": tokens for name, tokens in lineage.tokens.items()}
    # Such a front end sets it by itself for one worker, and its callbacks cannot tell.
    partitions = None if options.front_end.stepwise else options.partitions
    for stage in plan.stages:
        roots = [*_roots(stage, plan), ("partitions=", partitions)]
        if any(isinstance(step, MapBatches) for step in stage.steps()):
            walker.use_library("pandas")
        entries = walker.entries(roots)
        found.append(replace(entries, tokens=inherited | entries.tokens))
    return found


def lineages_of(sources: Iterable[Source]) -> list[Lineage]:
    """Return the lineages of those of ``sources`` that have one, looking inside unions."""
    return [lineages[one] for source in sources for one in source.sources() if one in lineages]


def explained(plan: Plan, steps: Sequence[Step], options: Options) -> Iterator[str]:
    """Yield what ``explain`` says of the checkpoint. It reads neither that nor the input."""
    yield f"finished work is saved in {redact(os.fspath(options.checkpoint or ''))}"
    unread: Any = dict.fromkeys(plan.sources)
    for stage, grounds in zip(
        plan.stages, grounds_of(replace(plan, sources=unread), steps, options)
    ):
        if grounds.doubt:
            yield f"  - but not from stage {stage.number} on, because {grounds.doubt}"
            return
        if not is_divisible(stage):
            yield f"  - stage {stage.number} is saved only as a task ends, so it may get more tasks"
