"""Callbacks that the driver has chosen to compile, in the form that goes to the workers."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from daskmr.columnar.compiler.ir import Refusal, Routine, refusing_on_error
from daskmr.columnar.compiler.sharing import may_share
from daskmr.columnar.compiler.source import Library
from daskmr.columnar.compiler.translate import translate
from daskmr.columnar.compiler.unordered import in_any_order
from daskmr.core.classes import lazy_dataclass
from daskmr.plan.steps import Callback, Combine, Map, PerTask, PlainForm, Reduce, Step

#: A step that has a callback for each pair or for each group.
Calling = Map | Combine | Reduce


def plain_form(step: Calling) -> PlainForm:
    """Return the plain function whose source says what ``step`` does, or raise ``Refusal``."""
    if isinstance(step, Map) and step.policy:
        raise Refusal(f"it {step.policy}")
    holder = step.fn if isinstance(step.fn, PerTask) else step
    if isinstance(holder, PerTask | Map) and holder.like:
        return holder.like
    if isinstance(function := step.fn, PerTask):
        raise Refusal(function.obstacle)
    return PlainForm(lambda: function)


def named(steps: Sequence[Step]) -> str:
    """Begin a sentence about ``steps``."""
    names = " and ".join(f"step {step.number} ({step})" for step in steps)
    return f"{names} {'are' if steps[1:] else 'is'}"


@lazy_dataclass(frozen=True)
class Compiled:
    """Steps in a row, and the syntax trees that a worker needs to translate them for itself."""

    steps: Sequence[Calling]
    library: Library
    #: The type of the first callback's second argument, or ``object`` if only the data can tell.
    #: It is ``tuple`` only after a join, whose two sides have no object in common.
    kind: type
    #: Whether a later callback must be able to name the record that a pair came from.
    keeps_places: bool = False
    #: Whether the pairs are grouped next, so that only the order of each key's values matters.
    is_grouped_next: bool = False
    #: Whether the values are added up next, which may fail on any that is no number.
    is_summed: bool = False
    #: Whether a later callback may be impure, and so able to tell a list from its copy.
    is_inspected: bool = False
    #: Whether the pairs are shuffled, joined or written next, with no look at their values.
    is_moved_next: bool = False
    #: Whether a row that is left to Python may have a list or a dict in it changed, as by ``+=``.
    may_change: bool = False

    @property
    def form(self) -> PlainForm:
        """The first step's. One that has ``before`` or ``after`` is never joined to another."""
        return plain_form(self.steps[0])

    @refusing_on_error()
    def routine(self, first: Callback | None = None) -> Routine:
        """Translate the callbacks as they are now, or with ``first`` as the first one."""
        forms = list(map(plain_form, self.steps))
        functions = [first or forms[0].create(), *(form.create() for form in forms[1:])]
        routine = translate(functions, self.library, self.kind, [form.emit for form in forms])
        routine = replace(routine, is_moved_next=self.is_moved_next)
        if self.is_inspected and not forms[-1].after:
            routine = replace(routine, may_share=may_share(routine.body))
        return (
            replace(routine, body=in_any_order(routine.body)) if self.is_grouped_next else routine
        )
