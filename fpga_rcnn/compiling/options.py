"""The keywords of ``compile``."""

from collections.abc import Mapping, Sequence
from dataclasses import fields, replace
from typing import Any

from compiler.detectors.one_stage import Options
from compiler.errors import UserError


def as_options(given: Mapping[str, Any]) -> Options:
    """One number or name stands for a list of one."""
    options = dict(given)
    for name, value in given.items():
        if isinstance(value, int | float | str) and name not in ("bgr", "head"):
            options[name] = [value]
    return Options(**options)


def without_background(options: Options) -> Options:
    """Lists of names often start with it, and a detector does not count it."""
    names = [x for x in options.classes or () if str(x).strip("_").lower() != "background"]
    return replace(options, classes=names or None)


def allow_only(options: Options, allowed: Sequence[str], what: str) -> None:
    for name in (field.name for field in fields(options)):
        if getattr(options, name) and name not in allowed:
            raise UserError(f"--{name.replace('_', '-')} does not apply to {what}")
