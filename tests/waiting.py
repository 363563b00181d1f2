"""Waiting for something to happen in another process."""

import os
import time

import psutil


def until(condition):
    deadline = time.monotonic() + 30
    while not (answer := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return answer


def meet(folder, count):
    """Wait until ``count`` processes have called this with ``folder``. Return this one's id."""
    (folder / str(os.getpid())).touch()
    until(lambda: len(os.listdir(folder)) >= count)
    return os.getpid()


def status(pid):
    try:
        return psutil.Process(pid).status()
    except psutil.NoSuchProcess:
        return psutil.STATUS_ZOMBIE


def have_ended(pids):
    return {status(int(pid)) for pid in pids} == {psutil.STATUS_ZOMBIE}
