"""The float graph under construction, and the tags that say whose results a tensor holds.

Every element that a layer makes has a *tag*: its plane (one channel of one layer), row and column.
The tracer moves tags just as the model moves values. So however a model spells a split, a shuffle,
a transpose or a write through a view, the tags show what the next layer really reads.
"""

from bisect import bisect
from dataclasses import dataclass
from math import inf
from typing import Any

import torch
from torch import Tensor

from compiler.float_graph.layers import Copy, Elementwise, Layer
from compiler.graph import Op, Shape

SIDE_BITS = 20
ZERO, LOWEST, OTHER_CONSTANT = -1, -2, -3
"""The tags of constants."""
FILLS = {ZERO: 0.0, LOWEST: -inf}


class Unsupported(Exception):
    """The core cannot run this call. The argument, if any, says why."""


class Scrambled(Unsupported):
    """Nothing is wrong with the call but the arrangement of what it reads."""


@dataclass(frozen=True, kw_only=True, eq=False)
class Refused(Layer):
    """A stand-in for what the core cannot run, so that later layers are judged on their own."""

    made: Shape
    complaint: tuple[str, str] | None
    """Its path and the reason; none if it only follows from an earlier refusal."""

    def shape(self, *inputs: Shape) -> Shape:
        return self.made

    def forward(self, *inputs: Tensor) -> Tensor:
        raise NotImplementedError


def split_tags(tags: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Planes, rows and columns."""
    mask = (1 << SIDE_BITS) - 1
    return tags >> 2 * SIDE_BITS, (tags >> SIDE_BITS) & mask, tags & mask


def constant_tags(values: Tensor) -> Tensor:
    tags = torch.full(values.shape, OTHER_CONSTANT)
    return tags.masked_fill_(values == 0, ZERO).masked_fill_(values.double() < -1e30, LOWEST)


class Builder:
    def __init__(self, source: str, shape: Shape, taken: set[str]) -> None:
        """No layer will have a name in ``taken``, to which each new name is added."""
        self.source = source
        self.layers: dict[str, Layer] = {}
        self.shapes: dict[str, Shape] = {}
        self.spoilt: set[str] = set()
        """Refused layers, and all that follow from them."""
        self.path = source
        """Where in the model the call being read lies."""
        self._taken = taken
        self._names: list[str] = []
        self._first_planes = [0]
        self._index: dict[str, int] = {}
        self._copies: dict[tuple[Any, ...], str] = {}
        self._register(source, shape)

    def add(self, kind: type[Layer], *inputs: str, part: str = "", **fields: Any) -> str:
        """Add a layer, named after the call or a ``part`` of it. Returns that name."""
        return self._add(kind(name=self._unused(part), inputs=inputs, **fields))

    def copy(self, kind: type[Op], *inputs: str, part: str = "", **fields: Any) -> str:
        """Add an op that only copies, unless the same one is there already."""
        key = (kind, inputs, *fields.items())
        if key not in self._copies:
            op = kind(name=self._unused(part), inputs=inputs, **fields)
            self._copies[key] = self._add(Copy.of(op))
        return self._copies[key]

    def scaled(self, source: str, gain: Tensor | float, offset: Tensor | float = 0) -> str:
        ones = torch.ones(self.shapes[source].channels)
        return self.add(Elementwise, source, weight=ones * gain, bias=ones * offset)

    def sum(self, first: str, second: str) -> str:
        ones = torch.ones(self.shapes[first].channels)
        return self.add(Elementwise, first, second, weight=ones, bias=0 * ones)

    def tags(self, name: str) -> Tensor:
        channels, rows, columns = map(torch.arange, self.shapes[name])
        planes = channels.view(-1, 1, 1) + self.first_plane(name)
        return (planes << 2 * SIDE_BITS | rows.view(-1, 1) << SIDE_BITS) | columns

    def first_plane(self, name: str) -> int:
        return self._first_planes[self._index[name]]

    def owner(self, plane: int) -> str:
        return self._names[bisect(self._first_planes, plane) - 1]

    def owners(self, tags: Tensor) -> list[str]:
        planes = (tags.flatten() >> 2 * SIDE_BITS).unique_consecutive().unique().tolist()
        return list(dict.fromkeys(self.owner(plane) for plane in planes if plane >= 0))

    def whole(self, tags: Tensor) -> str | None:
        """The value that these tags are, element for element, under any reshape."""
        if not tags.numel() or (first := int(tags[(0,) * tags.dim()])) < 0:
            return None
        name = self.owner(first >> 2 * SIDE_BITS)
        fits = torch.Size(self.shapes[name]).numel() == tags.numel()
        return name if fits and torch.equal(self.tags(name).view(tags.shape), tags) else None

    def _add(self, layer: Layer) -> str:
        self._register(layer.name, layer.shape(*(self.shapes[name] for name in layer.inputs)))
        self.layers[layer.name] = layer
        if isinstance(layer, Refused) or self.spoilt.intersection(layer.inputs):
            self.spoilt.add(layer.name)
        return layer.name

    def _register(self, name: str, shape: Shape) -> None:
        self.shapes[name] = shape
        self._taken.add(name)
        self._index[name] = len(self._names)
        self._names.append(name)
        self._first_planes.append(self._first_planes[-1] + shape.channels)

    def _unused(self, part: str) -> str:
        name = wanted = f"{self.path}.{part}" if part else self.path
        count = 1
        while name in self._taken:
            count += 1
            name = f"{wanted}#{count}"
        return name
