"""Guessing how each changed variable is used, and holding one copy of the callbacks to it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from daskmr.core.context import NeedsOneProcess
from daskmr.plan.steps import Step
from daskmr.serialize.state.caches import Cache, LazyValue, Memo
from daskmr.serialize.state.collectors import Collector, Reads, unwrapped
from daskmr.serialize.state.fingerprints import objects_in
from daskmr.serialize.state.rules import Guess, Use, WrongGuess
from daskmr.serialize.state.variables import Variable, Variables, is_library_object, is_unset


def _possible_uses(value: Any, script_reads: bool) -> list[Use]:
    """Return the harmless uses of a variable that the script left holding ``value``."""
    if script_reads:
        return [Use.CACHE] if is_unset(value) or is_library_object(value) else []
    if is_unset(value) or type(value) is bool:
        return [Use.CACHE]
    return list(Use) if type(value) in (dict, defaultdict) else [Use.CACHE, Use.COLLECTOR]


class Guards:
    """The variables of one copy of a stage's callbacks, with a guard on each that has changed.

    ``guesses`` outlives the copy. It gains an entry when a variable is seen to change, and that
    entry moves on to the next use when the guard finds it wrong.
    """

    def __init__(
        self, steps: Sequence[Step], guesses: dict[str, Guess], script_reads: bool
    ) -> None:
        self.variables = Variables(steps)
        self.guesses = guesses
        self.caches: list[Cache] = []
        self._steps = steps
        self._script_reads = script_reads
        self._collectors: dict[Variable, Reads] = {}
        #: What each guarded variable held before it was guarded.
        self._guarded: dict[Variable, Any] = {}
        try:
            for variable in list(self.variables.all):
                if variable.name in guesses:
                    self._guard(variable)
        except BaseException:
            self.remove()
            raise

    @property
    def has_stand_ins(self) -> bool:
        """Whether any variable holds one of daskmr's objects in place of the user's own."""
        return bool(self._collectors) or any(isinstance(cache, Memo) for cache in self.caches)

    def _guard(self, variable: Variable) -> None:
        use, reason = self.guesses[variable.name]
        value = variable.value
        if variable.write is None or use not in _possible_uses(value, self._script_reads):
            if variable.is_named:
                raise NeedsOneProcess(reason)
            return
        self._guarded[variable] = value
        if use is Use.MEMO and self._has_alias(variable):
            self.reject([variable])
        if use is Use.COLLECTOR:
            self._collectors[variable] = reads = Reads()
            variable.write(Collector(value, reads))
        elif use is Use.MEMO:
            self.caches.append(Memo(variable))
        else:
            try:
                is_read = self._script_reads and not variable.is_cached_property
                self.caches.append(LazyValue(variable, value, is_read))
            except Exception:  # It cannot be copied, and so cannot be probed.
                self.reject([variable])
        # From here on, the guard watches it.
        self.variables.all.remove(variable)

    def _has_alias(self, memo: Variable) -> bool:
        """Tell whether callbacks can get at a dict by a way that would bypass its stand-in."""
        variables = (*self._guarded, *self.variables.all)
        others = [v.value for v in variables if v is not memo and v.name in self.guesses]
        return id(memo.value) in objects_in([others, getattr(memo.value, "default_factory", None)])

    def check(self) -> None:
        """Return if all that has changed fits its guess. Otherwise have the task or the job end."""
        for variable, reads in self._collectors.items():
            if reads.happened or type(variable.read()) is not Collector:
                self.reject([variable])
        self.reject([cache.variable for cache in self.caches if cache.is_misused()])
        changed = self.variables.changed()
        if not all(is_unset(variable.value) for variable in changed):
            self.reject(changed)
        # What these held before is known, so a model that has just been loaded can stay.
        for variable in changed:
            self.guesses.setdefault(variable.name, Guess(Use.CACHE, self.reason(variable)))
            variable.is_named = True
            self._guard(variable)

    def reject(self, variables: Sequence[Variable]) -> None:
        """If there are any ``variables``, make the next guess at each and start the task again."""
        guesses = {}
        for variable in variables:
            uses = _possible_uses(self._guarded.get(variable, variable.value), self._script_reads)
            use, reason = self.guesses.get(variable.name) or (0, self.reason(variable))
            if not (untried := [later for later in uses if later > use]):
                raise NeedsOneProcess(reason)
            guesses[variable.name] = Guess(untried[0], reason)
        if guesses:
            self.guesses.update(guesses)
            raise WrongGuess

    def check_failure(self, problem: str) -> None:
        """Count it as a read if a callback failed because it was given a stand-in."""
        if Collector.__name__ in problem:
            self.reject(list(self._collectors))

    def refuse_additions_to(self, names: frozenset[str]) -> None:
        """End the job if the task has added to one of these, which another task may be reading."""
        for variable, value in self._guarded.items():
            if variable.place[1] in names and (
                variable in self._collectors or type(value) is defaultdict
            ):
                raise NeedsOneProcess(self.guesses[variable.name].reason)

    def reason(self, variable: Variable) -> str:
        """Say who changes ``variable``."""
        from daskmr.serialize.state.reach import who_changes

        function = who_changes(variable.name, [(step.name, step) for step in self._steps])
        return f"{function}() changes {variable.name!r}"

    def remove(self) -> None:
        """Take the stand-ins out, since a module that a worker has imported outlives the copy."""
        for variable in self._collectors:
            assert variable.write is not None
            variable.write(unwrapped(variable.read()))
        for cache in self.caches:
            if isinstance(cache, Memo):
                cache.remove()
