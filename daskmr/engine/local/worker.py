"""What runs in a process of the local pool. It does not import Dask, so it starts quickly."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable
from typing import Any

from daskmr.engine.local import child
from daskmr.runtime.task import run_task
from daskmr.serialize import RemoteError
from daskmr.serialize.settings import messages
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


def run_here(*arguments: Any) -> list[Output]:
    """Run a task in this process."""
    return run_task(*arguments, worker=f"process {os.getpid()}")
