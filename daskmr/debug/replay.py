"""Calling a failed function again, in this process, with the arguments that it failed on."""

from __future__ import annotations

import pickle
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from daskmr.core.context import own_task
from daskmr.errors import DaskmrError, JobError
from daskmr.plan.steps import Aggregate, Map, OnEach, PerTask, Reduce, Sort, Step, Top
from daskmr.runtime.calls import pairs_in
from daskmr.serialize import Unsent, dump_data


def attach_callback(error: JobError, steps: Sequence[Step]) -> None:
    """Give ``error`` the function of the step that it names, which no worker could send back."""
    if getattr(error.__cause__, "ends_process", False):
        error.callback = _refuse
    for step in steps:
        named = (step.number, step.role, step.name) == (error.step, error.role, error.function)
        if named and error.callback is None:
            if isinstance(step, OnEach | Aggregate):
                error.callback = partial(_replay, partial(_call, step, error.merging))
            elif isinstance(step, Sort | Top) and callable(step.by):
                error.callback = partial(_replay, step.by)


def _refuse(key: Any, value: Any) -> None:
    raise DaskmrError(
        "this call crashed its process, or could not be interrupted, and would do the same to "
        "this one; call the function yourself, on the error's key and record"
    )


def _replay(fn: Callable[[Any, Any], object], *arguments: Any) -> object:
    if any(isinstance(part, Unsent) for part in arguments):
        raise DaskmrError(
            "the failing data was too large, or impossible, to keep; "
            "run the job with workers=1, where a debugger can reach the failure itself"
        )
    # Each replay starts from the same arguments, whatever the function does to them.
    with suppress(Exception):
        arguments = pickle.loads(dump_data(arguments))
    with own_task():
        return fn(*arguments)


def _call(step: OnEach | Aggregate, merging: bool, key: Any, value: Any) -> Any:
    if isinstance(step, Aggregate):
        return [(key, step.fold.conclude(value if merging else [step.fold.summarise(value)]))]
    if isinstance(step, Map) and step.policy:
        from daskmr.runtime.tries import each_tried

        once = replace(step, policy=step.policy._replace(retries=0, traced=None))
        try:
            return [pair for pairs in each_tried(once, [(key, value)]) for pair in pairs]
        except JobError as error:
            failure = error.__cause__ or error
        raise failure
    fn = step.fn
    if isinstance(fn, PerTask):
        fn, start, *_ = fn.create()
        list(pairs_in(start and start()))
    if isinstance(step, Reduce) and step.sort_values:
        value = sorted(value, key=step.sort_values if callable(step.sort_values) else None)
    return list(pairs_in(fn(key, value)))
