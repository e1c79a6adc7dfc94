"""Files that were quantised already, as pairs of QuantizeLinear and DequantizeLinear."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from compiler.readers.onnx.operators import Node

HIDE_A_RELU = ("Conv", "ConvTranspose", "Gemm", "MatMul", "Add", "Sum", "BatchNormalization")


@dataclass(frozen=True)
class Unrounded:
    """An activation after ``QuantizeLinear``. The compiler chooses scales of its own."""

    real: Tensor


def quantise(
    node: Node, x: Tensor, scale: Tensor, zero: Tensor | None = None, axis: int = 1, **_: Any
) -> Unrounded:
    zero = torch.zeros((), dtype=torch.uint8) if zero is None else zero
    limits = torch.iinfo(zero.dtype if zero.element_size() == 1 else torch.int16)
    low, high = (
        _along(scale, x, axis) * (n - _along(zero, x, axis)) for n in (limits.min, limits.max)
    )
    if node.maker in ("", "Constant") and scale.numel() > 1:
        # Weights that were trained to be rounded.
        step = _along(scale, x, axis)
        return Unrounded(((x / step).round() * step).clamp(low, high))
    # Exporters drop a ReLU that the range implies.
    hides_relu = node.maker in HIDE_A_RELU and scale.numel() == 1 and low == 0
    return Unrounded(x.clamp(0, float(high)) if hides_relu else x)


def dequantise(
    node: Node, x: Tensor | Unrounded, scale: Tensor, zero: Tensor | None = None, axis: int = 1
) -> Tensor:
    if isinstance(x, Unrounded):
        return x.real
    return (x.float() - (0 if zero is None else _along(zero, x, axis))) * _along(scale, x, axis)


def _along(values: Tensor, x: Tensor, axis: int) -> Tensor:
    if values.numel() == 1:
        return values.float().reshape(())
    return values.float().view(-1, *[1] * (x.dim() - 1 - axis % x.dim()))


QDQ: dict[str, Callable[..., Any]] = {"QuantizeLinear": quantise, "DequantizeLinear": dequantise}
