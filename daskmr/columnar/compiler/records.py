"""The user's named tuples and dataclasses, whose instances are no more than their fields."""

from __future__ import annotations

import dataclasses
import inspect
from collections import namedtuple
from collections.abc import Mapping, Sequence
from datetime import datetime
from types import FunctionType, MemberDescriptorType
from typing import Any

from daskmr.columnar.compiler import ir, standard
from daskmr.columnar.compiler.ir import Node, Outside, constant
from daskmr.columnar.compiler.operations.registry import call

_MODEL = namedtuple("_MODEL", "field")
_FIELD_TYPES = type(vars(_MODEL)["field"]), MemberDescriptorType
#: The special methods that kernels need not know about.
_HARMLESS = ("__str__", "__repr__", "__lt__", "__le__", "__gt__", "__ge__")


def is_record(kind: Any) -> bool:
    """Tell whether ``kind`` is a named tuple or a dataclass. It may yet have any code."""
    if type(kind) is not type:
        return False
    is_named_tuple = issubclass(kind, tuple) and hasattr(kind, "_fields")
    return is_named_tuple or "__dataclass_fields__" in vars(kind)


def methods_of(kind: Any) -> list[FunctionType]:
    """Return the functions that the user has given to a record's class.

    Raise ``Outside`` if they could change how an instance is made, read or compared.
    """
    is_tuple, methods = issubclass(kind, tuple), []
    if not is_tuple and not (kind.__dataclass_params__.eq and _is_generated(kind.__init__)):
        raise Outside
    for base in kind.__mro__[: -2 if is_tuple else -1]:
        if not is_record(base):
            raise Outside
        for name, value in vars(base).items():
            is_special = name.startswith("__") and name not in _HARMLESS
            if base.__bases__ == (tuple,) and name in vars(_MODEL) and name not in _HARMLESS:
                continue
            function = value.fget if type(value) is property else value
            function = value.__func__ if type(value) in (classmethod, staticmethod) else function
            if _is_generated(function) or name.startswith("__annotate"):
                continue
            if type(function) is FunctionType and not is_special and name not in _names(kind):
                methods.append(function)
            elif is_special:
                if callable(function):
                    raise Outside
            elif type(value) not in _FIELD_TYPES and not standard.is_data(value):
                raise Outside
    if not is_tuple:
        factories = {_factory(one) for one in dataclasses.fields(kind)}
        has_only_fields = set(inspect.signature(kind.__init__).parameters) == {
            "self",
            *_names(kind),
        }
        if not has_only_fields or not factories <= {None, list, dict, set}:
            raise Outside
    return methods


def _is_generated(function: Any) -> bool:
    """Tell whether ``dataclass`` or ``namedtuple`` wrote this method."""
    if type(function) is not FunctionType:
        return False
    module, _, name = standard.full_name(function).partition(".")
    return module in ("dataclasses", "reprlib", "collections") or "__create_fn__." in name


def _factory(field: dataclasses.Field[Any]) -> Any:
    # In a class that has travelled by value, `MISSING` is a copy.
    return field.default_factory if callable(field.default_factory) else None


def _names(kind: Any) -> tuple[str, ...]:
    if issubclass(kind, tuple):
        return tuple(kind._fields)
    return tuple(one.name for one in dataclasses.fields(kind))


def made(kind: Any, args: Sequence[Node], named: Mapping[str, Node]) -> Node:
    """Return the node of ``kind(*args, **named)``, for a class whose methods are pure."""
    is_tuple, names = issubclass(kind, tuple), _names(kind)
    signature = inspect.signature(kind)
    try:
        given = signature.bind(*args, **named).arguments
    except TypeError:
        raise Outside from None

    def default(name: str) -> Node:
        if not is_tuple and (factory := _factory(kind.__dataclass_fields__[name])):
            return call(factory)
        return constant(signature.parameters[name].default)

    if not names:
        raise Outside
    fields = tuple(ir.typed(given.get(name) or default(name)) for name in names)
    return Node("named tuple" if is_tuple else "dataclass", kind, fields, names)


def member_of(owner: Node, name: str) -> Any:
    """Return what a record's class has under ``name``, if ``owner`` is known to be a record."""
    is_known = owner.op != "constant" and is_record(owner.kind)
    return inspect.getattr_static(owner.kind, name, None) if is_known else None


def rebuilt(name: str, owner: Node, named: Mapping[str, Node]) -> Node | None:
    """Return a record with some fields replaced, or as a dict, if ``name`` is a call for that."""
    if owner.op not in ("named tuple", "dataclass"):
        return None
    prefix = "_" if owner.op == "named tuple" else "dataclasses."
    if name == prefix + "replace":
        return made(owner.kind, [], dict(zip(owner.params, owner.args), **named))
    # `asdict` would convert any dataclass inside too.
    is_flat = prefix == "_" or all(one.kind in (*ir.SCALARS, datetime) for one in owner.args)
    if name == prefix + "asdict" and is_flat and not named:
        return Node("dict", dict, owner.args, owner.params)
    return None
