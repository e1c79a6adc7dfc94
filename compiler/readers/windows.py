"""Sliding windows of any stride and border, built from the layers that the core has."""

from collections.abc import Sequence
from itertools import product
from math import gcd

import torch
from torch import Tensor
from torch.nn import functional

from compiler.float_graph.layers import NO_PADDING, Activation, Convolution, Multiply, Pad, Padding
from compiler.lowering.window import MAX_KERNEL, MAX_PADDING, MAX_STEP
from compiler.ops.moves import Interleave, Select
from compiler.ops.pool import MaxPool
from compiler.readers.builder import Builder, Unsupported


def convolve(
    builder: Builder,
    source: str,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    stride: Sequence[int] = (1, 1),
    padding: Padding = NO_PADDING,
    dilation: int = 1,
    groups: int = 1,
    part: str = "",
) -> str:
    kernel = weight.shape[2:]
    if groups > 1 and max(kernel) > MAX_KERNEL:
        size = f"{kernel[0]}x{kernel[1]}"
        raise Unsupported(f"its window of {size} is over {MAX_KERNEL}x{MAX_KERNEL}")
    if dilation > MAX_STEP:
        raise Unsupported(f"its dilation is over {MAX_STEP}")
    if max(padding) > MAX_PADDING:
        raise Unsupported(f"its padding is over {MAX_PADDING}")
    # Along an axis with room for one window, any stride gives the same.
    _, rows, columns = builder.shapes[source]
    room = (rows + sum(padding[2:]), columns + sum(padding[:2]))
    moving = {s for s, n, k in zip(stride, room, kernel, strict=True) if n > (k - 1) * dilation + 1}
    own = gcd(*moving) or min(max(stride), MAX_STEP)
    if own > MAX_STEP:
        raise Unsupported(f"its stride is over {MAX_STEP}")
    name = builder.add(
        Convolution,
        source,
        part=part,
        weight=weight.float(),
        bias=torch.zeros(len(weight)) if bias is None else bias.float(),
        stride=own,
        padding=padding,
        dilation=dilation,
        groups=groups,
    )
    if moving <= {own}:
        return name
    # The rest of a stride is a pooling of single pixels.
    rest = (max(stride[0] // own, 1), max(stride[1] // own, 1))
    return max_pool(builder, name, (1, 1), rest, part="stride")


def convolve_transposed(
    builder: Builder,
    source: str,
    weight: Tensor,
    bias: Tensor | None,
    *,
    stride: Sequence[int],
    cropped: Sequence[int],
    size: Sequence[int],
    groups: int,
) -> str:
    """One plain convolution for each position within the stride, and those woven together.

    ``cropped`` rows and columns are left out at the top left, and ``size`` of them are kept.
    """
    weight = weight.unflatten(0, (groups, -1)).transpose(1, 2).flatten(0, 1)
    sides, phases = builder.shapes[source][1:], []
    counts = [-(-n // s) for n, s in zip(size, stride, strict=True)]
    for phase in product(*map(range, stride)):
        kernel, padding = weight, []
        for axis in (1, 0):
            length, step = weight.shape[2 + axis], stride[axis]
            start, extra = phase[axis] + cropped[axis], counts[axis] - sides[axis]
            # Output j reads input j + d through tap start - step * d.
            first, last = min(-((length - 1 - start) // step), 0), max(start // step, -extra, 0)
            taps = start - step * torch.arange(first, last + 1)
            taps = taps.where((taps >= 0) & (taps < length), length)
            kernel = functional.pad(kernel, (0, axis, 0, 1 - axis)).index_select(2 + axis, taps)
            padding += [-first, last + extra]
        left, right, top, bottom = padding
        part = "phase" if max(stride) > 1 else ""
        phases.append(
            convolve(
                builder,
                source,
                kernel,
                bias,
                padding=(left, right, top, bottom),
                groups=groups,
                part=part,
            )
        )
    name = builder.copy(Interleave, *phases, factors=tuple(stride)) if phases[1:] else phases[0]
    return _cropped(builder, name, (0, 0), size)


def filter_channels(
    builder: Builder,
    source: str,
    kernel: Tensor,
    stride: Sequence[int],
    padding: Padding,
    counted: Padding,
) -> str:
    """The weighted mean of each window. Only the ``counted`` part of the padding has weight."""
    channels = builder.shapes[source].channels
    weight = (kernel / kernel.sum())[None, None]
    every = weight.repeat(channels, 1, 1, 1)
    name = convolve(builder, source, every, stride=stride, padding=padding, groups=channels)
    if padding == counted:
        return name
    # The core works out each window's true weight from a map of ones. Only borders change.
    ones = convolve(
        builder, source, torch.zeros(1, channels, 1, 1), torch.ones(1), padding=counted, part="ones"
    )
    left, right, top, bottom = (all_ - some for all_, some in zip(padding, counted, strict=True))
    share = convolve(
        builder, ones, weight, stride=stride, padding=(left, right, top, bottom), part="share"
    )
    shares = builder.copy(Select, share, part="shares", channels=(0,) * channels)
    least = float(weight.min())
    lack = builder.add(Activation, shares, part="lack", curve=lambda x: 1 / x.clamp(least, 1) - 1)
    return builder.sum(name, builder.add(Multiply, name, lack, part="border", by_channel=False))


def max_pool(
    builder: Builder,
    source: str,
    kernel: tuple[int, int],
    stride: tuple[int, int],
    padding: tuple[int, int] = (0, 0),
    *,
    ceil_mode: bool = False,
    part: str = "",
) -> str:
    if max(*kernel, *stride) > MAX_KERNEL:
        raise Unsupported(f"its window or stride is over {MAX_KERNEL}")
    return builder.copy(
        MaxPool,
        source,
        part=part,
        kernel=kernel,
        stride=stride,
        padding=padding,
        ceil_mode=ceil_mode,
    )


def max_pool_unevenly(
    builder: Builder,
    source: str,
    kernel: tuple[int, int],
    stride: tuple[int, int],
    before: Sequence[int],
    size: Sequence[int],
) -> str:
    """Max pooling with ``before`` rows and columns of padding, and after it what ``size`` takes."""
    sides, padding, skipped = builder.shapes[source][1:], [], []
    for side, window, step, pad, count in zip(sides, kernel, stride, before, size, strict=True):
        for wider in range(pad, window // 2 + 1, step):
            if -((window - side - 2 * wider) // step) + 1 >= count + (wider - pad) // step:
                break
        else:
            raise Unsupported("its padding is over half of its window")
        padding.append(wider)
        skipped.append((wider - pad) // step)
    name = max_pool(builder, source, kernel, stride, (padding[0], padding[1]), ceil_mode=True)
    return _cropped(builder, name, skipped, size)


def _cropped(builder: Builder, source: str, start: Sequence[int], size: Sequence[int]) -> str:
    _, rows, columns = builder.shapes[source]
    padding = (-start[1], start[1] + size[1] - columns, -start[0], start[0] + size[0] - rows)
    return builder.add(Pad, source, part="crop", padding=padding) if any(padding) else source
