"""Sending a ``msgspec.Struct`` class by value.

cloudpickle makes an empty class and then fills it, but a Struct's fields are fixed when the class
is made. So the function that makes it is given the fields and the options.
"""

from __future__ import annotations

import functools
import inspect
from typing import Any

import msgspec


def _new_struct(
    fields: list[tuple[str, dict[str, Any]]],
    options: dict[str, Any],
    name: str,
    bases: tuple[type, ...],
    namespace: dict[str, Any],
) -> type:
    # The fields' types may name the class itself, so they come later, with the rest of it.
    untyped: Any = [(field, Any, msgspec.field(**settings)) for field, settings in fields]
    return msgspec.defstruct(name, untyped, bases=bases, namespace=namespace, **options)


def with_fields(cls: Any, reduced: tuple[Any, ...]) -> tuple[Any, ...]:
    """Amend what cloudpickle gives for a Struct class, whose first argument is the metaclass."""
    names = inspect.get_annotations(cls)
    own = [field for field in msgspec.structs.fields(cls) if field.name in names]
    fields = []
    for field in own:
        defaults = {"default": field.default, "default_factory": field.default_factory}
        given = {how: what for how, what in defaults.items() if what is not msgspec.NODEFAULT}
        fields.append((field.name, {"name": field.encode_name, **given}))
    # The types go as objects, since a worker may lack the module in which to look up their names.
    members, _ = reduced[2]
    members["__annotations__"] = {field.name: field.type for field in own}
    config = cls.__struct_config__
    options = {name: getattr(config, name) for name in dir(config) if not name.startswith("_")}
    options["kw_only"] = any(name not in cls.__match_args__ for name, _ in fields)
    metaclass = functools.partial(_new_struct, fields, options)
    return reduced[0], (metaclass, *reduced[1][1:]), *reduced[2:]
