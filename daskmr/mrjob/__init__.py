"""mrjob's API on daskmr: write ``from daskmr.mrjob.job import MRJob``, and change nothing else.

The modules in ``MODULES`` have mrjob's names and are public, as is ``alias``. Read ``job`` first.
The private package ``_adapter`` turns an ``MRJob`` into a native ``Job``.
"""

from importlib import import_module
from types import ModuleType

#: The release of mrjob whose behaviour this package has.
__version__ = "0.7.4"

MODULES = (
    *("cat", "compat", "conf", "fs", "fs.local", "job", "parse", "protocol", "py2", "runner"),
    *("step", "util"),
)


def __getattr__(name: str) -> ModuleType:
    # A worker gets this package by name, without the submodules that the script imported.
    if name not in MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return import_module(f"{__name__}.{name}")
