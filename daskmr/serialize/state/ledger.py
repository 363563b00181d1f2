"""In the driver: putting together what the tasks of a run found out about shared state.

A task can vouch only for its own records. One that never changes a variable may still read it, and
in one process would have seen what the tasks before it had put there. So all tasks of a stage must
have guarded a variable alike, and must agree on what is in a cache. A failure may have the same
cause, so it is not raised until the tasks before it are known to have changed nothing.

Under ``to_bag``, if a callback's code may keep a cache, a partition is ready only once its task and
those before it have compared theirs, which they do in waves of 16 or more.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from daskmr.core.context import NeedsOneProcess
from daskmr.core.parts import Part
from daskmr.plan.steps import Step
from daskmr.serialize import RemoteError
from daskmr.serialize.settings import environment
from daskmr.serialize.state import generators
from daskmr.serialize.state.places import Variable
from daskmr.serialize.state.reach import linked_by_views, overlapping
from daskmr.serialize.state.rules import Finding, Findings, Guess, Rules, Use
from daskmr.serialize.state.variables import Variables


class Ledger:
    """Follows one run, a stage at a time."""

    def __init__(self, rules: Rules) -> None:
        self._guesses: dict[str, Guess] = {}
        self._rules = rules
        self._earlier_steps: list[Step] = []
        self._steps: Sequence[Step] = ()
        self._tasks: list[dict[str, Finding]] = []
        #: The partitions that have been done to their ends.
        self._ended: set[int] = set()
        self._failures: dict[int, RemoteError] = {}
        self._drew: set[str] = set()
        self._environment: set[environment.Access] = set()

    def begin_stage(self, steps: Sequence[Step]) -> Rules:
        """Return the rules for the tasks of the stage that is about to run, or to run again."""
        self._earlier_steps += self._steps
        self._steps, self._tasks, self._ended, self._failures = steps, [], set(), {}
        if self._guesses:
            self._refuse_aliases()
            self._refuse_views()
        return replace(self._rules, guesses=dict(self._guesses))

    def _named(self) -> list[Variable]:
        return Variables(self._steps, only_named=True).all

    def _refuse_aliases(self) -> None:
        """Guards go by name, so a stage must not reach a changed object under another."""
        named = self._named()
        for step in self._earlier_steps:
            for variable in Variables([step]).all:
                if guess := self._guesses.get(variable.name):
                    aliases = overlapping([variable], named)
                    if any(alias.name not in self._guesses for alias in aliases):
                        raise NeedsOneProcess(guess.reason)

    def _refuse_views(self) -> None:
        """In the script, a change shows through a view. In a task's copy it would not."""
        named = Variables([*self._earlier_steps, *self._steps], only_named=True, shallow=True)
        for name in sorted(linked_by_views(named.all) & self._guesses.keys()):
            raise NeedsOneProcess(self._guesses[name].reason)

    def task_finished(self, part: Part, findings: Findings, had_input: bool) -> None:
        """Take in a task's findings, and raise the first failure if it need wait no longer."""
        if had_input or (findings.variables and not part.start):
            self._tasks.append(findings.variables)
        if part.stop is None:
            self._ended.add(part.partition)
        self._drew |= findings.drew
        if not findings.environment <= self._environment:
            self._environment |= findings.environment
            environment.refuse_state(self._environment, self._rules.script_reads)
        known = len(self._guesses)
        for name, finding in findings.variables.items():
            self._guesses[name] = max(finding.guess, self._guesses.get(name, finding.guess))
        if len(self._guesses) > known:
            self._refuse_views()
        if findings.failure:
            self._failures.setdefault(part.partition, findings.failure)
        first = min(self._failures, default=None)
        if first is not None and self._ended >= set(range(first)) and not self.must_repeat():
            error = self._failures[first].open()
            raise error from error.__cause__

    def must_repeat(self) -> bool:
        """Tell whether the stage must run again, with guards that some of its tasks lacked."""
        for name, (_, reason) in self._guesses.items():
            if not self._fits_its_guess(name):
                if self._rules.script_reads:
                    raise NeedsOneProcess(reason)
                self._guesses[name] = Guess(Use.COLLECTOR, reason)
        return any(
            task[name].guess.use is not use if name in task else use is not Use.CACHE
            for name, (use, _) in self._guesses.items()
            for task in self._tasks
        )

    def refuse_false_caches(self) -> None:
        """End a job that cannot run a stage again, if its tasks disagree on a cache."""
        for name, (_, reason) in self._guesses.items():
            if not self._fits_its_guess(name):
                raise NeedsOneProcess(reason)

    def _fits_its_guess(self, name: str) -> bool:
        """Tell whether the tasks agree on a cache. A collector's guard needs no help from here."""
        if (use := self._guesses[name].use) is Use.COLLECTOR:
            return True
        found = [task[name] for task in self._tasks if name in task]
        agreed: dict[int, int] = {}
        entries = (entry for finding in found for entry in finding.entries.items())
        if any(agreed.setdefault(key, value) != value for key, value in entries):
            return False
        if use is Use.MEMO or not self._tasks:
            return True
        # A task that did not fill it either had no use for it, or read it while it was empty.
        filled = [finding for finding in found if finding.is_filled]
        if not filled:
            return all(variable.name != name for variable in self._named())
        return len(filled) == len(self._tasks) or any(finding.is_proven for finding in filled)

    def finish(self) -> None:
        """Move the script's random generators on, if the job drew from its copies of them."""
        steps = [*self._earlier_steps, *self._steps]
        generators.advance(Variables(steps).generators if "" in self._drew else (), self._drew)
