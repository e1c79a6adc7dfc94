"""Ops that move bytes and change none."""

from dataclasses import dataclass

import torch

from compiler.errors import UserError
from compiler.graph import Op, Shape


@dataclass(frozen=True, kw_only=True, eq=False)
class Concat(Op):
    """Concatenation by channel."""

    def shape(self, *inputs: Shape) -> Shape:
        if len({shape[1:] for shape in inputs}) > 1:
            raise UserError(
                f"{self.name}: at this input size, the maps that it joins differ in size"
            )
        return inputs[0]._replace(channels=sum(shape.channels for shape in inputs))

    def golden(self, *inputs: torch.Tensor) -> torch.Tensor:
        return torch.cat(inputs)


@dataclass(frozen=True, kw_only=True, eq=False)
class Select(Op):
    """Any of the input's channels, in any order: a split, a shuffle or a broadcast."""

    channels: tuple[int, ...]

    def shape(self, *inputs: Shape) -> Shape:
        return inputs[0]._replace(channels=len(self.channels))

    def golden(self, *inputs: torch.Tensor) -> torch.Tensor:
        return inputs[0][list(self.channels)]


@dataclass(frozen=True, kw_only=True, eq=False)
class Upsample(Op):
    """Each pixel, repeated."""

    factors: tuple[int, int]
    """For rows, then columns."""

    def shape(self, *inputs: Shape) -> Shape:
        channels, rows, columns = inputs[0]
        return Shape(channels, rows * self.factors[0], columns * self.factors[1])

    def golden(self, *inputs: torch.Tensor) -> torch.Tensor:
        return inputs[0].repeat_interleave(self.factors[0], 1).repeat_interleave(self.factors[1], 2)


@dataclass(frozen=True, kw_only=True, eq=False)
class Interleave(Op):
    """Maps of one shape, woven into a larger one: how a transposed convolution ends.

    Input ``y * factors[1] + x`` gives the pixels at ``[y::factors[0], x::factors[1]]``.
    """

    factors: tuple[int, int]

    def shape(self, *inputs: Shape) -> Shape:
        channels, rows, columns = inputs[0]
        return Shape(channels, rows * self.factors[0], columns * self.factors[1])

    def golden(self, *inputs: torch.Tensor) -> torch.Tensor:
        phases = torch.stack(inputs).unflatten(0, self.factors)
        return phases.permute(2, 3, 0, 4, 1).flatten(3).flatten(1, 2)
