"""A model's layers in floating point. Once folded, each matches an op of the quantised graph.

As in that graph, a value is one sample of (channels, rows, columns), named after its layer.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from math import inf
from typing import Self

import torch
from torch import Tensor
from torch.nn import functional

from compiler.errors import UserError
from compiler.graph import Op, Shape
from compiler.ops.pool import MaxPool
from golden.pointwise import upsample

Curve = Callable[[Tensor], Tensor]
"""A function of one value, applied to each element."""

Padding = tuple[int, int, int, int]
"""Left, right, top, bottom."""
NO_PADDING = (0, 0, 0, 0)


@dataclass(frozen=True, kw_only=True, eq=False)
class Layer(ABC):
    name: str
    inputs: tuple[str, ...]

    def shape(self, *inputs: Shape) -> Shape:
        return inputs[0]

    @abstractmethod
    def forward(self, *inputs: Tensor) -> Tensor: ...


@dataclass(frozen=True, kw_only=True, eq=False)
class Affine(Layer):
    """A linear map and a bias; then a curve, a residual (the second input) and a clamp, if any."""

    weight: Tensor
    bias: Tensor
    curve: Curve | None = None
    upsample: bool = False
    """Whether the residual is half the size."""
    low: float = -inf
    high: float = inf

    @abstractmethod
    def _linear(self, source: Tensor) -> Tensor: ...

    @property
    def clamps(self) -> bool:
        return (self.low, self.high) != (-inf, inf)

    @property
    def is_linear(self) -> bool:
        """Whether nothing follows the bias."""
        return len(self.inputs) == 1 and not self.clamps and not self.curve

    def rows(self, channels: Sequence[int]) -> Self:
        """The layer that gives only these channels."""
        return replace(self, weight=self.weight[list(channels)], bias=self.bias[list(channels)])

    def clamped(self, low: float, high: float) -> Self:
        low, high = (min(max(bound, low), high) for bound in (self.low, self.high))
        return replace(self, low=low, high=high)

    def sums(self, source: Tensor) -> Tensor:
        return self._linear(source).add_(self.bias.view(-1, 1, 1))

    def forward(self, *inputs: Tensor) -> Tensor:
        result = self.sums(inputs[0])
        if self.curve:
            result = self.curve(result)
        for residual in inputs[1:]:
            residual = upsample(residual, result.shape[1:]) if self.upsample else residual
            if residual.shape != result.shape:
                raise UserError(f"{self.name}: at this input size, what it adds differs in size")
            result = result + residual
        return result.clamp_(self.low, self.high) if self.clamps else result


@dataclass(frozen=True, kw_only=True, eq=False)
class Convolution(Affine):
    groups: int = 1
    stride: int = 1
    dilation: int = 1
    padding: Padding = NO_PADDING

    @property
    def depthwise(self) -> bool:
        return self.groups == len(self.weight) > 1 and self.weight.shape[1] == 1

    def shape(self, *inputs: Shape) -> Shape:
        sides = zip(_padded(inputs[0], self.padding)[1:], self.weight.shape[2:], strict=True)
        counts = ((n - (kernel - 1) * self.dilation - 1) // self.stride + 1 for n, kernel in sides)
        return Shape(len(self.weight), *counts)

    def _linear(self, source: Tensor) -> Tensor:
        padded = functional.pad(source, self.padding) if any(self.padding) else source
        return torch.conv2d(padded, self.weight, None, self.stride, 0, self.dilation, self.groups)


@dataclass(frozen=True, kw_only=True, eq=False)
class Elementwise(Affine):
    """One weight for each channel: a batch norm, an add or a ReLU, before it is folded."""

    @classmethod
    def identity(cls, name: str, source: str, channels: int) -> "Elementwise":
        return cls(
            name=name, inputs=(source,), weight=torch.ones(channels), bias=torch.zeros(channels)
        )

    def _linear(self, source: Tensor) -> Tensor:
        return source * self.weight.view(-1, 1, 1)


@dataclass(frozen=True, kw_only=True, eq=False)
class Activation(Layer):
    curve: Curve

    def forward(self, *inputs: Tensor) -> Tensor:
        return self.curve(inputs[0])


@dataclass(frozen=True, kw_only=True, eq=False)
class Multiply(Layer):
    """The first input times a curve of the second."""

    curve: Curve | None = torch.clone
    """None if the second input's bytes are a gate already, and so need no table."""
    by_channel: bool
    """Whether the second input is one pixel, as in squeeze-and-excite."""

    def forward(self, *inputs: Tensor) -> Tensor:
        return inputs[0] * (self.curve(inputs[1]) if self.curve else inputs[1])


@dataclass(frozen=True, kw_only=True, eq=False)
class Average(Layer):
    by_row: bool = False

    def shape(self, *inputs: Shape) -> Shape:
        return Shape(inputs[0].channels, inputs[0].rows if self.by_row else 1, 1)

    def forward(self, *inputs: Tensor) -> Tensor:
        return inputs[0].mean(2 if self.by_row else (1, 2), keepdim=True)


@dataclass(frozen=True, kw_only=True, eq=False)
class Pad(Layer):
    """A border of ``fill``, before it is folded. A negative width crops."""

    padding: Padding
    fill: float = 0

    def shape(self, *inputs: Shape) -> Shape:
        return _padded(inputs[0], self.padding)

    def forward(self, *inputs: Tensor) -> Tensor:
        return functional.pad(inputs[0], self.padding, value=self.fill)


@dataclass(frozen=True, kw_only=True, eq=False)
class Copy(Layer):
    """An op whose results are some of its inputs' values, so that it serves floats as it is."""

    op: Op

    @classmethod
    def of(cls, op: Op) -> "Copy":
        return cls(name=op.name, inputs=op.inputs, op=op)

    def shape(self, *inputs: Shape) -> Shape:
        return self.op.shape(*inputs)

    def forward(self, *inputs: Tensor) -> Tensor:
        self.shape(*(Shape(*source.shape) for source in inputs))
        if isinstance(op := self.op, MaxPool):
            return torch.max_pool2d(inputs[0], op.kernel, op.stride, op.padding, 1, op.ceil_mode)
        return op.golden(*inputs)


def op_of(layer: Layer | None) -> Op | None:
    return layer.op if isinstance(layer, Copy) else None


def _padded(shape: Shape, padding: Padding) -> Shape:
    left, right, top, bottom = padding
    return Shape(shape.channels, top + shape.rows + bottom, left + shape.columns + right)
