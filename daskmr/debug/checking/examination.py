"""Taking a sample through a job and trying each step on the way. It runs in a spare process."""

from __future__ import annotations

import os
import pickle
from collections.abc import Callable, Iterable, Sequence
from contextlib import redirect_stderr, redirect_stdout
from itertools import chain
from typing import Any, NamedTuple

from daskmr.core.records import Pair
from daskmr.debug.checking import probes
from daskmr.debug.checking.findings import Answer, Contrast, Fault, Probe, finding, smallest
from daskmr.debug.checking.rehearsal import arguments_of, copy_of, is_grouping, perform, through
from daskmr.errors import JobError
from daskmr.plan.steps import Barrier, Step
from daskmr.serialize import dump_data, load_code

_HASH_SEED = Fault(
    "is nondeterministic: it gives another answer in another process",
    "hash() of text, and with it the order of a set, differs from one process to the next. Use "
    "sorted(), or zlib.crc32 for a hash.",
)


class Papers(NamedTuple):
    """A job and its sample, pickled. ``probes.Subject`` says what the two kinds of code are."""

    codes: Sequence[bytes]
    joint_code: bytes
    sample: bytes


def quietly(fn: Callable[..., Any], *arguments: Any) -> Any:
    """Call ``fn``, and drop what the callbacks print in their many runs. Stdout stays shut."""
    with open(os.devnull, "w") as nowhere, redirect_stdout(nowhere), redirect_stderr(nowhere):
        os.dup2(nowhere.fileno(), 1)
        return fn(*arguments)


def _try(step: Step, tests: Iterable[tuple[Fault, Probe]], pairs: list[Pair]) -> None:
    for fault, probe in tests:
        any_order = fault in (probes.COMBINER, probes.FOLD)
        for given in probes.reordered(step, pairs) if any_order else [pairs]:
            if contrast := probe(given):
                given, contrast = smallest(probe, given, contrast)
                raise finding(step, fault, arguments_of(step, given), contrast)


def _outputs(step: Step, pairs: list[Pair]) -> list[list[Pair]]:
    return [call.live for call in perform(step, arguments_of(step, map(copy_of, pairs)))]


def _summary(step: Step, pairs: list[Pair]) -> str:
    line = f"step {step.number} ({step}) passed on {len(pairs):,} pairs"
    if not pairs:
        return f"step {step.number} ({step}) was not tried: no pair reached it"
    if is_grouping(step):
        most = max(len(values) for _, values in arguments_of(step, pairs))
        line += f", up to {most:,} for one key"
        if most < 3 and step.role != "reduce":
            line += "; a fair test needs a key with 3 or more"
    return line


def examine(papers: Papers) -> tuple[str, bytes]:
    """Raise the first finding. If there is none, return a summary and what each call gave."""
    steps: list[Step] = load_code(papers.joint_code)
    inputs: list[list[Pair]] = [pickle.loads(papers.sample)]
    subjects = [probes.Subject(n, *papers[:2], inputs) for n in range(len(steps))]
    outputs = []
    for position, (step, subject) in enumerate(zip(steps, subjects)):
        _try(step, subject.probes_of_calls(), inputs[-1])
        try:
            outputs.append(_outputs(load_code(papers.codes[position]), inputs[-1]))
        except JobError:
            if position and steps[position - 1].role == "combine":
                _try(steps[position - 1], subjects[position - 1].probes_of_splits(), inputs[-2])
            raise
        inputs.append([pair for call in outputs[-1] for pair in call])
    # From the last step back, so that each relies only on steps that have passed.
    for step, subject, pairs in reversed(list(zip(steps, subjects, inputs))):
        _try(step, subject.probes_of_splits(), pairs)
    tried = (_summary(s, pairs) for s, pairs in zip(steps, inputs) if not isinstance(s, Barrier))
    return "\n".join(tried), dump_data(list(zip(inputs, outputs)))


def _answer(codes: Sequence[bytes], calls: list[list[Pair]]) -> Answer:
    return Answer("", lambda: through(map(load_code, codes), chain.from_iterable(calls)))


def examine_again(papers: Papers, transcript: bytes) -> None:
    """Raise a finding if any call gives here what it did not give in the process of ``examine``."""
    is_encoded = any(map(probes.has_hooks, load_code(papers.joint_code)))
    for position, (pairs, there) in enumerate(pickle.loads(transcript)):
        step = load_code(papers.codes[position])
        arguments, here = arguments_of(step, pairs), _outputs(step, pairs)
        differing = []
        for number, calls in enumerate(zip(there, here)):
            one = Answer("in one process", calls[0].copy)
            other = Answer("in another", calls[1].copy)
            if not one.agrees_with(other):
                by_call = len(here) >= len(arguments) > number
                differing.append(([arguments[number]] if by_call else pairs, Contrast(one, other)))
        # An MRJob's protocol may spell one set in two ways, so only its final answer counts.
        later = papers.codes[position + 1 :] if is_encoded else ()
        if differing and not _answer(later, there).agrees_with(_answer(later, here)):
            raise finding(step, _HASH_SEED, *min(differing, key=lambda found: len(repr(found[0]))))
