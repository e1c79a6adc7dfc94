"""What a program and a bitstream must agree on, found by reading ``rtl.isa``."""

import enum
import importlib
import pkgutil
from collections.abc import Mapping
from functools import cache

from amaranth.hdl import Shape
from amaranth.lib import data

from rtl import isa


@cache
def instruction_set() -> str:
    """Every public layout, enumeration and number. Comments and the order of names do not count."""
    found = set()
    for file in pkgutil.walk_packages(isa.__path__, f"{isa.__name__}."):
        for name, value in vars(importlib.import_module(file.name)).items():
            if not name.startswith("_") and (described := _describe(value)):
                found.add(f"{name} = {described}")
    return "\n".join(sorted(found))


def _describe(value: object) -> str:
    match value:
        case data.Layout():
            return repr([(name, field.offset, _describe(field.shape)) for name, field in value])
        case enum.EnumType():
            members: Mapping[str, enum.Enum] = value.__members__
            return ", ".join(f"{name}: {member.value}" for name, member in members.items())
        case Mapping():
            return _describe([*value.items()])
        case tuple() | list():
            return repr([_describe(item) for item in value])
        case int() | float() | str() | range() | Shape():
            return repr(value)
    return ""
