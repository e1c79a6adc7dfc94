"""Random convolutions whose outputs spread over the whole byte, so that errors show."""

import math
import random
from typing import Any, TypeVar

import torch

from compiler.ops.convolution import MAX_CURVE_SHIFT, MAX_SHIFT, Conv, Depthwise, Kernel
from rtl.isa.operands import CURVE_SEGMENTS, KNOT_BITS, RISE_BITS

K = TypeVar("K", bound=Kernel)


def pixels(channels: int, rows: int, columns: int) -> torch.Tensor:
    return torch.randint(256, (channels, rows, columns), dtype=torch.uint8)


def random_clamp(rng: random.Random) -> dict[str, int]:
    """A zero point, with no activation, ReLU or ReLU6."""
    zero = rng.randrange(40, 160)
    low, high = rng.choice([(0, 255), (zero, 255), (zero, rng.randrange(200, 255))])
    return {"output_zero": zero, "low": low, "high": high}


def random_curve(rng: random.Random, shift: torch.Tensor) -> dict[str, Any]:
    """A jagged curve, with ``shift`` shared out between the steps before and after it."""
    steepest, highest = 1 << RISE_BITS - 1, 1 << KNOT_BITS - 1
    rises = [
        rng.choice((-steepest, steepest - 1, rng.randrange(-steepest, steepest)))
        for _ in range(CURVE_SEGMENTS + 1)
    ]
    knots = torch.tensor(rises).cumsum(0)
    knots = (knots - knots[CURVE_SEGMENTS // 2]).clamp(-highest, highest - 1)
    later = torch.tensor([rng.randint(0, min(n, MAX_CURVE_SHIFT)) for n in shift.tolist()])
    return {
        "curve": knots.short(),
        "rectify": rng.random() < 0.5,
        "shift": (shift - later).to(torch.uint8),
        "curve_shift": later.to(torch.uint8),
    }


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
    """The field ``curved`` asks for a random curve."""
    channels = shape[0]
    rows, columns = ((n - 1) * fields.get("dilation", 1) + 1 for n in shape[2:])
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
    fields = defaults | fields
    if fields.pop("curved", False):
        fields |= random_curve(rng, fields["shift"])
    return kind(name=name, inputs=inputs, **fields)


def shift_ladder(channels: int) -> dict[str, Any]:
    """Every shift, with biases that put sums on both sides of every saturation boundary."""
    index = torch.arange(channels)
    shift = index % (MAX_SHIFT + 1)
    size = 2.0 ** torch.randint(0, 26, (channels,)).where(index % 3 == 0, shift + index % 13)
    bias = size.clamp(max=2**25) * (torch.randint(2, (channels,)) * 2 - 1)
    return {"shift": shift.to(torch.uint8), "bias": bias.int(), "low": 0, "high": 255}
