"""Giving a task the script's settings, and restoring the worker afterwards.

Most settings belong to the whole process. So on a worker with several threads, the tasks of one run
work side by side, and those of different runs take turns.

The user's modules belong to one run. They stay imported between its tasks, and no other run sees
them. Each import is watched, since it may change settings, or bring in a library whose settings are
waiting for it.
"""

from __future__ import annotations

import importlib
import sys
import threading
import types
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import partial
from importlib.machinery import ExtensionFileLoader, ModuleSpec
from typing import Any

from daskmr.serialize.code import load_definitions
from daskmr.serialize.inspection import is_users, is_users_spec
from daskmr.serialize.settings import assignments, environment, table, text_encoding
from daskmr.serialize.settings.messages import Outbox
from daskmr.serialize.settings.modules import Loader, Module
from daskmr.serialize.settings.script import PER_WORKER, THIS_PROCESS, Script
from daskmr.serialize.settings.table import MODULES, PER_PROCESS, PER_THREAD, TABLE, Values
from daskmr.serialize.settings.threads import Import, is_the_workers_own, replaced, this_thread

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

    def whole(values: Values) -> Values:
        return {name: _added.get(name, {}) | items for name, items in _only(names, values).items()}

    before = table.read(names)
    try:
        table.write(whole(values), exactly=exactly, present=before)
        yield
    finally:
        table.write(whole(_defaults | before), exactly=True)


class _Watched:
    """A loader that runs its module within a context manager, and then steps aside."""

    def __init__(self, loader: Any, watch: Callable[[], AbstractContextManager[None]]) -> None:
        self._loader = loader
        self._watch = watch

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: Any) -> None:
        if getattr(module.__spec__, "loader", None) is self:
            module.__loader__ = module.__spec__.loader = self._loader
        with self._watch():
            self._loader.exec_module(module)


class _Finder:
    """Passes the imports of a task to its run."""

    run: _Run | None = None

    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        run = None if is_the_workers_own() else self.run
        return run.find_spec(name, path, target) if run else None


_finder = _Finder()


class _Run:
    """What a worker keeps between the tasks of one run."""

    def __init__(self, script: Script) -> None:
        self.name, self.driver = script.run, script.driver
        self.values: Values
        self.values, self._imported = load_definitions(script.packed)
        self._script = script
        self._brought: dict[str, Module] = {}
        #: The names of the run's own modules, with those modules while it is not running.
        self._own: dict[str, types.ModuleType | None] = {}
        #: What the worker itself had under those names.
        self._hidden: dict[str, types.ModuleType] = {}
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
        stack.enter_context(text_encoding.defaulting_to(script.encodings))
        stack.enter_context(environment.watched(script.environment))
        if script.hash_key is not None:
            from daskmr.serialize.settings.hashing import hashing_with

            stack.enter_context(hashing_with(script.hash_key))
        self.outbox.open(script.connect and script.connect(), stack)
        if _finder not in sys.meta_path:
            # It stays, since another thread may be going through the list.
            sys.meta_path.insert(0, _finder)
        stack.callback(self._put_modules_away)
        self._hide(self._own)
        sys.modules.update({name: module for name, module in self._own.items() if module})
        stack.enter_context(replaced(_finder, "run", self))
        for option, pickled in script.options.items():
            assignments.assign(option, load_definitions(pickled), stack)
        for (library, name), pickled in script.patches.items():
            module = importlib.import_module(library)
            original, (arguments, keywords) = getattr(module, name), load_definitions(pickled)
            # If it is a partial here too, the library itself has made it.
            if type(original) is not partial:
                patched = partial(original, *arguments, **keywords)
                stack.enter_context(replaced(module, name, patched))

    def bring(self, modules: dict[str, Module]) -> None:
        """While the run is active: take in the modules that came with a stage."""
        self._hide(new := modules.keys() - self._own.keys())
        self._own |= dict.fromkeys(new)
        self._brought |= modules

    def _hide(self, names: Iterable[str]) -> None:
        self._hidden |= {name: sys.modules.pop(name) for name in names if name in sys.modules}

    def _put_modules_away(self) -> None:
        self._own = {name: sys.modules.pop(name, None) for name in list(self._own)}
        sys.modules.update(self._hidden)
        self._hidden.clear()

    def find_spec(self, name: str, path: Sequence[str] | None, target: Any) -> ModuleSpec | None:
        """Find a module as Python would, and arrange to watch it run."""
        spec: Any
        if name in self._brought:
            spec = Loader(self._brought[name], self._script.optimize).spec(name, path)
        else:
            others = (finder for finder in sys.meta_path if finder is not _finder)
            # A finder from before Python 3.4 has no such method. Python asks it if these fail.
            specs = (f.find_spec(name, path, target) for f in others if hasattr(f, "find_spec"))
            spec = next(filter(None, specs), None)
            if spec is not None and self._script.local:
                self._note(spec)
        is_users = name in self._own
        # What a library imports in turn is part of its own import.
        in_library = this_thread.importing and this_thread.importing.is_of_library
        is_watched = is_users or name in MODULES or not in_library
        if is_watched and spec is not None and hasattr(spec.loader, "exec_module"):
            spec.loader = _Watched(spec.loader, partial(self._importing, name, is_users))
        return spec  # type: ignore[no-any-return]

    def _note(self, spec: ModuleSpec) -> None:
        """Claim a module that a local worker has found on its disk, if it is the user's."""
        top = spec.name.partition(".")[0]
        if isinstance(spec.loader, ExtensionFileLoader):
            # Compiled code cannot be imported twice, so its whole package stays with the worker.
            for name in list(self._own) if top in self._own else ():
                if name.partition(".")[0] == top and name not in self._brought:
                    del self._own[name]
        elif (
            is_users_spec(spec) and spec.name not in sys.modules and top in (spec.name, *self._own)
        ):
            self._own.setdefault(spec.name)

    @contextmanager
    def _importing(self, module: str, is_users: bool) -> Iterator[None]:
        """Surround an import. If the script has made the same one, it must leave no trace."""
        top = module.partition(".")[0]
        is_repeat = (module if is_users else top) in self._imported
        # These change no settings, and a task imports many of them.
        is_inert = not is_users and (top == "daskmr" or top in sys.stdlib_module_names)
        before = {} if is_inert else table.read()
        absent = [name for name, setting in TABLE.items() if setting.module not in sys.modules]
        in_library = bool(this_thread.importing and this_thread.importing.is_of_library)
        this_import = Import(not is_users and (in_library or not is_inert), is_repeat)
        with replaced(this_thread, "importing", this_import):
            yield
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

        def is_my_turn() -> bool:
            return self._queue[0] is me and (not self.active or self.active.name == script.run)

        with self._changed:
            self._queue.append(me := object())
            try:
                self._changed.wait_for(is_my_turn)
                run = self.active = self.active or self._activated(script)
                run.bring(modules)
                self._tasks += 1
                return run
            finally:
                self._queue.remove(me)
                self._changed.notify_all()

    def _activated(self, script: Script) -> _Run:
        run = self._runs.pop(script.driver, None)
        if run is None or run.name != script.run:
            run = _Run(script)
            if per_worker := sys.modules.get(PER_WORKER):
                per_worker.keep_only(script.driver, script.per_worker)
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


def program() -> str:
    """Return the id of the program that this process is working for."""
    active = _turns.active
    return active.driver if active else THIS_PROCESS


def no_task_starting() -> AbstractContextManager[object]:
    """Keep the answer of ``program`` the same for the length of a block."""
    return _turns._changed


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
        stack.enter_context(replaced(this_thread, "in_task", True))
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
        if len(sys.modules) <= known or not any(map(is_users, [*sys.modules.values()][known:])):
            table.write(before)
