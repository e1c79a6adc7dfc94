"""Concatenations and selections, which only name channels of other values until they are read."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from compiler.lowering.layout import Layout

View = Sequence[tuple[str, int]]
"""For each channel, the value that holds it and its number there."""


class Piece(NamedTuple):
    """The channels of a view that one value holds. A repeated channel starts another piece."""

    source: str
    layout: Layout
    """The source's, with slots for these channels alone."""
    channels: list[int]
    """Their numbers in the view."""


def pieces_of(view: View, layouts: Mapping[str, Layout]) -> list[Piece]:
    seen = Counter[tuple[str, int]]()
    groups: dict[tuple[str, int], list[int]] = {}
    for number, channel in enumerate(view):
        groups.setdefault((channel[0], seen[channel]), []).append(number)
        seen[channel] += 1
    pieces = []
    for (source, _), numbers in groups.items():
        slots = layouts[source].slots[[view[number][1] for number in numbers]]
        pieces.append(Piece(source, replace(layouts[source], slots=slots), numbers))
    return pieces


def blocks_of(pieces: Sequence[Piece]) -> int:
    """How many words must be read for one pixel."""
    return sum(len(piece.layout.used) for piece in pieces)
