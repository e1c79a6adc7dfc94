"""Random convolutions whose outputs spread over the whole byte, so that errors show."""

import math
import random
from typing import Any, TypeVar

import torch

from compiler.ops.convolution import MAX_SHIFT, Conv, Depthwise, Kernel

K = TypeVar("K", bound=Kernel)


def pixels(channels: int, rows: int, columns: int) -> torch.Tensor:
    return torch.randint(256, (channels, rows, columns), dtype=torch.uint8)


def random_clamp(rng: random.Random) -> dict[str, int]:
    """A zero point, with no activation, ReLU or ReLU6."""
    zero = rng.randrange(40, 160)
    low, high = rng.choice([(0, 255), (zero, 255), (zero, rng.randrange(200, 255))])
    return {"output_zero": zero, "low": low, "high": high}


def conv(
    rng: random.Random, name: str, inputs: tuple[str, ...], shape: tuple[int, ...], **fields: Any
) -> Conv:
    """``shape`` is the weight's: outputs, inputs, rows, columns."""
    return _kernel(Conv, rng, name, inputs, shape, fields)


def depthwise(
    rng: random.Random, name: str, source: str, shape: tuple[int, ...], **fields: Any
) -> Depthwise:
    """``shape`` is channels, rows, columns."""
    return _kernel(Depthwise, rng, name, (source,), (shape[0], 1, *shape[1:]), fields)


def _kernel(
    kind: type[K],
    rng: random.Random,
    name: str,
    inputs: tuple[str, ...],
    shape: tuple[int, ...],
    fields: dict[str, Any],
) -> K:
    channels, (rows, columns) = shape[0], shape[2:]
    natural = round(math.log2(96 * math.sqrt(math.prod(shape[1:]))))
    shift = (natural + torch.randint(-1, 2, (channels,))).clamp(0, MAX_SHIFT)
    defaults: dict[str, Any] = {
        "weight": torch.randint(-128, 128, shape, dtype=torch.int8),
        "bias": (torch.randn(channels) * 30 * 2.0**shift).int(),
        "shift": shift.to(torch.uint8),
        "padding": (columns // 2, columns // 2, rows // 2, rows // 2),
        "input_zero": rng.randrange(96, 160),
        **random_clamp(rng),
    }
    return kind(name=name, inputs=inputs, **(defaults | fields))


def shift_ladder(channels: int) -> dict[str, Any]:
    """Every shift, with biases that put sums on both sides of every saturation boundary."""
    index = torch.arange(channels)
    shift = index % (MAX_SHIFT + 1)
    size = 2.0 ** torch.randint(0, 26, (channels,)).where(index % 3 == 0, shift + index % 13)
    bias = size.clamp(max=2**25) * (torch.randint(2, (channels,)) * 2 - 1)
    return {"shift": shift.to(torch.uint8), "bias": bias.int(), "low": 0, "high": 255}
