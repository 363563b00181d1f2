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
_FACTORIES = {None, list, dict, set}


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
    is_tuple = issubclass(kind, tuple)
    if not all(map(is_record, _own_bases(kind))):
        raise Outside
    if not is_tuple:
        has_only_fields = set(inspect.signature(kind.__init__).parameters) == {
            "self",
            *_names(kind),
        }
        is_usual = kind.__dataclass_params__.eq and is_generated(kind.__init__)
        factories = {_factory(one) for one in dataclasses.fields(kind)}
        if not (is_usual and has_only_fields and factories <= _FACTORIES):
            raise Outside
    return own_methods(kind)


def own_methods(kind: Any, harmless: Sequence[str] = ()) -> list[FunctionType]:
    """Return the functions of a class, or raise ``Outside`` if it has more than those and data.

    Of the special methods, it may have those that print and order, and the ``harmless``.
    """
    methods, harmless, fields = [], (*_HARMLESS, *harmless), _names(kind) if is_record(kind) else ()
    for base in _own_bases(kind):
        for name, value in vars(base).items():
            is_special = name.startswith("__") and name not in harmless
            if base.__bases__ == (tuple,) and name in vars(_MODEL) and name not in harmless:
                continue
            function = value.fget if type(value) is property else value
            function = value.__func__ if type(value) in (classmethod, staticmethod) else function
            if is_generated(function) or name.startswith("__annotate"):
                continue
            if type(function) is FunctionType and not is_special and name not in fields:
                methods.append(function)
            elif is_special:
                if callable(function):
                    raise Outside
            elif type(value) not in _FIELD_TYPES and not standard.is_data(value):
                raise Outside
    return methods


def _own_bases(kind: type) -> tuple[type, ...]:
    return kind.__mro__[: -2 if issubclass(kind, tuple) else -1]


def inherited(kind: type, name: str, default: Any = None) -> Any:
    """Return what an instance finds under ``name`` in its class, without running any code."""
    return next((vars(base)[name] for base in kind.__mro__ if name in vars(base)), default)


def is_generated(function: Any) -> bool:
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
    given, names = fields_given(kind, args, named), _names(kind)
    if not names:
        raise Outside
    fields = tuple(given[name] for name in names)
    return Node("named tuple" if issubclass(kind, tuple) else "dataclass", kind, fields, names)


def fields_given(kind: Any, args: Sequence[Node], named: Mapping[str, Node]) -> dict[str, Node]:
    """Return the fields that the generated ``__new__`` or ``__init__`` takes from such a call."""
    signature = inspect.signature(kind)
    try:
        given = signature.bind(*args, **named).arguments
    except TypeError:
        raise Outside from None
    defaults = {name: constant(one.default) for name, one in signature.parameters.items()}
    if not defaults.keys() <= set(_names(kind)):
        raise Outside
    for one in () if issubclass(kind, tuple) else dataclasses.fields(kind):
        if factory := _factory(one):
            if factory not in _FACTORIES:
                raise Outside
            defaults[one.name] = call(factory)
    return {name: ir.typed(node) for name, node in (defaults | given).items()}


def member_of(owner: Node, name: str) -> Any:
    """Return what the class has under ``name``, if ``owner`` is a known record or instance."""
    if owner.op == "instance":
        return None if name in owner.params else inherited(owner.kind, name)
    return inherited(owner.kind, name) if owner.op != "constant" and is_record(owner.kind) else None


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
