"""Giving a task the script's settings, and restoring the worker afterwards.

Most settings belong to the whole process. So on a worker with several threads, the tasks of one run
work side by side, and those of different runs take turns.
"""

from __future__ import annotations

import importlib
import sys
import threading
from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from daskmr.serialize import is_users
from daskmr.serialize.code import load_definitions
from daskmr.serialize.settings import environment, loggers, patches, table, warning_filters
from daskmr.serialize.settings.imports import Imports
from daskmr.serialize.settings.messages import Outbox
from daskmr.serialize.settings.modules import Module
from daskmr.serialize.settings.script import THIS_PROCESS, Script
from daskmr.serialize.settings.table import PER_PROCESS, PER_THREAD, TABLE, Values
from daskmr.serialize.settings.threads import this_thread

#: A worker remembers the latest run of this many drivers, with the modules that it has imported.
_DRIVERS = 2

#: The settings of each library that a task has imported, as the import left them.
_defaults: Values = {}
#: The variables and the loggers that those imports added. A library may rely on them for good.
_added: Values = {name: {} for name, setting in TABLE.items() if setting.open_ended}


def _only(names: list[str], values: Values) -> Values:
    return {name: values[name] for name in names if name in values}


@contextmanager
def _applied(names: list[str], values: Values, exactly: bool = False) -> Iterator[None]:
    """Give some settings their ``values`` for the block. Then undo every change to them."""

    def write(values: Values, exactly: bool) -> None:
        chosen = _only(names, values).items()
        table.write({name: _added.get(name, {}) | items for name, items in chosen}, exactly=exactly)

    before = table.read(names)
    try:
        write(values, exactly)
        yield
    finally:
        write(_defaults | before, True)


class _Run:
    """What a worker keeps between the tasks of one run."""

    def __init__(self, script: Script) -> None:
        self.name = script.run
        self.values: Values
        self.values, self._imported = load_definitions(script.packed)
        self.imports = Imports(script.local, script.optimize, self._importing)
        self.outbox = Outbox()
        importlib.invalidate_caches()

    def activate(self, script: Script, stack: ExitStack) -> None:
        """Make the whole process match ``script``, until ``stack`` is unwound."""
        if script.environment is not None:
            sent = script.environment.sent
            self.values["environment"] = sent | self.values.get("environment", {})
            # One thread's import could not give the other threads their settings.
            for name in _only(PER_THREAD, self.values):
                importlib.import_module(TABLE[name].module)
        if script.argv is not None:
            self.values["sys.argv"] = {"argv": script.argv}
        stack.enter_context(_applied(PER_PROCESS, self.values, exactly=script.local))
        stack.enter_context(environment.watched(script.environment))
        if script.hash_key is not None:
            from daskmr.serialize.settings.hashing import hashing_with

            stack.enter_context(hashing_with(script.hash_key))
        stack.enter_context(self.outbox.open(script.connect and script.connect()))
        stack.enter_context(loggers.forwarding())
        stack.enter_context(warning_filters.forwarding())
        stack.enter_context(self.imports.active())
        patches.apply(script.patched or {}, stack)

    @contextmanager
    def _importing(self, module: str, is_users: bool) -> Iterator[None]:
        """Surround an import. If the script has made the same one, it must leave no trace."""
        top = module.partition(".")[0]
        is_repeat = (module if is_users else top) in self._imported
        # These change no settings, and a task imports many of them.
        is_inert = not is_users and (top == "daskmr" or top in sys.stdlib_module_names)
        before = {} if is_inert else table.read()
        absent = [name for name, setting in TABLE.items() if setting.module not in sys.modules]
        outer = this_thread.in_library, this_thread.repeating_import
        this_thread.imports += 1
        this_thread.in_library = not is_users and (this_thread.in_library or not is_inert)
        this_thread.repeating_import = is_repeat
        try:
            yield
        finally:
            this_thread.in_library, this_thread.repeating_import = outer
            this_thread.imports -= 1
        arrived = table.read(name for name, setting in TABLE.items() if setting.module == module)
        _defaults.update(arrived)
        table.write(_only(list(arrived), self.values))
        if not is_inert:
            # The import may have brought in a library of the table, and then changed its settings.
            for name, items in _only(absent, _defaults).items():
                before[name] = items | self.values.get(name, {})
            self._settle(before, is_users, is_repeat)

    def _settle(self, before: Values, is_users: bool, is_repeat: bool) -> None:
        """Deal with the changes that an import has made since ``before``."""
        for name, now in table.read(before).items():
            old, wanted = before[name], self.values.get(name, {})
            changes = {item: value for item, value in now.items() if value != old.get(item)}
            if name in _added and not is_users:
                _added[name] |= {item: changes[item] for item in changes.keys() - old.keys()}
            # The script's values include the effect of its own import, and whatever it did next.
            undone = changes.keys() & wanted.keys() if is_repeat else set()
            if undone:
                table.write({name: {item: old.get(item, wanted[item]) for item in undone}})
            # The module will not run again, so the run's later tasks need the other changes too.
            if kept := {item: changes[item] for item in changes.keys() - undone}:
                self.values[name] = wanted | kept


class _Turns:
    """Lets in the tasks of one run at a time, in the order of their arrival."""

    def __init__(self) -> None:
        self.active: _Run | None = None
        self._runs: dict[str, _Run] = {}
        self._tasks = 0
        self._stack = ExitStack()
        self._queue: deque[object] = deque()
        self._changed = threading.Condition()

    def enter(self, script: Script, modules: dict[str, Module]) -> _Run:
        """Wait until a task of ``script`` may run, and have the process ready for it."""
        with self._changed:
            self._queue.append(me := object())
            try:
                self._changed.wait_for(
                    lambda: (
                        self._queue[0] is me
                        and (self.active is None or self.active.name == script.run)
                    )
                )
                run = self.active = self.active or self._activated(script)
                run.imports.bring(modules)
                self._tasks += 1
                return run
            finally:
                self._queue.remove(me)
                self._changed.notify_all()

    def _activated(self, script: Script) -> _Run:
        run = self._runs.pop(script.driver, None)
        if run is None or run.name != script.run:
            run = _Run(script)
        self._runs = dict([*self._runs.items(), (script.driver, run)][-_DRIVERS:])
        with ExitStack() as stack:
            run.activate(script, stack)
            self._stack = stack.pop_all()
        return run

    def leave(self) -> None:
        """Note that a task has ended. The last one restores the process."""
        with self._changed:
            self._tasks -= 1
            if not self._tasks:
                self.active = None
                self._changed.notify_all()
                self._stack.close()


_turns = _Turns()


def within_any_run(script: Script) -> Script:
    """Make a job that a callback starts part of that callback's run, or it would wait for it."""
    active = _turns.active
    return script._replace(run=active.name) if active and not script.local else script


@contextmanager
def as_in(script: Script, modules: dict[str, Module] | None = None) -> Iterator[None]:
    """Run the block as ``script`` would. It can import the ``modules`` that a stage brought."""
    if script.driver == THIS_PROCESS:
        # The worker is a thread of the script, which has all else already.
        with _applied(PER_THREAD, load_definitions(script.packed)[0]):
            yield
        return
    with ExitStack() as stack:
        stack.callback(setattr, this_thread, "tasks", this_thread.tasks)
        this_thread.tasks += 1
        run = _turns.enter(script, modules or {})
        stack.callback(_turns.leave)
        stack.callback(run.outbox.flush)
        stack.enter_context(_applied(PER_THREAD, run.values))
        yield


@contextmanager
def kept_from_the_script() -> Iterator[None]:
    """Undo what a task in the script's own thread does to that thread's settings.

    The settings of the whole process are left alone, since other threads may be changing them.
    """
    before, known = table.read(PER_THREAD), len(sys.modules)
    try:
        yield
    finally:
        # What a module sets as it is imported must last, as it does on a worker.
        if not any(map(is_users, list(sys.modules.values())[known:])):
            table.write(before)
