"""Keeping a front end's steps right when the notebook cell that added them runs again."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, TypeVar

from daskmr.plan.steps import Step

P = TypeVar("P")


class Cell(NamedTuple):
    """One execution of a notebook's cell. All of a script is ``Cell()``."""

    execution: int = 0
    text: str = ""


class Definition(NamedTuple):
    """How a step came to be added."""

    role: str
    name: str
    fn: Any
    cell: Cell

    @classmethod
    def of(cls, step: Step, fn: Any) -> Definition:
        """Return the definition of a step that is being added now, for the callback ``fn``."""
        shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
        cell = Cell()
        if shell is not None:
            cell = Cell(shell.execution_count, shell.history_manager.input_hist_raw[-1])
        return cls(step.role, step.name, fn, cell)

    def resembles(self, earlier: Definition) -> bool:
        """Tell whether another execution added a step of this kind and name."""
        return (self.role, self.name) == (earlier.role, earlier.name) and self.cell != earlier.cell

    def replaces(self, earlier: Definition) -> bool:
        """Tell whether the same cell has run again, or the step's function was defined anew.

        A lambda, a partial or a closure can share its name with a step that is unrelated.
        """
        is_new = self.fn is not earlier.fn and getattr(self.fn, "__qualname__", "") == self.name
        return self.resembles(earlier) and (is_new or self.cell.text == earlier.cell.text)


def place(parts: list[P], part: P, definitions: Callable[[P], Iterable[Definition]]) -> None:
    """Put ``part``, a step or a block of steps, among ``parts``, instead of any that it replaces.

    What one execution adds stays in the order in which it was written.
    """
    new = list(definitions(part))
    if not new or new[0].cell == Cell():
        parts.append(part)
        return

    def find(test: Callable[[Definition, Definition], bool]) -> list[int]:
        return [
            index
            for index, other in enumerate(parts)
            if type(other) is type(part)
            and any(test(a, b) for a in new for b in definitions(other))
        ]

    own = [
        i for i, other in enumerate(parts) if new[0].cell in (o.cell for o in definitions(other))
    ]
    names = ", ".join(f"{definition.role} {definition.name}" for definition in new)
    if replaced := [index for index in find(Definition.replaces) if index not in own]:
        at = replaced[0]
        moved = [parts.pop(index) for index in reversed(own) if index > at]
        parts[at : at + 1] = [*reversed(moved), part]
        print(f"daskmr: {names} replaces what an earlier cell added", file=sys.stderr)
        return
    if find(Definition.resembles):
        print(f"daskmr: {names} is added beside an earlier cell's of that name", file=sys.stderr)
    parts.insert(own[-1] + 1 if own else len(parts), part)
