"""Guessing how each changed variable is used, and holding one copy of the callbacks to it.

The guards of caches are in ``caches``. That of a variable which callbacks add to, and never read,
is a ``Collector``. It takes the value's place, and passes everything on to it. Whatever comes out,
such as an item, a method or a sum, is a ``Collector`` too. So ``counts[word] += 1`` works, and yet
tells the callback nothing. Any operation that would tell it something, such as a comparison,
``len`` or pickling, is noted as a read.
"""

from __future__ import annotations

import operator
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

from daskmr.core.context import NeedsOneProcess
from daskmr.plan.steps import Step
from daskmr.serialize.state.caches import Cache, LazyValue, Memo
from daskmr.serialize.state.fingerprints import objects_in
from daskmr.serialize.state.places import Variable
from daskmr.serialize.state.reach import ADDING, who_changes
from daskmr.serialize.state.rules import Guess, Use, WrongGuess
from daskmr.serialize.state.variables import Variables, is_library_object, is_unset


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
        self._collectors: dict[Variable, _Reads] = {}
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
            self._collectors[variable] = reads = _Reads()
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
        function = who_changes(variable.name, [(step.name, step) for step in self._steps])
        return f"{function}() changes {variable.name!r}"

    def remove(self) -> None:
        """Take the stand-ins out, since a module that a worker has imported outlives the copy."""
        for variable in self._collectors:
            assert variable.write is not None
            variable.write(_unwrapped(variable.read()))
        for cache in self.caches:
            if isinstance(cache, Memo):
                cache.remove()


class _Reads:
    """Whether anything has been learnt from a collector."""

    happened = False


class Collector:
    """Stands in for a value that may be changed, but not looked at."""

    __slots__ = ("_collector_reads", "_collector_value")

    def __init__(self, value: Any, reads: _Reads) -> None:
        object.__setattr__(self, "_collector_value", value)
        object.__setattr__(self, "_collector_reads", reads)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            return _reading(getattr)(self, name)
        return _hiding(getattr)(self, name)

    def __call__(self, /, *arguments: Any, **named: Any) -> Any:
        return _apply(self, self._collector_value, arguments, named)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return _reading(type)(self)  # type: ignore[no-any-return]


def _unwrapped(value: Any) -> Any:
    """Return what a ``Collector`` stands for, or any other value as it is."""
    return value._collector_value if type(value) is Collector else value


def _apply(collector: Collector, fn: Any, arguments: tuple[Any, ...], named: dict[str, Any]) -> Any:
    reads = collector._collector_reads
    try:
        result = fn(*map(_unwrapped, arguments), **named)
    except Exception:
        # An error, such as a KeyError, also tells the callback what is there.
        reads.happened = True
        raise
    if result is None or type(result) is bool:
        # `is None` and `is True` cannot be intercepted, so these cannot be hidden.
        reads.happened |= result is not None or getattr(fn, "__name__", "") not in ADDING
        return result
    return Collector(result, reads)


def _hiding(fn: Callable[..., Any]) -> Callable[..., Any]:
    return lambda self, *others: _apply(self, fn, (self, *others), {})


def _reflected(fn: Callable[..., Any]) -> Callable[..., Any]:
    return lambda self, other: _apply(self, fn, (other, self), {})


def _reading(fn: Callable[..., Any]) -> Callable[..., Any]:
    def read(self: Collector, *others: Any) -> Any:
        self._collector_reads.happened = True
        return fn(self._collector_value, *map(_unwrapped, others))

    return read


def _define_operators() -> None:
    methods = {"setattr": _hiding(setattr), "reduce_ex": _reading(lambda value, _: (list, ([],)))}
    for name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "and", "or", "xor"):
        plain = getattr(operator, f"__{name}__")
        methods |= {name: _hiding(plain), f"r{name}": _reflected(plain)}
        methods[f"i{name}"] = _hiding(getattr(operator, f"i{name}"))
    for name in ("getitem", "setitem", "neg"):
        methods[name] = _hiding(getattr(operator, name))
    for name in ("eq", "ne", "lt", "le", "gt", "ge", "contains", "delitem", "index"):
        methods[name] = _reading(getattr(operator, name))
    for fn in (bool, len, iter, next, reversed, hash, str, repr, format, int, float, abs, round):
        methods[fn.__name__] = _reading(fn)
    for name, method in methods.items():
        setattr(Collector, f"__{name}__", method)


_define_operators()
