"""Hadoop's settings ("jobconf"), each of which has a name in Hadoop 1 and another since 2."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

T = TypeVar("T")

# Those that a streaming job reads or sets. Settings of Hadoop's own daemons are left out.
_NEW_NAMES = {
    "job.local.dir": "mapreduce.job.local.dir",
    "map.input.file": "mapreduce.map.input.file",
    "map.input.length": "mapreduce.map.input.length",
    "map.input.start": "mapreduce.map.input.start",
    "map.output.key.field.separator": "mapreduce.map.output.key.field.separator",
    "mapred.cache.archives": "mapreduce.job.cache.archives",
    "mapred.cache.files": "mapreduce.job.cache.files",
    "mapred.cache.localArchives": "mapreduce.job.cache.local.archives",
    "mapred.cache.localFiles": "mapreduce.job.cache.local.files",
    "mapred.compress.map.output": "mapreduce.map.output.compress",
    "mapred.input.dir": "mapreduce.input.fileinputformat.inputdir",
    "mapred.job.id": "mapreduce.job.id",
    "mapred.job.name": "mapreduce.job.name",
    "mapred.job.priority": "mapreduce.job.priority",
    "mapred.job.queue.name": "mapreduce.job.queuename",
    "mapred.map.tasks": "mapreduce.job.maps",
    "mapred.max.split.size": "mapreduce.input.fileinputformat.split.maxsize",
    "mapred.min.split.size": "mapreduce.input.fileinputformat.split.minsize",
    "mapred.output.compress": "mapreduce.output.fileoutputformat.compress",
    "mapred.output.compression.codec": "mapreduce.output.fileoutputformat.compress.codec",
    "mapred.output.dir": "mapreduce.output.fileoutputformat.outputdir",
    "mapred.output.key.comparator.class": "mapreduce.job.output.key.comparator.class",
    "mapred.reduce.tasks": "mapreduce.job.reduces",
    "mapred.task.id": "mapreduce.task.attempt.id",
    "mapred.task.is.map": "mapreduce.task.ismap",
    "mapred.task.partition": "mapreduce.task.partition",
    "mapred.task.timeout": "mapreduce.task.timeout",
    "mapred.text.key.comparator.options": "mapreduce.partition.keycomparator.options",
    "mapred.text.key.partitioner.options": "mapreduce.partition.keypartitioner.options",
    "mapred.textoutputformat.separator": "mapreduce.output.textoutputformat.separator",
    "mapred.tip.id": "mapreduce.task.id",
    "mapred.work.output.dir": "mapreduce.task.output.dir",
    "mapreduce.partitioner.class": "mapreduce.job.partitioner.class",
    "user.name": "mapreduce.job.user.name",
}
_BOTH_NAMES = {name: names for names in _NEW_NAMES.items() for name in names}


def jobconf_from_env(variable: str, default: Any = None) -> Any:
    """In a task, return a setting by either of its names, such as ``mapreduce.map.input.file``."""
    for name in (variable, *_BOTH_NAMES.get(variable, ())):
        if (value := os.environ.get(name.replace(".", "_"))) is not None:
            return value
    return default


def jobconf_from_dict(jobconf: Mapping[str, Any], name: str, default: Any = None) -> Any:
    """Return a setting from ``jobconf``, by either of its names."""
    names = (name, *_BOTH_NAMES.get(name, ()))
    return next((jobconf[known] for known in names if known in jobconf), default)


def translate_jobconf(variable: str, version: str) -> str:
    """Return the name that a version of Hadoop has for a setting."""
    old, new = _BOTH_NAMES.get(variable, (variable, variable))
    return map_version(version, {"0.20": old, "0.21": new, "1.0": old, "2.0": new})


def translate_jobconf_for_all_versions(variable: str) -> list[str]:
    """Return every name of a setting, sorted."""
    return sorted(_BOTH_NAMES.get(variable, [variable]))


def translate_jobconf_dict(
    jobconf: Mapping[str, Any], hadoop_version: str | None = None
) -> dict[str, Any]:
    """Return ``jobconf`` with each setting under its name in that version too, or in all."""
    added = {
        alias: value
        for name, value in jobconf.items()
        for alias in translate_jobconf_for_all_versions(name)
        if not hadoop_version or alias == translate_jobconf(name, hadoop_version)
    }
    return added | dict(jobconf)


def map_version(version: str, version_map: Mapping[str, T] | Sequence[tuple[Any, T]]) -> T:
    """Return the value of the latest version up to ``version``, or else of the earliest."""
    entries = sorted(dict(version_map).items(), key=lambda entry: _numbers(str(entry[0])))
    if not entries:
        raise ValueError("version_map is empty")
    reached = [value for since, value in entries if version_gte(version, str(since))]
    return reached[-1] if reached else entries[0][1]


def uses_yarn(version: str) -> bool:
    """Tell whether a version of Hadoop has YARN."""
    return map_version(version, {"0": False, "0.23": True, "1": False, "2": True})


def version_gte(version: str, cmp_version_str: str) -> bool:
    """Tell whether the first version is at least the second."""
    return _numbers(version) >= _numbers(cmp_version_str)


def _numbers(version: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", version)]
