"""Deciding which saved tasks a run may use, and telling the user when it may not.

A stage is saved in a folder that is named after a digest of its grounds and of the *version* of the
stage before. A version stands for the very tasks that made a stage's output. So if one of those has
run again, perhaps with other answers from a service, no later stage mixes the old with the new.
A task that outlives its driver can write only where the same work belongs.

The folder also says how the stage was cut into partitions and buckets. A run with other workers
keeps to that, since a saved task is known by its part of a partition.
"""

from __future__ import annotations

import hashlib
import os
import pickle
import sys
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from importlib import import_module
from itertools import zip_longest
from typing import Any

from daskmr.core.parts import Part, Stopping
from daskmr.core.records import Source
from daskmr.engine import one_process
from daskmr.engine.checkpoints.folder import STAGE, CheckpointFolder
from daskmr.engine.checkpoints.grounds import Lineage, grounds_of, lineages, lineages_of
from daskmr.engine.inputs import Layout
from daskmr.engine.planning import Plan
from daskmr.engine.runner import Runner, StageInput
from daskmr.errors import OutputError
from daskmr.io.files.sealed import Damaged
from daskmr.io.objects import Input, inputs_in
from daskmr.io.output import StagedSink
from daskmr.options import Options
from daskmr.plan import operators as ops
from daskmr.plan.dividing import is_divisible
from daskmr.plan.sizing import MB
from daskmr.plan.stages import Stage
from daskmr.plan.steps import Step
from daskmr.runtime.saving import TASK, Heading, Saving, name_of, translation
from daskmr.runtime.spec import TaskSpec
from daskmr.serialize.digests.surroundings import may_be_seeded
from daskmr.serialize.digests.walking import Entries
from daskmr.serialize.inspection import Needs, imported_names
from daskmr.serialize.look_ups import Scope, paths_among
from daskmr.serialize.per_worker import PerWorker
from daskmr.serialize.settings import modules
from daskmr.serialize.settings.messages import log_files
from daskmr.serialize.state.fingerprints import fingerprint_of_contents
from daskmr.serialize.state.generators import state_of
from daskmr.serialize.state.rules import Rules, Use
from daskmr.serialize.state.variables import Variables
from daskmr.shuffle.segments import Summary

#: A task stops after so many seconds, and is saved. Further tasks do the rest of its input.
SAVE_SECONDS = 10.0
#: A worker merges and writes at least this much in that time.
_QUICKLY_WRITTEN = 256 * MB
#: A task that goes on from the middle of a partition reads it from its start, so none is huge.
_LARGEST_LONE_TASK = 128 * MB
#: A stage whose tasks cannot stop is saved a whole task at a time, so it gets more of them.
_WHOLE_TASKS_FOR_A_SLOT = 8


def _digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()


class Checkpoint:
    """Takes one attempt at a job through its stages: ``layout``, ``saving``, ``stage_finished``."""

    def __init__(self, job: str, given: Iterable[Input], runner: Runner, options: Options) -> None:
        assert options.checkpoint is not None
        self.folder = CheckpointFolder(os.fspath(options.checkpoint), runner.cleanup)
        self._runner, self._options = runner, options
        sources = (one for each in given for one in inputs_in(each) if isinstance(one, Source))
        self._depth = max((lineage.depth for lineage in lineages_of(sources)), default=0)
        front_end = options.front_end
        #: Jobs of other names, later rounds of a loop, and a new start in one process, each keep
        #: their own work in the folder.
        self._job = _digest(job, front_end.jobs_before or self._depth, bool(front_end.reason))[:12]
        #: The budget of the run that began the checkpoint, on which the plan rests.
        first = self._latest(1)
        self.sizing = replace(runner.sizing, budget=first["budget"]) if first else runner.sizing
        self._grounds: list[Entries] = []
        self._sources: Mapping[int, Source] = {}
        #: That of the stage before, or None once a stage could not be saved.
        self._version: str | None = ""
        self._has_explained = self._has_resumed = False
        #: The folder of the present stage, its description, and the files that this run relies on.
        self._name = ""
        self._description: dict[str, Any] | None = None
        self._planned: set[str] = set()
        #: The folder of each stage that this run has come to.
        self._names: dict[int, str] = {}
        #: The folders that an earlier run began.
        self._found: set[str] = set()
        self._watch: _OwnVariables | None = None
        places = options.checkpoint, options.output, options.rejects
        paths = (each.name if isinstance(each, StagedSink) else each for each in places)
        outputs = (os.path.abspath(each) for each in paths if isinstance(each, str | os.PathLike))
        self._outputs = frozenset(outputs)
        self._scope = Scope(os.urandom(12).hex(), os.getcwd(), (), self._outputs | log_files())

    def begin(self, plan: Plan, steps: Sequence[Step]) -> None:
        """Take the digests of the job, before any task can change anything."""
        self._grounds, self._sources = grounds_of(plan, steps, self._options), plan.sources
        # Tasks must see which files these are loaded from.
        caches = [cache for grounds in self._grounds[-1:] for cache in grounds.caches]
        for cache in caches:
            if not isinstance(cache, PerWorker):
                cache.cache_clear()
        tokens = frozenset(cache.token for cache in caches if isinstance(cache, PerWorker))
        self._scope = self._scope._replace(per_worker=tokens)

    def _prefix(self, stage: int | str) -> str:
        return f"{self._job}-stage-{stage}-"

    def _latest(self, stage: int) -> dict[str, Any] | None:
        saved = map(self.folder.description, self.folder.stage_names(self._prefix(stage)))
        return max(filter(None, saved), key=lambda each: each["time"], default=None)

    def _say(self, news: str) -> None:
        if not self._options.front_end.quiet:
            print(f"daskmr: checkpoint {self.folder.name}: {news}", file=sys.stderr)

    def _explain(self, stage: int, because: str, some: str = "") -> None:
        """Say why saved work is not used. Only the first reason is of interest."""
        if not self._has_explained:
            self._say(f"{some}stage {stage} and any later ones run again, because {because}")
        self._has_explained = True

    def _stop_saving(self, stage: int, because: str) -> None:
        self._say(f"stage {stage} and any later ones are not saved, because {because}")
        self._version = None

    def layout(self, stage: Stage) -> Layout:
        """Find the folder of the stage that is next, and return how that is to be cut."""
        grounds, self._description, self._planned = self._grounds[stage.number - 1], None, set()
        if self._version is not None and grounds.doubt:
            self._stop_saving(stage.number, grounds.doubt)
        if self._version is None:
            return Layout()
        sizing = self._runner.sizing
        key = _digest(self._version, [digest for _, digest in grounds.digests])
        self._name = self._names[stage.number] = self._prefix(stage.number) + key[:24]
        if found := self.folder.description(self._name):
            self._description = found
            self._found.add(self._name)
            return Layout(*found["layout"])
        if self.folder.own_files(self._name):
            self._explain(stage.number, "the file that describes it is damaged")
        elif earlier := self._latest(stage.number):
            because = _difference(earlier["digests"], grounds.digests)
            is_of_plan = because.startswith(("step ", "the plan"))
            if is_of_plan and (earlier["workers"] == 1) != (sizing.slots == 1):
                because += ", as it may between one worker and several"
            self._explain(stage.number, because)
        if sizing.partitions or (sizing.slots > 1) == is_divisible(stage):
            return Layout()
        if sizing.slots > 1:
            return Layout(least=_WHOLE_TASKS_FOR_A_SLOT * sizing.slots)
        return Layout(most_bytes=_LARGEST_LONE_TASK)

    def saving(
        self,
        stage: Stage,
        inputs: StageInput,
        spec: TaskSpec,
        stopping: Callable[[float], Stopping | None],
    ) -> tuple[TaskSpec, list[Part]]:
        """Return the spec by which the stage's tasks are saved, and the parts that are done."""
        assert spec.rules is not None
        is_quick = inputs.size <= _QUICKLY_WRITTEN * self._runner.sizing.slots
        if spec.sink and len(stage.operators) == 2 and is_quick and stage.reader.reads:
            self._version = None  # It only writes, which a saved task would have to do as well.
        if self._version is None:
            return spec, []
        self._describe(stage, inputs)
        if one_process.is_chosen(self._options):
            self._watch = self._watch or _OwnVariables(stage.steps())
        policies = [getattr(step, "policy", None) for step in stage.steps()]
        patience = [(each.retries, each.timeout) for each in policies if each]
        leniency = repr((bool(self._options.skip_errors), bool(self._options.rejects), patience))
        tokens = self._grounds[stage.number - 1].tokens
        is_unchanged = self._watch.is_unchanged if self._watch else None
        saving = Saving(self.folder.stage(self._name), tokens, leniency, self._scope, is_unchanged)
        parts = self._usable_parts(stage, saving, spec.rules)
        named = paths_among(self._grounds[stage.number - 1].strings, self._outputs)
        saving = replace(saving, scope=self._scope._replace(named=named))
        spec = replace(spec, saving=saving, stopping=stopping(SAVE_SECONDS))
        parts = [part for part in parts if spec.stopping or (part.start, part.stop) == (0, None)]
        self._planned = set(map(name_of, parts))
        self._keep_only(self._planned)
        if parts and not self._has_resumed and self._name in self._found:
            self._say("going on from the work that is saved there")
            self._has_resumed = True
        return spec, parts

    def _describe(self, stage: Stage, inputs: StageInput) -> None:
        """Start the stage's folder, unless it is there and its partitions are this run's."""
        source = self._sources[stage.reader.source] if isinstance(stage.reader, ops.Read) else None
        # The partitions of a union follow the sizes of its sources.
        sources = source.sources() if source else ()
        cut = [inputs.count, *(one.size() for one in sources if len(sources) > 1)]
        if self._description and self._description["cut"] == cut:
            return
        if self._description:
            self._explain(stage.number, "its input is cut into other partitions")
        self._description = {
            "time": time.time(),
            "budget": self.sizing.budget,
            "workers": self._runner.sizing.slots,
            "layout": [inputs.wanted, inputs.bits_out],
            "cut": cut,
            "digests": self._grounds[stage.number - 1].digests,
        }
        self.folder.describe(self._name, self._description)

    def _usable_parts(self, stage: Stage, saving: Saving, rules: Rules) -> list[Part]:
        def heading_of(name: str) -> Heading | None:
            with suppress(Damaged):
                return pickle.loads(saving.folder.read(name)[0])  # type: ignore[no-any-return]
            return None

        names = [name for name in self.folder.own_files(self._name) if name.endswith(TASK)]
        with ThreadPoolExecutor(16, "daskmr checkpoint") as threads:
            headings = list(threads.map(heading_of, names))
        seed = rules.seeds.get("numpy.random") if names and may_be_seeded() else None
        written = (heading.outputs for heading in headings if heading)
        self._scope = self._scope._replace(outputs=self._scope.outputs.union(*written))
        usable = []
        for heading in headings:
            if obstacle := self._obstacle(heading, saving, seed):
                self._explain(stage.number, obstacle, "part of ")
            elif heading and _had_guards(heading, rules):
                usable.append(heading)
        return [heading.part for heading in self._without_the_worst(stage, usable)]

    def note_failure(self, room: tuple[int, float] | None) -> None:
        """Tell the next run of a stage that has bad records, and how many of them it may have."""
        with suppress(OutputError):  # The job's own error matters more.
            name = self._names.get(room[0]) if room else None
            if room and name and (description := self.folder.description(name)):
                description["room"] = {repr(self._options.skip_errors): room[1]}
                self.folder.describe_again(name, description)

    def _without_the_worst(self, stage: Stage, tasks: list[Heading]) -> list[Heading]:
        """Leave out the tasks whose bad records would fail this run just as they did the last.

        A service may have been down. Those with the largest shares of bad records run again, until
        the rest take only half of the room. If ``skip_errors`` has been changed, all are kept.
        """
        if not self._description or not (rooms := self._description.pop("room", None)):
            return tasks
        self.folder.describe_again(self._name, self._description)
        skipped = sum(task.skipped for task in tasks)
        if skipped > (room := rooms.get(repr(self._options.skip_errors), skipped)):
            self._explain(stage.number, "it set aside more than skip_errors allows", "part of ")
            tasks.sort(key=lambda task: task.skipped / max(1, task.records))
            while skipped > room / 2:
                skipped -= tasks.pop().skipped
        return tasks

    def _obstacle(self, heading: Heading | None, saving: Saving, seed: int | None) -> str | None:
        """Say why a saved task will not do for this run."""
        if heading is None:
            return "a file is damaged"
        if translation(heading.tokens, saving.tokens) is None:
            return "the classes of its records are not the same"
        if heading.leniency not in (None, saving.leniency):
            return "it set records aside, and the options for bad records have changed"
        if seed is not None and heading.numpy_seed not in (None, seed):
            return "the state of numpy.random has changed"
        if self._watch and (heading.uses or heading.changed_environment):
            return "it changed variables on a worker, and this run is in the script's own process"
        return None

    def _keep_only(self, tasks: set[str]) -> None:
        def is_wanted(file: str) -> bool:
            return file == STAGE or (file.count(".") == 1 and file.partition(".")[0] in tasks)

        self.folder.clear(self._name, is_wanted)

    def stage_finished(self, stage: Stage, summaries: Sequence[Summary]) -> None:
        """Take note of the tasks that made the stage's output, and remove what they replace."""
        watch, self._watch = self._watch, None
        if self._version is None:
            return
        if watch and watch.changed:
            self._stop_saving(stage.number, f"its callbacks change {watch.changed}")
            return
        names = {name_of(summary.part): summary for summary in summaries}
        if changed := next(filter(None, (each.changed_look_up for each in summaries)), None):
            some = "part of " * any(each.metrics.resumed for each in summaries)
            self._explain(stage.number, f"{changed} has changed", some)
        if any(not each.metrics.resumed for name, each in names.items() if name in self._planned):
            self._explain(stage.number, "a file is damaged", "part of ")
        self._keep_only(set(names))
        self._version = _digest(self._name, sorted(summary.saved_as for summary in summaries))
        stale = set(self.folder.stage_names(self._prefix(stage.number))) - {self._name}
        if stage.number == len(self._grounds):  # The job may have had more stages before.
            everything = self.folder.stage_names(f"{self._job}-")
            stale.update(name for name in everything if int(name.split("-")[2]) > stage.number)
        for name in stale:
            self.folder.clear(name)

    def vouch_for(self, result: Source) -> None:
        """Let a job that reads ``result`` know it by its version, in place of its contents."""
        if self._version is not None:
            lineages[result] = Lineage(self._version, self._grounds[-1].tokens, self._depth + 1)


def _difference(earlier: Sequence[Sequence[str]], now: Sequence[Sequence[str]]) -> str:
    for old, new in zip_longest(earlier, now):
        if old is None or new is None or old[1] != new[1]:
            return f"{(new or old)[0]} has changed"
    return "the stage before has run again"


def _had_guards(heading: Heading, rules: Rules) -> bool:
    """Tell whether a task treated its variables as the ledger now asks. If not, it would repeat."""
    guesses = rules.guesses.items()
    return all(heading.uses.get(name, Use.CACHE) is guess.use for name, guess in guesses)


class _OwnVariables:
    """Notices when callbacks in the script's own process change what they can reach.

    A run that goes on from a checkpoint would start without that change, so nothing more is saved.
    """

    def __init__(self, steps: Sequence[Step]) -> None:
        # A module that a callback is about to import may hold such variables too.
        for fn in Variables(steps, shallow=True).functions:
            names = imported_names(fn.__code__, fn.__globals__.get("__package__") or "")
            for name in sorted(modules.collect(Needs(set(names), set())).keys() & names):
                with suppress(Exception):  # The callback will report it.
                    import_module(name)
        self._variables = Variables(steps)
        drawn = self._variables.generators
        self._generators = drawn if drawn and may_be_seeded(self._variables.functions) else []
        self._others = self._other_state()
        #: The name of the first thing that was seen to change.
        self.changed: str | None = None

    def _other_state(self) -> dict[str, object]:
        states = fingerprint_of_contents(list(map(state_of, self._generators)))
        return {"os.environ": dict(os.environ), "the state of a random generator": states}

    def is_unchanged(self) -> bool:
        """Tell whether all is as it was when the stage began."""
        if not self.changed:
            # Python 3.14 shows a class's own notes, and all else in it, as `__classdict__`.
            variables = [v for v in self._variables.changed() if v.name != "__classdict__"]
            names = [repr(each.name) for each in variables if not each.is_cached_property]
            names += [
                name for name, now in self._other_state().items() if now != self._others[name]
            ]
            self.changed = names[0] if names else None
        return not self.changed
