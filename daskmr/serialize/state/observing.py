"""Running one attempt at a task under observation: when to look, and when to probe its caches."""

from __future__ import annotations

import pickle
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from itertools import chain, islice
from typing import Any

from daskmr.core.context import NeedsOneProcess, TaskContext
from daskmr.core.parts import Part
from daskmr.core.records import Pair
from daskmr.errors import JobError
from daskmr.plan.stages import Stage
from daskmr.serialize import RemoteError, dump_data
from daskmr.serialize.settings import environment
from daskmr.serialize.state.caches import Cache, LazyValue, probe
from daskmr.serialize.state.copies import Copy
from daskmr.serialize.state.fingerprints import fingerprint_of_contents, is_scalar
from daskmr.serialize.state.generators import own_generators, set_state, state_of
from daskmr.serialize.state.reach import may_affect_later_tasks, overlapping
from daskmr.serialize.state.rules import Finding, Findings, Guess, Rules, Use, WrongGuess
from daskmr.serialize.state.variables import Variables, is_library_object

#: Looking and probing may each take this share of a task's time, beyond the least that is needed.
_SHARE_OF_TIME = 0.02
#: The seconds that each may take in any case.
_FREE_CHECKING, _FREE_PROBING = 0.002, 0.05
#: Once this many records have shown no change, it is enough to look between batches.
_CLOSELY_WATCHED = 2048
#: A group with more values than this is not run again as a probe.
_LARGEST_SAMPLE = 100_000


@contextmanager
def observed(
    fetch: Callable[[], bytes],
    rules: Rules,
    number: int,
    task: TaskContext,
    part: Part,
    findings: Findings,
) -> Iterator[Stage]:
    """Give the block a copy of stage ``number`` to run as ``task``, and fill in ``findings``.

    ``fetch`` returns the pickled stage. A failure that must wait for the driver's word goes into
    ``findings``, and is not raised.

    Raises:
        WrongGuess: the task must start again.
        NeedsOneProcess: the whole job must.
    """
    copy, succeeded = Copy.take(fetch, rules, number), False
    guards, stage, is_first = copy.guards, copy.stage, not (part.partition or part.start)
    if guards.guesses and any(getattr(each, "compiled", None) for each in stage.operators):
        # Compiled code reads a variable once, and behind the back of its guard.
        stage = stage.on_rows()
    drawing = own_generators(
        guards.variables.generators,
        rules.seeds,
        f"{number} {part.partition}",
        part.random_states,
        findings,
    )
    try:
        with drawing as (generators, task.has_drawn):
            # Only a driver can tell a later stage what a lone task has changed.
            is_alone = task.partitions == 1 and not rules.script_reads
            is_alone &= is_first and not part.is_guarded
            is_alone &= rules.has_driver or stage.writer.step is None
            task.watch = watch = Watch(copy, generators, is_alone, rules.seeds)
            findings.was_alone = is_alone and not guards.guesses
            try:
                yield stage
            except JobError as error:
                _check_environment(rules, findings)
                # The failure may come from a variable that is not as one process would have it.
                guards.check_failure(error.problem)
                watch.check()
                has_state = guards.guesses or findings.environment
                may_wait = has_state or (not is_first and may_affect_later_tasks(guards.variables))
                if not (rules.has_driver and error.step and may_wait):
                    raise
                findings.variables, findings.failure = watch.findings(), RemoteError.of(error)
            else:
                _check_environment(rules, findings)
                for rejected in task.metrics.rejected:
                    guards.check_failure(rejected.error)
                guards.refuse_additions_to(rules.repeated_names)
                findings.variables, succeeded = watch.finish(), True
    except WrongGuess:
        copy.kept.forget_spoilt_results()
        raise
    finally:
        task.watch = None
        copy.leave(succeeded=succeeded)


def _check_environment(rules: Rules, findings: Findings) -> None:
    findings.environment = environment.accesses()
    environment.refuse_state(findings.environment, rules.script_reads)


class Watch:
    """Watches one attempt at one task.

    A stage's only task is ``alone``. It has the one-process answer whatever it changes, so it just
    reports its changes, for the sake of later stages.
    """

    #: Returns the stage's pairs for one record, and the counters that it adds to.
    run_record: Callable[[Pair], tuple[Any, Any]]
    #: Returns the task's first few records, if its input does not pass through ``paced``.
    first_records: Callable[[], list[Pair]] = list
    #: Whether callbacks may be running in other threads between two records. No change can then be
    #: put down to one record, and no cache be emptied, so the caches are probed only at the end.
    calls_overlap = False

    def __init__(
        self, copy: Copy, generators: list[Any], alone: bool, seeds: Mapping[str, int]
    ) -> None:
        self._seeds = seeds
        self._copy, self._guards = copy, copy.guards
        self._generators = generators
        self._is_alone = alone and not self._guards.guesses
        self._own: list[tuple[Variables, int]] = []
        self._started = time.perf_counter()
        # Where one look is known to be slow, a short task has only the one at its end.
        self._checking = copy.kept.one_check
        self._done, self._next_check, self._next_probe = 0, 1, 2
        self._in_hand: Pair | None = None
        #: The first record, pickled before a callback could change it.
        self._first: bytes | None = None
        #: The latest record that used a cache.
        self._sample: Pair | None = None

    def keep_unchanged(self, objects: Iterable[Any], step: int) -> None:
        """Watch objects that the task has made. If they change, ``step`` must have one task."""
        self._own.append((Variables(objects, only_local=True), step))

    def check_failure(self, problem: str) -> None:
        """Start the task again if a record was bad only because a guard stood in for a variable."""
        self._guards.check_failure(problem)

    def paced(self, records: Iterable[Pair]) -> Iterable[Pair]:
        """Give ``records`` as they are, and look at the variables in between."""
        if (self._is_alone or not self._guards.variables.codes) and not self._own:
            return records
        if self._done >= _CLOSELY_WATCHED and not self._follows_each_record():
            return records
        return chain.from_iterable(self._runs(iter(records)))

    def _runs(self, records: Iterator[Pair]) -> Iterator[Iterable[Pair]]:
        """Cut ``records`` into runs that double in length. Each ends before the next is taken."""
        for record in records:
            if not self._done and _is_small(record):
                with suppress(Exception):
                    self._first = dump_data(record)
            length = 1 if self._follows_each_record() else self._next_check - self._done
            self._in_hand = record
            yield chain((record,), islice(records, length - 1)) if length > 1 else (record,)
            self._done += length
            self._note(record if length == 1 else None)
            if self._done >= self._next_check:
                self._next_check = 2 * self._done
                self.glance()
                self._note(record if self._done == 1 else None)
            # A probe can prove a value only with another record than the one that loaded it.
            has_sample = self._sample and not self._loaded_by(self._sample)
            if self._done >= self._next_probe and has_sample:
                self._next_probe = 8 * self._done
                self._probe()

    def _follows_each_record(self) -> bool:
        """Tell whether a guard needs to know which record uses its cache."""
        caches = () if self.calls_overlap else self._guards.caches
        return any(not isinstance(cache, LazyValue) or not cache.entries for cache in caches)

    def _loaded_by(self, record: Pair | None) -> list[Cache]:
        """Return the lazy values that ``record`` filled, or with None, that an unknown one did."""
        lazy = [c for c in self._guards.caches if isinstance(c, LazyValue) and c.entries]
        return [cache for cache in lazy if cache.entries[None].filler is record]

    def _note(self, filler: Pair | None) -> None:
        for cache in () if self.calls_overlap else self._guards.caches:
            if cache.note(filler):
                self._sample = self._in_hand

    def glance(self) -> None:
        """Look at the variables, unless that has had its share of the time."""
        if _has_time(self._checking - _FREE_CHECKING, self._started):
            before = time.thread_time()  # A wait for the processor says nothing of the next look.
            self.check()
            self._copy.kept.one_check = spent = time.thread_time() - before
            self._checking += spent
        if self.calls_overlap and self._guards.guesses.keys() - self._copy.guessed_at_start.keys():
            raise WrongGuess  # It would be at the end anyway, after all the calls.

    @contextmanager
    def loading(self, load: Callable[[], object]) -> Iterator[None]:
        """Let the block call ``load``, whose result outlasts this copy of the callbacks."""
        variables = Variables([load], only_named=True)
        # Every worker draws the same numbers for it, and the task's own are not shifted. That
        # cannot be arranged while other calls may be drawing.
        with own_generators(
            (), {} if self.calls_overlap else self._seeds, "per_worker", b"", Findings()
        ):
            yield
        for variable in variables.changed():
            # Later copies would lack the change, which only matters if a callback can see it.
            is_seen = overlapping([variable], self._guards.variables.all)
            if is_seen or not is_library_object(variable.value):
                name = getattr(load, "__name__", "load")
                raise NeedsOneProcess(f"{name}(), of per_worker, changes {variable.name!r}")

    def check(self) -> None:
        """Look at all variables now."""
        for variables, step in self._own:
            for variable in variables.changed():
                raise NeedsOneProcess(self._guards.reason(variable), step)
        if not self._is_alone:
            self._guards.check()
            for function in self._copy.kept.functions.values():
                function.check()

    def _unprobed(self) -> list[Cache]:
        """Return the caches that are in use, and that no probe on this worker has tested."""
        caches, known = self._guards.caches, self._copy.kept.probed
        return [c for c in caches if c.entries and not c.probed and c.variable.name not in known]

    def _samples(self) -> Iterator[Pair]:
        fillers = (
            entry.filler for c in self._guards.caches for entry in islice(c.entries.values(), 1)
        )
        unique = {id(record): record for record in (self._sample, *fillers) if record}
        yield from filter(_is_small, unique.values())
        if self._unprobed():
            yield from [pickle.loads(self._first)] if self._first else self.first_records()

    def _probe(self) -> None:
        kept = self._copy.kept
        for record in self._samples():
            # A probe loads a model again, so all of a thread's tasks have one allowance.
            if not (self._unprobed() or _has_time(kept.probing - _FREE_PROBING, kept.started)):
                break
            before = time.perf_counter()
            self.check()
            failed = probe(self._guards.caches, self._answer, record)
            self._guards.reject([failed.variable] if failed else [])
            self._note(None)
            self.check()
            kept.probing += time.perf_counter() - before

    def _answer(self, record: Pair) -> tuple[int, int]:
        """Run a copy of ``record``. Random generators are left as they were."""
        states = list(map(state_of, self._generators))
        try:
            pairs, counters = self.run_record(pickle.loads(dump_data(record)))
        except Exception as error:
            pairs, counters = str(error), None
        for generator, state in zip(self._generators, states):
            set_state(generator, state)
        return fingerprint_of_contents(pairs), fingerprint_of_contents(counters)

    def finish(self) -> dict[str, Finding]:
        """Look for the last time, and return what the driver must know of each variable."""
        guards, self.calls_overlap = self._guards, False
        self.check()
        if self._is_alone:
            self._copy.is_spoilt = True
            changed = guards.variables.changed()
            return {v.name: Finding(Guess(Use.COLLECTOR, guards.reason(v))) for v in changed}
        self._note(None)
        if any(cache.entries for cache in guards.caches):
            self._probe()
        # The record that filled a cache may have been missed for want of a guard at the start.
        missed = self._unprobed() + (self._loaded_by(None) if self._done else [])
        if any(cache.variable.name not in self._copy.guessed_at_start for cache in missed):
            raise WrongGuess
        guards.reject([cache.variable for cache in self._unprobed()])
        return self.findings()

    def findings(self) -> dict[str, Finding]:
        """Return what the guards have seen so far."""
        kept = self._copy.kept
        findings = {name: Finding(guess) for name, guess in self._guards.guesses.items()}
        for cache in self._guards.caches:
            name = cache.variable.name
            if cache.probed:
                kept.probed[name] = cache.proven or kept.probed.get(name, False)
            cache.proven = kept.probed.get(name, False)
            finding, values = findings[name], [entry.value for entry in cache.entries.values()]
            finding.is_filled |= bool(values)
            finding.is_proven |= cache.proven and not any(map(is_scalar, values))
            finding.entries |= cache.compared_entries()
        return findings


def _has_time(spent: float, since: float) -> bool:
    return spent <= _SHARE_OF_TIME * (time.perf_counter() - since)


def _is_small(record: Pair) -> bool:
    value = record[1]
    if isinstance(value, list | tuple):
        return len(value) <= _LARGEST_SAMPLE
    # Any other sequence may be a group on disk, whose values are too heavy however few they are.
    return isinstance(value, str | bytes) or not isinstance(value, Sequence)
