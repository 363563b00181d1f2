"""The steps of a task that is a program, or that gets its lines from one."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from functools import partial

from daskmr.mrjob._adapter.keyfields import KeyFields, whole_number
from daskmr.mrjob._adapter.programs import commands, lines
from daskmr.mrjob._adapter.programs.commands import files_named_by as files_named_by
from daskmr.mrjob._adapter.programs.running import Program
from daskmr.mrjob._adapter.serializers import Output
from daskmr.mrjob._adapter.tasks import Task
from daskmr.mrjob.compat import jobconf_from_dict
from daskmr.mrjob.step import same_pairs
from daskmr.plan.steps import Pipe, SortByKey, Step


class _Mapper(Pipe):
    role = "map"


class _Combiner(Pipe):
    role = "combine"


class _Reducer(Pipe):
    role = "reduce"


class _Conversion(Pipe):
    """Changes only the form of the lines, so the description of a stage leaves it out."""

    def __str__(self) -> str:
        return ""


_SHOWN = {"mapper": _Mapper, "combiner": _Combiner, "reducer": _Reducer}


def from_source() -> Step:
    """Return the step that makes chunks of the job's input."""
    return _Conversion(lines.of_source)


def from_python(output: type[Output]) -> Step:
    """Return the step that makes chunks of the pairs of a task in Python."""
    return _Conversion(partial(lines.written, output))


def to_python(decode: Callable[[bytes], object] | None) -> Step:
    """Return the step that makes a pair of each line, with ``decode(line)`` if that is given."""
    return _Conversion(partial(lines.as_records, decode))


def piped(task: Task, command: str, *, is_filter: bool) -> Iterator[Step]:
    """Yield the steps that pass chunks through ``command``."""
    if command not in (commands.IDENTITY_MAPPER, commands.IDENTITY_REDUCER):
        copies = {os.path.abspath(each.path): each.name for each in task.environment.uploads}
        words = None if is_filter else commands.as_tasks_see_it(command, copies)
        where = task.environment, task.step_num, task.role, task.jobconf
        most = whole_number(task.jobconf, "mapreduce.input.fileinputformat.split.maxsize")
        yield _SHOWN[task.role](Program(command, words, *where, most), name=command)


def finishing(task: Task) -> Iterator[Step]:
    """Yield the steps that make the job's output of the chunks of its last program."""
    if task.role == "combiner":
        yield from shuffled(task, True, None)
    side = "reduce" if task.role == "reducer" else "map"
    old = _separator(task, f"stream.{side}.output.field.separator")
    new = _separator(task, "mapreduce.output.textoutputformat.separator")
    fields = whole_number(task.jobconf, f"stream.num.{side}.output.key.fields") or 1
    if old != new:
        yield _Conversion(partial(lines.each, partial(lines.with_separator, fields, old, new)))


def _separator(task: Task, name: str) -> bytes:
    return str(jobconf_from_dict(task.jobconf, name) or "\t").encode()


def fields_of(task: Task) -> KeyFields:
    """Return the settings for the keys of the task's step."""
    return KeyFields.of(task.jobconf, sort_values=task.sort_values, for_lines=True)


def _sorted_by(task: Task, is_combined: bool) -> tuple[KeyFields, bytes]:
    """Return how the lines of a step are sorted, and what its reducer gets after each key."""
    fields, given = fields_of(task), _separator(task, "stream.reduce.input.field.separator")
    if is_combined and given != fields.line_separator:
        # A combiner gets its lines as a reducer does, and writes them in the same way.
        fields = fields._replace(length=1, line_separator=given)
    return fields, given


def sorted_in_task(task: Task) -> Step:
    """Return the step that sorts a mapper's chunks for its combiner."""
    fields, given = _sorted_by(task, is_combined=False)
    is_cut = fields.is_cut_in_two(given, 1)
    return _Conversion(partial(lines.on_columns, "sorted_runs", fields, given, is_cut))


def shuffled(task: Task, is_combined: bool, reducers: int | None) -> Iterator[Step]:
    """Yield the steps that sort chunks for ``reducers`` tasks, or as many as the data calls for."""
    (fields, given), count = _sorted_by(task, is_combined), reducers or 1
    yield _Conversion(partial(lines.on_columns, "keyed", fields, given, count), gives_columns=True)
    is_numbered = bool(fields.partitioned) and count > 1
    alone = None if reducers else SortByKey(same_pairs, partitions=1)
    yield SortByKey(same_pairs, partitions=reducers, if_stateful=alone, names_task=is_numbered)
    yield _Conversion(partial(lines.on_columns, "as_chunks", fields.is_cut_in_two(given, count)))
