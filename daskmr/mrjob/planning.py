"""Turn the steps of an ``MRJob`` into a ``Job``."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Sequence
from copy import copy
from dataclasses import replace
from functools import partial
from itertools import pairwise
from operator import itemgetter
from types import FunctionType, MethodType
from typing import Any

from daskmr.core.records import Sink, Source
from daskmr.errors import PlanError
from daskmr.io.sources.paths import read_paths
from daskmr.job import Job
from daskmr.mrjob import alias, protocol
from daskmr.mrjob.compat import jobconf_from_env
from daskmr.mrjob.inputs import read_input
from daskmr.mrjob.job import MRJob
from daskmr.mrjob.keyfields import KeyFields, whole_number
from daskmr.mrjob.outputs import Output, in_chunks, output_for, parts_in
from daskmr.mrjob.pickling import classes_to_name
from daskmr.mrjob.settings import Settings
from daskmr.mrjob.shapes import assigns_attributes, may_give_pairs, only_passes_on
from daskmr.mrjob.step import FUNCTIONS, ROLES, ForeignStep, MRStep, same_pairs
from daskmr.mrjob.tasks import Task, with_file_name
from daskmr.mrjob.wires import JsonWire, TextWire, Wire, is_protocol, key_is_first_field, wire_for
from daskmr.plan.steps import (
    Barrier,
    Combine,
    Hooks,
    Map,
    MapPartitions,
    PerTask,
    PlainForm,
    Reduce,
    Sort,
    Step,
)
from daskmr.serialize.state.variables import Variables

#: Code that has none of these names in it does not read a Hadoop setting.
_READING_SETTINGS = ("jobconf_from_env", "environ", "environb", "getenv", "getattr")


def source_for(job: MRJob, paths: Sequence[str]) -> Source:
    """Return the source that the job's first mapper expects."""
    paths = [path.removeprefix("file://") for path in paths]
    if _steps_of(job)[0]["mapper_raw"]:
        return read_paths(paths)
    read = job.pick_protocols(0, "mapper")[0]
    return read_input(paths, decode=is_protocol(read, protocol.TextValueProtocol))


def _overrides(job: MRJob, name: str) -> bool:
    return getattr(type(job), name) is not getattr(MRJob, name)


def _steps_of(job: MRJob) -> list[MRStep]:
    """Return the job's steps, having refused whatever daskmr cannot run."""
    steps = list(job.steps() or ())
    if not steps:
        raise PlanError(f"{type(job).__name__} has no steps; define mapper, reducer or steps")
    for number, step in enumerate(steps, 1):
        if isinstance(step, ForeignStep):
            raise PlanError(
                f"step {number} is a {type(step).__name__}, which needs {step.needs};"
                " write it as an MRStep, or run this job with mrjob itself"
            )
        if not isinstance(step, MRStep):
            raise PlanError(f"steps() must return MRSteps, but step {number} is {step!r}")
        for name in FUNCTIONS:
            if step[name] and name.endswith(("_cmd", "_pre_filter")):
                raise PlanError(
                    f"step {number} has a {name}, but daskmr runs no shell commands;"
                    f" do that work in a {name.partition('_')[0]} in Python"
                )
            if step[name] and not callable(step[name]):
                raise PlanError(f"the {name} of step {number} must be a function: {step[name]!r}")
        if step["mapper_raw"] and number > 1:
            raise PlanError(f"step {number} has a mapper_raw, which only the first step can have")
    for name in ("run_mapper", "run_combiner", "run_reducer", "combine_pairs"):
        if _overrides(job, name):
            raise PlanError(f"daskmr does not call {name}; use the step's _init and _final")
    return steps


class Planner:
    """Plans one job, in forms that differ in what they end with.

    A ``literal`` plan takes no shortcut that a trace or a finding of ``check`` would show.
    """

    def __init__(
        self,
        job: MRJob,
        settings: Settings | None = None,
        *,
        carry: bool = False,
        literal: bool = False,
    ) -> None:
        self._literal = literal
        self._job = job
        self._settings = settings = settings or Settings(job)
        self.steps = _steps_of(job)
        self._jobconfs = [settings.jobconf(step) for step in self.steps]
        self._reducers = [whole_number(conf, "mapreduce.job.reduces") for conf in self._jobconfs]
        self._sort_values = bool(job.sort_values())
        self._tasks = self._chain(*settings.for_tasks(carry=carry))
        last = self._tasks[-1].writes
        # A combiner that ends the job has whole lines as its values.
        self.output = last if issubclass(last, Output) else Output

    def _roles(self, step_num: int) -> list[str]:
        described = self.steps[step_num].description(step_num)
        # With no reducers, Hadoop neither sorts nor combines.
        roles = ROLES[:1] if self._reducers[step_num] == 0 else ROLES
        return [role for role in roles if role in described]

    def _chain(self, arguments: tuple[str, ...], surroundings: Any) -> list[Task]:
        """Describe each task, with the wires that join it to its neighbours."""
        job, default = self._job, KeyFields()
        order = [
            (number, role) for number in range(len(self.steps)) for role in self._roles(number)
        ]
        protocols = [job.pick_protocols(*task) for task in order]
        readers = (getattr(read, "__self__", None) for pair in protocols for read in pair)
        classes = classes_to_name(type(job), readers)
        fields = {
            number: KeyFields.of(self._jobconfs[number], sort_values=self._sort_values)
            for number, role in order
            if role == "reducer"
        }
        tasks: list[Task] = []
        for index, (number, role) in enumerate(order):
            rest = order[index + 1 :]
            # A mapper's pairs and its combiner's go the same way, to whoever is not a combiner.
            after = next((task for task in rest if task[1] != "combiner"), None)
            keys = fields[after[0]] if after and after[1] == "reducer" else default
            writes: type[Wire] = Wire if rest else output_for(protocols[index][1])
            if after and keys == default:
                ends = protocols[index : order.index(after) + 1]
                kinds = {wire_for(sender[1], reader[0]) for sender, reader in pairwise(ends)}
                writes = kinds.pop() if len(kinds) == 1 else Wire
            if role == "combiner":
                writes = tasks[-1].writes
            tasks.append(
                Task(
                    alias.installed(),
                    type(job),
                    classes,
                    arguments,
                    surroundings,
                    number,
                    role,
                    self._jobconfs[number],
                    tasks[-1].writes if tasks else None,
                    writes,
                    keys,
                    self._sort_values,
                    self._functions(number, role),
                )
            )
        return tasks

    def _callback(self, step_num: int, role: str) -> Any:
        """Return what a task calls for each record or key."""
        step = self.steps[step_num]
        return (role == "mapper" and step["mapper_raw"]) or step[role]

    def _name(self, task: Task) -> str:
        return str(getattr(self._callback(task.step_num, task.role), "__name__", task.role))

    def _functions(self, step_num: int, role: str) -> tuple[Any, ...]:
        """Return the user's functions that a task calls, apart from any that hold the instance."""
        job, step = self._job, self.steps[step_num]
        names = ("configure_args", "load_args", "map_pairs" if role == "mapper" else "reduce_pairs")
        called = [self._callback(step_num, role), step[f"{role}_init"], step[f"{role}_final"]]
        called += [getattr(job, name) for name in names if _overrides(job, name)]
        methods = [fn.__func__ for fn in called if isinstance(fn, MethodType)]
        return *methods, *(f for f in called if isinstance(f, FunctionType) and not f.__closure__)

    def _may_be_stateless(self, task: Task) -> bool:
        """Tell whether it is worth trying a reducer in parallel."""
        step = self.steps[task.step_num]
        start, reducer = step["reducer_init"], step["reducer"]
        gives_more = step["reducer_final"] or (start and may_give_pairs(start))
        return not gives_more and not assigns_attributes(reducer)

    def _like(self, task: Task) -> PlainForm | None:
        """Offer the compiler a function that has no hooks, and whose pairs need no encoding."""
        step, read = self.steps[task.step_num], self._job.pick_protocols(0, "mapper")[0]
        hooked = step[f"{task.role}_init"] or step[f"{task.role}_final"] or step["mapper_raw"]
        if hooked or not is_protocol(read, protocol.TextValueProtocol):
            return None
        if task.writes is TextWire and not task.reads:
            text = TextWire.plain_keys
            return PlainForm(task.plain_function, text, text, banned=("\t\n\r", "\n\r"))
        if (task.reads or task.writes) is not JsonWire or (task.reads and self._sort_values):
            return None
        return PlainForm(task.plain_function, JsonWire.plain_keys | {tuple}, JsonWire.plain_values)

    def job_with_sink(self, folder: str) -> tuple[Job, Sink]:
        """Return the job, and the sink that writes its output in ``folder``."""
        return self.job(), parts_in(folder, self.output)

    def job(self) -> Job:
        """Return the job whose pairs ``output`` can render."""
        job = Job(type(self._job).__name__)
        for task in self._tasks:
            for step in getattr(self, f"_{task.role}")(task):
                label: dict[str, Any] = {
                    "name": step.name or self._name(task),
                    "number": task.step_num + 1,
                }
                if isinstance(step, Reduce) and step.if_stateful:
                    step = replace(step, if_stateful=replace(step.if_stateful, **label))
                job = job.then(replace(step, **label))
        return job

    def job_of_chunks(self) -> Job:
        """Return the job whose values are the output, many lines at a time."""
        return self._followed_by(MapPartitions(partial(in_chunks, self.output), name="output"))

    def job_of_pairs(self) -> Job:
        """Return the job whose pairs are the output as its protocol reads it back."""
        protocol, render = self._job.output_protocol(), self.output.render

        def hooks() -> Hooks:
            # A protocol remembers its last key, so each task has its own.
            read = copy(protocol).read
            return Hooks(lambda *pair: list(map(read, render([pair])[:-1].split(b"\n"))))

        return self._followed_by(Map(PerTask(hooks), name="parse_output"))

    def _followed_by(self, step: Step) -> Job:
        return self.job().then(replace(step, number=len(self.steps)))

    def _mapper(self, task: Task) -> Iterator[Step]:
        if task.reads:
            # Each step has its own environment and working folder, and so its own tasks.
            yield Barrier()
        if _overrides(self._job, "map_pairs"):
            if self.steps[task.step_num]["mapper_raw"]:
                raise PlanError("a job with a mapper_raw cannot override map_pairs")
            yield self._streamed(task, Map)
        elif task.reads:
            yield Map(PerTask(task.hooks))
        else:
            # Whatever sets an instance up may look at the name of the input file.
            sets_up = any(_overrides(self._job, name) for name in ("__init__", "load_args"))
            afresh = sets_up or bool(self.steps[0]["mapper_init"] or self.steps[0]["mapper_final"])
            like = None if afresh or self._combines_by_file() else self._like(task)
            yield Map(PerTask(partial(task.file_hooks, afresh), like))

    def _combines_by_file(self) -> bool:
        """Tell whether the first combiner might look up the name of the file that it works on."""
        methods = [self.steps[0][f"combiner{end}"] for end in ("", "_init", "_final")]
        reached = Variables(methods, only_named=True, shallow=True)
        readers = {id(jobconf_from_env), id(os.environ), id(os.getenv)}
        return not reached.names.isdisjoint(_READING_SETTINGS) or any(
            id(variable.value) in readers for variable in reached.all
        )

    def _combiner(self, task: Task) -> Iterator[Step]:
        if task is self._tasks[1] and self._combines_by_file():
            # A task may read several files, where mrjob's reads one.
            yield Map(with_file_name)
            yield Combine(PerTask(task.combiner_hooks_by_file), required=True)
        else:
            yield Combine(PerTask(task.hooks, self._like(task)), required=True)
        if task is self._tasks[-1]:
            yield Sort()

    def _reducer(self, task: Task) -> Iterator[Step]:
        wire, sender = task.reads, self._tasks[self._tasks.index(task) - 1]
        assert wire is not None
        fields, asked = sender.fields, self._reducers[task.step_num]
        is_plain, is_custom = fields == KeyFields(), _overrides(self._job, "reduce_pairs")
        read = self._job.pick_protocols(task.step_num, "reducer")[0]
        splits = is_plain and key_is_first_field(read) and not is_custom
        partitions = asked or (None if splits and self._may_be_stateless(task) else 1)
        reduce = Reduce(
            PerTask(task.hooks, self._like(task)),
            sort_values=self._sort_values and is_plain and wire.value_order,
            order=fields.order if fields.compared else wire.key_order or "key",
            partitions=partitions,
            partitioner=partial(fields.reducer_of, asked) if asked and fields.partitioned else None,
        )

        def trying(hooks: Callable[[Task], Hooks], **changes: Any) -> Reduce:
            """Run it in parallel for as long as it is seen to keep nothing from key to key."""
            like, watched = self._like(task), replace(task, is_watched=True)
            alone = replace(reduce, fn=PerTask(partial(hooks, task), like), partitions=1)
            fn = PerTask(partial(hooks, watched), like)
            return replace(reduce, fn=fn, if_stateful=alone, **changes)

        if wire is Wire or is_custom:
            # Only the protocol knows where one key ends, so the job itself reads the sorted lines.
            lines = replace(reduce, fn=same_pairs)
            yield lines if partitions else replace(lines, if_stateful=replace(lines, partitions=1))
            yield self._streamed(replace(task, is_watched=not partitions), Reduce)
        elif partitions:
            yield reduce
        elif self._literal:
            yield trying(Task.hooks)
        elif self._only_sorts(task):
            order = wire.key_order
            yield Sort((lambda key, _: order(key)) if order else "key")
        elif not wire.key_order or sender.role == "combiner":
            yield trying(Task.hooks)
        else:
            # Sorting what a reducer gives is far cheaper than sorting what it gets.
            yield trying(Task.ranked_hooks, order="hash")
            yield Sort()
            yield MapPartitions(partial(map, itemgetter(1)))

    def _only_sorts(self, task: Task) -> bool:
        """Tell whether a reducer gives back each pair, in a form that the next wire takes too."""
        step, write = (
            self.steps[task.step_num],
            self._job.pick_protocols(task.step_num, "reducer")[1],
        )
        if self._sort_values or step["reducer_init"] or not only_passes_on(step["reducer"]):
            return False
        is_last = task is self._tasks[-1]
        return task.writes is task.reads or (is_last and wire_for(write, write) is task.reads)

    def _streamed(self, task: Task, kind: type[Map | Reduce]) -> Step:
        blamed = kind(same_pairs, name=self._name(task), number=task.step_num + 1)
        return MapPartitions(partial(task.stream, blamed))
