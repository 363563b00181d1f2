"""The guard of a collector: a variable that callbacks add to, and never read.

The variable's value is replaced by a ``Collector``, which passes everything on to it. Whatever
comes out, such as an item, a method or a sum, is a ``Collector`` too. So ``counts[word] += 1``
works, and yet tells the callback nothing. Any operation that would tell it something, such as a
comparison, ``len`` or pickling, is noted as a read.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

#: These methods return None whatever the collection holds. From others, None is an answer.
ADDING = frozenset(
    {"add", "append", "appendleft", "extend", "extendleft", "insert", "update", "subtract"}
    | {"discard", "clear", "put", "put_nowait", "writelines", "setitem", "setattr"}
)


class Reads:
    """Whether anything has been learnt from a collector."""

    happened = False


class Collector:
    """Stands in for a value that may be changed, but not looked at."""

    __slots__ = ("_collector_reads", "_collector_value")

    def __init__(self, value: Any, reads: Reads) -> None:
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


def unwrapped(value: Any) -> Any:
    """Return what a ``Collector`` stands for, or any other value as it is."""
    return value._collector_value if type(value) is Collector else value


def _apply(collector: Collector, fn: Any, arguments: tuple[Any, ...], named: dict[str, Any]) -> Any:
    reads = collector._collector_reads
    try:
        result = fn(*map(unwrapped, arguments), **named)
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
        return fn(self._collector_value, *map(unwrapped, others))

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
