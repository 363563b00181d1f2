"""The type variables by which an editor follows the types of pairs through a job.

They are there to inform, and must not make a type checker refuse a program that runs. So each
defaults to ``Any``, and a step takes a callback whose annotations disagree with the step before.
A step that changes the types returns ``Job[...] | Any``, as typeshed does in such cases: an editor
still knows the types, and ``job = job.map(fn)`` may give a variable a job of other types.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any, Generic, Literal, Protocol, TypeAlias

if TYPE_CHECKING:
    from typing_extensions import TypeVar
else:
    import typing

    def TypeVar(name, default, **variance):
        """Leave out the default, which only a type checker needs, and Python 3.11 does not take."""
        return typing.TypeVar(name, **variance)


#: The keys and the values that something gives.
K = TypeVar("K", default=Any, covariant=True)
V = TypeVar("V", default=Any, covariant=True)
#: Those of a callback's pairs, or of another source's.
K2 = TypeVar("K2", default=Any)
V2 = TypeVar("V2", default=Any)
_Returned = TypeVar("_Returned", default=Any, covariant=True)


class OfPairs(Generic[K, V]):
    """The base of the sources and of ``Result``: something that gives ``(K, V)`` pairs."""


class Anything(Protocol[_Returned]):
    """Every object. In a union with ``object`` in its place, no type variable could be inferred."""

    def __getattribute__(self, name: str, /) -> _Returned: ...


class _OfAnyPair(Protocol[_Returned]):
    def __call__(self, key: Any, value: Any, /) -> _Returned: ...


#: A function of a key and a value. A lambda gets their types, and any other may have its own.
OfPair: TypeAlias = Callable[[K, V], _Returned] | _OfAnyPair[_Returned]
#: Any source, whose values are of the type ``V2`` if it says so.
AnySource: TypeAlias = OfPairs[Any, V2] | Mapping[Any, V2] | Anything[V2]
#: Anything that may be a pair.
AnyPair: TypeAlias = tuple[K2, V2] | Anything[tuple[K2, V2]]
#: What a callback returns.
Pairs: TypeAlias = Iterable[AnyPair[K2, V2]] | None
#: What pairs are ranked by.
By: TypeAlias = Literal["key", "value"] | Callable[[K, V], object] | _OfAnyPair[object]
