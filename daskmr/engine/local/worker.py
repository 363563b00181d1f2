"""What runs in a process of the local pool. It does not import Dask, so it starts quickly."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from daskmr.core import mounts
from daskmr.engine.local import child
from daskmr.runtime.task import run_task
from daskmr.serialize import RemoteError
from daskmr.serialize.settings import messages, modules
from daskmr.serialize.settings.applying import as_in
from daskmr.serialize.settings.script import Script
from daskmr.shuffle.segments import Output


def sender_to(inbox: str) -> messages.Send:
    """Return what sends a task's messages to that inbox of the driver."""
    return functools.partial(child.tell, messages.receive, inbox)


def call(script: Script, fn: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Call ``fn`` as the script would."""
    try:
        with as_in(script), RemoteError.errors():
            return fn(*args, **kwargs)
    finally:
        child.flush_output()


def relay(connect: Callable[[], Callable[[Any], object]]) -> Callable[[Any], None]:
    """Return what sends as ``connect()`` would in the process that this one works for."""
    return functools.partial(child.tell, _send, connect)


def _send(connect: Callable[[], Callable[[Any], object]], message: Any) -> None:
    connect()(message)


def run_for(
    script: Script, code: bytes, *arguments: Any, host_folders: tuple[str, ...] = (), **named: Any
) -> list[Output] | RemoteError:
    """Run a task for a worker of Dask's. An error stays packed, since that lacks its modules."""
    from daskmr.io.files.pinning import collecting_findings

    brought, stage = modules.split_off(code)
    try:
        with (
            RemoteError.errors(),
            mounts.mounted_from(host_folders),
            collecting_findings() as found,
            as_in(script, brought),
            RemoteError.errors(),
        ):
            [output] = run_task(stage, *arguments, **named)
    except RemoteError as error:
        return error
    finally:
        child.flush_output()
    return [replace(output, findings=found)]


def run_here(*arguments: Any) -> list[Output]:
    """Run a task in this process."""
    return run_task(*arguments, worker=f"process {os.getpid()}")
