"""Turning the steps of an ``MRJob`` into a ``Job``.

The steps become a chain of tasks: mappers, combiners and reducers. Each task then becomes one or
more native steps, chosen so that the output has the bytes and the order that mrjob would give.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from copy import copy
from dataclasses import replace
from functools import partial
from importlib import import_module
from itertools import starmap
from types import FunctionType, MethodType
from typing import TYPE_CHECKING, Any

from daskmr.errors import PlanError
from daskmr.job import Job
from daskmr.mrjob import alias
from daskmr.mrjob._adapter import introspection, serializers
from daskmr.mrjob._adapter.inputs import decoder_for, reads_text
from daskmr.mrjob._adapter.keyfields import KeyFields, whole_number
from daskmr.mrjob._adapter.serializers import Output, Serializer
from daskmr.mrjob._adapter.settings import Settings
from daskmr.mrjob._adapter.steps import steps_of
from daskmr.mrjob._adapter.tasks import Task, with_file_name
from daskmr.mrjob.step import ROLES, same_pairs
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

if TYPE_CHECKING:
    from daskmr.mrjob.job import MRJob


def _programs() -> Any:
    """Return the module that plans programs, which a job without one need not import."""
    return import_module("daskmr.mrjob._adapter.programs.planning")


def _on_lines(verb: str, fields: KeyFields) -> str:
    """Say why the pairs that a method gets or gives are lines of bytes."""
    cause = (
        "a protocol other than JSON or raw text" if fields == KeyFields() else "Hadoop's key fields"
    )
    return f"the pairs that it {verb} go through {cause}, which columns cannot do"


class Planner:
    """Plans one job, in forms that differ in what they end with.

    Without ``optimize`` it takes no shortcut that a trace or a finding of ``check`` would show.
    """

    def __init__(
        self,
        job: MRJob,
        settings: Settings | None = None,
        *,
        send_files: Callable[[], bool] = bool,
        optimize: bool = True,
    ) -> None:
        self._job, self._optimize = job, optimize
        settings = settings or Settings(job)
        self.steps = steps_of(job)
        self._jobconfs = [settings.jobconf(step) for step in self.steps]
        self._reducers = [whole_number(conf, "mapreduce.job.reduces") for conf in self._jobconfs]
        self._sort_values = bool(job.sort_values())
        self._order = [(n, role) for n in range(len(self.steps)) for role in self._roles(n)]
        named: list[str] = []
        for command in filter(None, starmap(self._command, self._order)):
            named += _programs().files_named_by(command)
        self._tasks = self._chain(*settings.for_tasks(named, send_files=send_files))
        last = self._tasks[-1].writes
        # A combiner that ends the job has whole lines as its values.
        self.output = last if issubclass(last, Output) else Output

    def _roles(self, step_num: int) -> list[str]:
        described = self.steps[step_num].description(step_num)
        # With no reducers, Hadoop neither sorts nor combines.
        roles = ROLES[:1] if self._reducers[step_num] == 0 else ROLES
        return [role for role in roles if role in described]

    def _command(self, step_num: int, role: str) -> str | None:
        """Return the program that a task is, or that its input passes through."""
        described = self.steps[step_num].description(step_num)[role]
        command: str | None = described.get("command") or described.get("pre_filter")
        return command

    def _is_program(self, step_num: int, role: str) -> bool:
        return bool(self.steps[step_num][f"{role}_cmd"])

    def _gets_chunks(self, index: int) -> bool:
        """Tell whether a task's input is chunks of lines, because a program reads or wrote it."""
        follows_program = index > 0 and self._is_program(*self._order[index - 1])
        return follows_program or bool(self._command(*self._order[index]))

    def _chain(self, arguments: tuple[str, ...], environment: Any) -> list[Task]:
        """Describe each task, with the serializers that join it to its neighbours."""
        job, order = self._job, self._order
        protocols: list[Any] = [
            (None, None) if self._is_program(*task) else job.pick_protocols(*task) for task in order
        ]
        methods = [method for pair in protocols for method in pair]
        owners = (getattr(method, "__self__", None) for method in methods)
        classes = introspection.classes_to_pickle(type(job), owners)
        new_task = partial(Task, alias.installed(), type(job), classes, arguments, environment)
        tasks: list[Task] = []
        for index, (number, role) in enumerate(order):
            gets_chunks, is_last = self._gets_chunks(index), index == len(order) - 1
            reads = (Serializer if gets_chunks else tasks[-1].writes) if tasks else None
            # A mapper's pairs and its combiner's go the same way, to whoever is not a combiner.
            later = (n for n in range(index + 1, len(order)) if order[n][1] != "combiner")
            receiver, fields = next(later, None), KeyFields()
            writes: type[Serializer]
            if self._is_program(number, role):
                writes = serializers.ChunkOutput
            elif role == "combiner" and not gets_chunks:
                writes, fields = tasks[-1].writes, tasks[-1].fields
            elif role != "combiner" if is_last else self._gets_chunks(index + 1):
                writes = serializers.output_for(protocols[index][1])
            elif receiver is None:
                # Only a combiner follows, and its lines are the output.
                writes = Serializer
            elif self._gets_chunks(receiver):
                # Only the combiner gets these pairs, and then they become lines.
                writes = serializers.serializer_for(*methods[2 * index + 1 : 2 * receiver])
            else:
                if order[receiver][1] == "reducer":
                    jobconf = self._jobconfs[order[receiver][0]]
                    fields = KeyFields.of(jobconf, sort_values=self._sort_values)
                # These go from this task's `write` to the receiver's `read`.
                on_the_way = methods[2 * index + 1 : 2 * receiver + 1]
                is_plain = fields == KeyFields()
                writes = serializers.serializer_for(*on_the_way) if is_plain else Serializer
            jobconf, called = self._jobconfs[number], self._functions(number, role)
            tasks.append(
                new_task(number, role, jobconf, reads, writes, fields, self._sort_values, called)
            )
        return tasks

    def _callback(self, step_num: int, role: str) -> Any:
        """Return what a task calls for each record or key."""
        step = self.steps[step_num]
        return (role == "mapper" and step["mapper_raw"]) or step[role]

    def _name(self, task: Task) -> str:
        if self._is_program(task.step_num, task.role):
            return str(self._command(task.step_num, task.role))
        return str(getattr(self._callback(task.step_num, task.role), "__name__", task.role))

    def _functions(self, step_num: int, role: str) -> tuple[Any, ...]:
        """Return the user's functions that a task calls, apart from any that hold the instance."""
        job, step = self._job, self.steps[step_num]
        names = ("configure_args", "load_args", "map_pairs" if role == "mapper" else "reduce_pairs")
        called = [self._callback(step_num, role), step[f"{role}_init"], step[f"{role}_final"]]
        called += [getattr(job, name) for name in names if job._overrides(name)]
        methods = [fn.__func__ for fn in called if isinstance(fn, MethodType)]
        return *methods, *(f for f in called if isinstance(f, FunctionType) and not f.__closure__)

    def _can_split(self, task: Task, fields: KeyFields) -> bool:
        """Tell whether a reducer is worth trying in parallel."""
        read = self._job.pick_protocols(task.step_num, "reducer")[0]
        is_custom = self._job._overrides("reduce_pairs")
        if fields != KeyFields() or is_custom or not serializers.key_is_first_field(read):
            return False
        step = self.steps[task.step_num]
        start = step["reducer_init"]
        gives_more = step["reducer_final"] or (start and introspection.may_give_pairs(start))
        return not gives_more and not introspection.assigns_attributes(step["reducer"])

    def _per_task(
        self, task: Task, create: Callable[[], Hooks], *, per_file: bool = False
    ) -> PerTask:
        """Return a task's callback, with its method for the compiler or why that is of no use."""
        is_divisible = self._is_divisible(task)
        if not (obstacle := self._obstacle(task)):
            return PerTask(create, self._plain_form(task, per_file), is_divisible=is_divisible)
        if code := getattr(self._callback(task.step_num, task.role), "__code__", None):
            obstacle = f"{code.co_filename}:{code.co_firstlineno}: {obstacle}"
        return PerTask(create, obstacle=obstacle, is_divisible=is_divisible)

    def _is_divisible(self, task: Task) -> bool:
        """Tell whether a new instance could take over after any record, and do just the same."""
        job, method = self._job, self._callback(task.step_num, task.role)
        if self._hooks(task) or any(map(job._overrides, ("__init__", "load_args"))):
            return False
        # A protocol of the user's may remember a header.
        protocols = job.pick_protocols(task.step_num, task.role)
        are_ours = all(getattr(each, "__module__", "").startswith("daskmr.") for each in protocols)
        return are_ours and not introspection.may_keep_state(method)

    def _obstacle(self, task: Task) -> str | None:
        """Say what, around a task's method, only rows can do."""
        if task.role == "reducer" and self._job._overrides("reduce_pairs"):
            return "the job has its own reduce_pairs"
        if self._gets_chunks(self._order.index((task.step_num, task.role))):
            return "it gets its lines from a program"
        if task.reads:
            sender = self._tasks[self._tasks.index(task) - 1]
            if not task.reads.pack_columns:
                return _on_lines("gets", sender.fields)
        elif self.steps[0]["mapper_raw"]:
            return "a mapper_raw reads its own files"
        elif not reads_text(self._job.pick_protocols(0, "mapper")[0]):
            return _on_lines("gets", KeyFields())
        elif self._combines_by_file():
            return "its combiner may look up the name of the input file"
        return None if task.writes.pack_columns else _on_lines("gives", task.fields)

    def _plain_form(self, task: Task, per_file: bool) -> PlainForm:
        """Offer the compiler a task's method."""
        step, reads = self.steps[task.step_num], task.reads
        before, is_mapper = None, task.role == "mapper"
        sorts = self._sort_values and not is_mapper
        if reads:
            before = reads.unpack_sorted_columns if sorts else reads.unpack_columns
        else:
            # One that sets attributes may do so only on a file's first line, as for a header.
            per_file = per_file or introspection.assigns_attributes(step["mapper"])
            per_file = per_file or introspection.may_read_jobconf([step["mapper"]])
        hooks = self._hooks(task)
        return PlainForm(
            task.plain_function,
            before,
            task.writes.pack_columns,
            one_shot=not is_mapper,
            per_file=per_file,
            is_bare=not (hooks or sorts or per_file),
            adds_pairs=any(map(introspection.may_give_pairs, hooks)),
        )

    def _hooks(self, task: Task) -> list[Any]:
        """Return the task's ``_init`` and ``_final``, where it has them."""
        step = self.steps[task.step_num]
        return list(filter(None, [step[f"{task.role}_init"], step[f"{task.role}_final"]]))

    def job(self) -> Job:
        """Return the job whose pairs ``output`` can render."""
        job = Job(type(self._job).__name__)
        for index, task in enumerate(self._tasks):
            for step in self._steps_for(index, task):
                name = step.name or self._name(task)
                named = partial(replace, name=name, number=task.step_num + 1)
                if isinstance(step, Reduce) and step.if_stateful:
                    step = replace(step, if_stateful=named(step.if_stateful))
                job = job.then(named(step))
        return job

    def job_of_chunks(self) -> Job:
        """Return the job whose values are the output, many lines at a time."""
        output = self.output
        return self._followed_by(MapPartitions(output.in_chunks, output.as_chunk, name="output"))

    def job_of_pairs(self) -> Job:
        """Return the job whose pairs are the output as its protocol reads it back."""
        protocol, render = self._job.output_protocol(), self.output.render

        def hooks() -> Hooks:
            # A protocol remembers its last key, so each task has its own.
            read = copy(protocol).read
            return Hooks(lambda *pair: list(map(read, render([pair]).split(b"\n")[:-1])))

        return self._followed_by(Map(PerTask(hooks, is_divisible=True), name="parse_output"))

    def _followed_by(self, step: Step) -> Job:
        return self.job().then(replace(step, number=len(self.steps)))

    def _steps_for(self, index: int, task: Task) -> Iterator[Step]:
        if index and task.role == "mapper":
            # Each step has its own environment and working folder, and so its own tasks.
            yield Barrier()
        if self._gets_chunks(index):
            yield from self._on_chunks(index, task)
        else:
            yield from getattr(self, f"_{task.role}")(task)
        if self._is_program(task.step_num, task.role):
            yield from _programs().finishing(task) if task is self._tasks[-1] else ()
        elif task is self._tasks[-1]:
            yield from [Sort()] if task.role == "combiner" else ()
        elif self._gets_chunks(index + 1):
            write = self._job.pick_protocols(task.step_num, task.role)[1]
            is_in_lines = task.writes is Serializer
            yield _programs().from_python(Output if is_in_lines else serializers.output_for(write))

    def _on_chunks(self, index: int, task: Task) -> Iterator[Step]:
        """Yield the steps of a task whose input is chunks of lines."""
        programs, place = _programs(), (task.step_num, task.role)
        command, reducers = self._command(*place), self._reducers[task.step_num]
        if not index:
            yield programs.from_source()
        elif task.role == "combiner":
            yield programs.sorted_in_task(task)
        elif task.role == "reducer":
            # Nothing shows what a program keeps from one key to the next, so it gets all of them.
            can_split = not command and self._can_split(task, programs.fields_of(task))
            reducers = reducers or (None if can_split else 1)
            yield from programs.shuffled(task, self._tasks[index - 1].role == "combiner", reducers)
        if command:
            yield from programs.piped(task, command, is_filter=not self._is_program(*place))
        if self._is_program(*place):
            return
        yield programs.to_python(
            None if index else decoder_for(self._job.pick_protocols(*place)[0])
        )
        if task.role == "mapper":
            yield from self._mapper(task)
        elif task.role == "combiner":
            yield self._streamed(task, Combine)
        else:
            yield self._streamed(replace(task, is_watched=not reducers), Reduce)

    def _mapper(self, task: Task) -> Iterator[Step]:
        if self._job._overrides("map_pairs"):
            if self.steps[task.step_num]["mapper_raw"]:
                raise PlanError("a job with a mapper_raw cannot override map_pairs")
            yield self._streamed(task, Map)
        elif task.reads:
            yield Map(self._per_task(task, task.hooks))
        else:
            # Whatever sets an instance up may look at the name of the input file.
            sets_up = any(self._job._overrides(name) for name in ("__init__", "load_args"))
            per_file = sets_up or bool(self._hooks(task))
            create = partial(task.first_mapper_hooks, per_file)
            yield Map(self._per_task(task, create, per_file=per_file))

    def _combines_by_file(self) -> bool:
        """Tell whether the first combiner might look up the name of the file that it works on."""
        methods = (self.steps[0][f"combiner{end}"] for end in ("", "_init", "_final"))
        return introspection.may_read_jobconf(methods)

    def _combiner(self, task: Task) -> Iterator[Step]:
        if task is self._tasks[1] and self._combines_by_file():
            # A task may read several files, where mrjob's reads one.
            yield Map(with_file_name)
            yield Combine(PerTask(task.combiner_hooks_by_file), required=True)
        else:
            yield Combine(self._per_task(task, task.hooks), required=True)

    def _reducer(self, task: Task) -> Iterator[Step]:
        """Yield the steps of a reducer, whose output must be in the order of its keys' bytes.

        A job that asks for a number of reducers gets it. Otherwise the answer must be that of a
        single reducer. So there is one, if the reducer visibly keeps state or if equal keys might
        be parted. If not, there are as many as the data calls for, and each watches its instance.
        Should one see a change, the engine runs the step's ``if_stateful`` form in its place.
        """
        sender = self._tasks[self._tasks.index(task) - 1]
        reads = sender.writes
        fields, asked = sender.fields, self._reducers[task.step_num]
        is_plain, is_custom = fields == KeyFields(), self._job._overrides("reduce_pairs")
        partitions = asked or (None if self._can_split(task, fields) else 1)
        reduce = Reduce(
            self._per_task(task, task.hooks),
            sort_values=self._sort_values and is_plain and reads.value_order,
            sort_columns=reads.sort_columns,
            order=fields.order if fields.compared else reads.key_order or "key",
            partitions=partitions,
            partitioner=partial(fields.reducer_of, asked) if asked and fields.partitioned else None,
        )

        watched = self._per_task(task, replace(task, is_watched=True).hooks)
        in_parallel = replace(reduce, fn=watched, if_stateful=replace(reduce, partitions=1))

        if reads is Serializer or is_custom:
            # Only the protocol knows where one key ends, so the job itself reads the sorted lines.
            lines = replace(reduce, fn=self._per_task(task, partial(Hooks, same_pairs)))
            yield lines if partitions else replace(lines, if_stateful=replace(lines, partitions=1))
            yield self._streamed(replace(task, is_watched=not partitions), Reduce)
        elif partitions:
            yield reduce
        elif self._optimize and self._order_is_unseen(task):
            yield replace(in_parallel, order="hash")
        elif self._optimize and self._only_sorts(task):
            yield Sort(reads.key_order or "key")
        else:
            # Sorting what a reducer gives is far cheaper than sorting what it gets.
            sorts_output = self._optimize and bool(reads.key_order) and sender.role != "combiner"
            yield replace(in_parallel, calls_in_any_order=sorts_output)

    def _order_is_unseen(self, task: Task) -> bool:
        """Tell whether the next step gets the same groups in any order of a reducer's pairs."""
        later = [each for each in self._tasks if each.step_num == task.step_num + 1]
        if not later or later[-1].role != "reducer" or self._job._overrides("map_pairs"):
            return False
        step = self.steps[task.step_num + 1]
        if step.has_explicit_mapper or any(each.reads is Serializer for each in later):
            return False
        if not step.has_explicit_combiner:
            if self._sort_values:
                return True
        elif self._hooks(later[1]) or not introspection.is_sum_reducer(step["combiner"]):
            return False
        # In a line of text, whatever follows a tab in the key becomes a part of the value.
        is_json = task.writes is serializers.JsonSerializer
        return is_json and introspection.yields_one_value(self.steps[task.step_num]["reducer"])

    def _only_sorts(self, task: Task) -> bool:
        """Tell whether a reducer gives back each pair, in a form that the next task takes too."""
        step = self.steps[task.step_num]
        write = self._job.pick_protocols(task.step_num, "reducer")[1]
        if self._sort_values or step["reducer_init"]:
            return False
        writes = serializers.serializer_for(write) if task is self._tasks[-1] else task.writes
        return writes is task.reads and introspection.is_identity_reducer(step["reducer"])

    def _streamed(self, task: Task, kind: type[Map | Combine | Reduce]) -> Step:
        """Return a step that gives all pairs to ``map_pairs`` or its like."""
        blamed = kind(same_pairs, name=self._name(task), number=task.step_num + 1)
        return MapPartitions(partial(task.stream, blamed))
