"""A model in floating point, cut into layers that each match an op of the quantised graph.

As in that graph, a value is one sample of (channels, rows, columns), named after its layer.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from math import inf
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from golden.pointwise import upsample

Samples = list[Tensor]
"""One value over all calibration samples, which may differ in size."""


class Curve(NamedTuple):
    """An activation function that needs a table."""

    function: Callable[[Tensor], Tensor]
    low: float = -inf
    high: float = inf
    """Outside ``low`` to ``high`` the function is flat, so its input can be clamped."""
    is_gate: bool = False
    """Whether its results lie between 0 and 1."""


HARDSWISH = Curve(functional.hardswish, low=-3)


@dataclass(frozen=True, kw_only=True, eq=False)
class Layer(ABC):
    name: str
    inputs: tuple[str, ...]

    @abstractmethod
    def forward(self, *inputs: Tensor) -> Tensor: ...


@dataclass(frozen=True, kw_only=True, eq=False)
class Affine(Layer):
    """A linear map and a bias, plus a residual if there is a second input, then a clamp."""

    weight: Tensor
    bias: Tensor
    upsample: bool = False
    """Whether the residual is half the size."""
    low: float = -inf
    high: float = inf

    @abstractmethod
    def _linear(self, source: Tensor) -> Tensor: ...

    @property
    def clamps(self) -> bool:
        return (self.low, self.high) != (-inf, inf)

    def forward(self, *inputs: Tensor) -> Tensor:
        result = self._linear(inputs[0]).add_(self.bias.view(-1, 1, 1))
        for residual in inputs[1:]:
            result += upsample(residual, result.shape[1:]) if self.upsample else residual
        return result.clamp_(self.low, self.high)


@dataclass(frozen=True, kw_only=True, eq=False)
class Convolution(Affine):
    depthwise: bool = False
    stride: int = 1
    padding: tuple[int, int, int, int] = (0, 0, 0, 0)
    """Left, right, top, bottom."""

    @property
    def groups(self) -> int:
        return len(self.weight) if self.depthwise else 1

    def _linear(self, source: Tensor) -> Tensor:
        padded = functional.pad(source, self.padding)
        return functional.conv2d(padded, self.weight, stride=self.stride, groups=self.groups)


@dataclass(frozen=True, kw_only=True, eq=False)
class Elementwise(Affine):
    """One weight for each channel: a batch norm, an add or a ReLU, before it is fused."""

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
        return self.curve.function(inputs[0])


@dataclass(frozen=True, kw_only=True, eq=False)
class Excite(Layer):
    """Squeeze-and-excite's product: the first input, gated by a curve of the second."""

    curve: Curve

    def forward(self, *inputs: Tensor) -> Tensor:
        return inputs[0] * self.curve.function(inputs[1])


@dataclass(frozen=True, kw_only=True, eq=False)
class Average(Layer):
    def forward(self, *inputs: Tensor) -> Tensor:
        return inputs[0].mean((1, 2), keepdim=True)


@dataclass(frozen=True, kw_only=True, eq=False)
class Maximum(Layer):
    kernel: tuple[int, int]
    stride: tuple[int, int]
    padding: tuple[int, int]
    ceil_mode: bool

    def forward(self, *inputs: Tensor) -> Tensor:
        return functional.max_pool2d(
            inputs[0], self.kernel, self.stride, self.padding, ceil_mode=self.ceil_mode
        )


@dataclass(frozen=True, kw_only=True, eq=False)
class Join(Layer):
    def forward(self, *inputs: Tensor) -> Tensor:
        return torch.cat(inputs)


def evaluate(
    layers: Sequence[Layer], inputs: Mapping[str, Samples]
) -> Iterator[tuple[Layer, Mapping[str, Samples]]]:
    """Run a layer at a time, yielding it with its own value and those still needed."""
    values = dict(inputs)
    for index, layer in enumerate(layers):
        values[layer.name] = apply(layer.forward, layer.inputs, values)
        yield layer, values
        keep_only(values, {name for later in layers[index + 1 :] for name in later.inputs})


def apply(
    function: Callable[..., Tensor], inputs: Sequence[str], values: Mapping[str, Samples]
) -> Samples:
    return list(map(function, *(values[name] for name in inputs)))


def channel_peaks(samples: Samples) -> Tensor:
    return torch.stack([sample.abs().amax((1, 2)) for sample in samples]).amax(0)


def keep_only(values: dict[str, Samples], names: Collection[str]) -> None:
    for name in [name for name in values if name not in names]:
        del values[name]
