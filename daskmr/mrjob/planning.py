"""Turn the steps of an ``MRJob`` into a ``Job``."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import pairwise
from operator import itemgetter
from typing import Any

from daskmr.errors import PlanError
from daskmr.job import Job
from daskmr.mrjob import alias, protocol
from daskmr.mrjob.inputs import read_input
from daskmr.mrjob.job import MRJob
from daskmr.mrjob.keyfields import KeyFields, whole_number
from daskmr.mrjob.outputs import Output, in_chunks, output_for, parts_in
from daskmr.mrjob.pickling import classes_to_name
from daskmr.mrjob.settings import Settings
from daskmr.mrjob.shapes import may_give_pairs, only_passes_on
from daskmr.mrjob.step import FUNCTIONS, ROLES, ForeignStep, MRStep, same_pairs
from daskmr.mrjob.tasks import Task
from daskmr.mrjob.wires import JsonWire, TextWire, Wire, is_protocol, key_is_first_field, wire_for
from daskmr.plan import Barrier, Combine, Likeness, Map, MapPartitions, PerTask, Reduce, Sort, Step
from daskmr.portable import dump_code, find_unpicklable
from daskmr.records import Pair, Sink, Source
from daskmr.sharing import kept_state, shared_change
from daskmr.sources.paths import read_paths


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
        self._sharing = next(filter(None, map(self._shared_change, self._tasks)), None)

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
                )
            )
        return tasks

    def _methods(self, task: Task) -> tuple[list[Any], Any, Any]:
        """Return what runs before a task's first record, for each record, and after the last."""
        job, step, role = self._job, self.steps[task.step_num], task.role
        names = ("__init__", "configure_args", "load_args", "steps")
        before = [getattr(job, name) for name in names if _overrides(job, name)]
        each = (role == "mapper" and step["mapper_raw"]) or step[role]
        return [*before, *filter(None, [step[f"{role}_init"]])], each, step[f"{role}_final"]

    def _shared_change(self, task: Task) -> str | None:
        before, each, after = self._methods(task)
        whole = [getattr(self._job, name) for name in ("map_pairs", "reduce_pairs")]
        return shared_change(*before, each, after, *whole, own=self._job)

    def needs_one_process(self) -> str | None:
        """Say why the job must run in one process, if it must."""
        if self._sharing:
            return self._sharing
        # mrjob never pickles a class, so any may hold what cannot be sent.
        for cls in (type(self._job), *self._tasks[0].classes):
            try:
                dump_code(cls)
            except Exception:
                name, culprit = find_unpicklable(cls)
                return f"{name!r}, a {type(culprit).__name__}, cannot be sent to another"
        return None

    def _is_stateless(self, task: Task) -> bool:
        """Tell whether the task's output is the same however its input is shared out."""
        before, each, after = self._methods(task)
        start = self.steps[task.step_num][f"{task.role}_init"]
        if after or self._sharing or (start and may_give_pairs(start)):
            return False
        return not kept_state(each, own=self._job, setup=before)

    def _like(self, task: Task) -> Likeness | None:
        """Offer the compiler a function that has no hooks, and whose pairs need no encoding."""
        step, read = self.steps[task.step_num], self._job.pick_protocols(0, "mapper")[0]
        hooked = step[f"{task.role}_init"] or step[f"{task.role}_final"] or step["mapper_raw"]
        if hooked or self._sharing or not is_protocol(read, protocol.TextValueProtocol):
            return None
        if task.writes is TextWire and not task.reads:
            text = TextWire.plain_keys
            return Likeness(task.plain_function, text, text, banned=("\t\n\r", "\n\r"))
        if (task.reads or task.writes) is not JsonWire or (task.reads and self._sort_values):
            return None
        return Likeness(task.plain_function, JsonWire.plain_keys | {tuple}, JsonWire.plain_values)

    def job_with_sink(self, folder: str) -> tuple[Job, Sink]:
        """Return the job, and the sink that writes its output in ``folder``."""
        return self.job(), parts_in(folder, self.output)

    def job(self) -> Job:
        """Return the job whose pairs ``output`` can render."""
        job = Job(type(self._job).__name__)
        for task in self._tasks:
            for step in getattr(self, f"_{task.role}")(task):
                name = step.name or getattr(self._methods(task)[1], "__name__", task.role)
                job = job.then(replace(step, name=name, number=task.step_num + 1))
        return job

    def job_of_chunks(self) -> Job:
        """Return the job whose values are the output, many lines at a time."""
        return self._followed_by(MapPartitions(partial(in_chunks, self.output), name="output"))

    def job_of_pairs(self) -> Job:
        """Return the job whose pairs are the output as its protocol reads it back."""
        read, render = self._job.output_protocol().read, self.output.render

        def parse_output(key: Any, value: Any) -> list[Pair]:
            return [read(line) for line in render([(key, value)])[:-1].split(b"\n")]

        return self._followed_by(Map(parse_output, name="parse_output"))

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
            afresh = sets_up or bool(self.steps[0]["mapper_init"]) or not self._is_stateless(task)
            yield Map(
                PerTask(partial(task.file_hooks, afresh), None if afresh else self._like(task))
            )

    def _combiner(self, task: Task) -> Iterator[Step]:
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
        partitions = asked or (None if splits and self._is_stateless(task) else 1)
        reduce = Reduce(
            PerTask(task.hooks, self._like(task)),
            sort_values=self._sort_values and is_plain and wire.value_order,
            order=fields.order if fields.compared else wire.key_order or "key",
            partitions=partitions,
            partitioner=partial(fields.reducer_of, asked) if asked and fields.partitioned else None,
        )
        if wire is Wire or is_custom:
            # Only the protocol knows where one key ends, so the job itself reads the sorted lines.
            yield replace(reduce, fn=same_pairs)
            yield self._streamed(task, Reduce)
        elif self._literal:
            yield reduce
        elif not partitions and self._only_sorts(task):
            order = wire.key_order
            yield Sort((lambda key, _: order(key)) if order else "key")
        elif partitions or not wire.key_order or sender.role == "combiner":
            yield reduce
        else:
            # Sorting what a reducer gives is far cheaper than sorting what it gets.
            yield replace(reduce, fn=PerTask(task.ranked_hooks, self._like(task)), order="hash")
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
        name = getattr(self._methods(task)[1], "__name__", task.role)
        blamed = kind(same_pairs, name=name, number=task.step_num + 1)
        return MapPartitions(partial(task.stream, blamed))
