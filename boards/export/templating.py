"""Filling in the templates of generated Verilog and C."""

from collections.abc import Mapping
from typing import Any

from jinja2 import DictLoader, Environment, StrictUndefined


def render(template: str, parents: Mapping[str, str] | None = None, /, **values: Any) -> str:
    """``parents`` are the templates that this one may extend, by name."""
    environment = Environment(
        loader=DictLoader(parents or {}),
        undefined=StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    return environment.from_string(template).render(values)
