"""Readers of the ATen operators that pool or resize, in the same form as those of ``kernels``."""

from collections.abc import Callable, Sequence
from functools import partial
from math import inf, prod
from typing import Any

import torch
from torch import Tensor

from compiler.float_graph.layers import NO_PADDING, Average, Pad
from compiler.lowering.window import MAX_KERNEL
from compiler.ops.moves import Upsample
from compiler.readers import windows
from compiler.readers.arrangement import SCRAMBLED, arrange, has_planes
from compiler.readers.builder import Builder, Scrambled, Unsupported
from compiler.readers.kernels import Sizes, Tagged, on_both_sides, pair, source_of


def reduction(
    kind: str, builder: Builder, result: Sizes, x: Tagged, dim: Any = None, *_: Any, **__: Any
) -> Tensor:
    """The mean, sum or maximum of whole planes, or of whole rows or columns."""
    rank = x.tags.dim()
    axes = sorted({axis % rank for axis in ([dim] if isinstance(dim, int) else dim or range(rank))})
    gathered = x.tags.movedim(axes, tuple(range(-len(axes), 0))).reshape(prod(result), 1, -1)
    if (gathered < 0).any() or not has_planes(gathered):
        raise Unsupported("it is not over rows and columns")
    sides = pair(builder.shapes[builder.owners(gathered)[0]][1:])
    if gathered.shape[-1] == prod(sides):
        source = arrange(builder, gathered.sort().values.view(-1, *sides))
    elif rank == 4 and axes in ([2], [3]):
        source, length = source_of(builder, x), gathered.shape[-1]
        sides = (length, 1) if axes == [2] else (1, length)
    else:
        raise Scrambled(SCRAMBLED)
    name = _over_windows(builder, source, sides, largest=kind == "amax")
    return builder.tags(builder.scaled(name, prod(sides)) if kind == "sum" else name)


def _over_windows(builder: Builder, source: str, window: tuple[int, int], *, largest: bool) -> str:
    """Pooling by windows that tile the map."""
    is_global = window == builder.shapes[source][1:]
    if window == (1, 1):
        return source
    if not largest:
        if is_global:
            return builder.add(Average, source)
        return windows.filter_channels(
            builder, source, torch.ones(window), window, NO_PADDING, NO_PADDING
        )
    while is_global and max(window) > MAX_KERNEL:
        step = pair([min(side, MAX_KERNEL) for side in window])
        source = windows.max_pool(builder, source, step, step, ceil_mode=True, part="part")
        window = pair(builder.shapes[source][1:])
    return windows.max_pool(builder, source, window, window)


def adaptive_pool(largest: bool, builder: Builder, result: Sizes, x: Tagged, *_: Any) -> Tensor:
    source = source_of(builder, x)
    pairs = list(zip(builder.shapes[source][1:], result[-2:], strict=True))
    if any(side % count for side, count in pairs):
        raise Unsupported("its windows are uneven")
    window = pair([side // count for side, count in pairs])
    return builder.tags(_over_windows(builder, source, window, largest=largest))


def average_pool(
    builder: Builder,
    result: Sizes,
    x: Tagged,
    kernel_size: Sequence[int],
    stride: Sequence[int] = (),
    padding: Sequence[int] = (0,),
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Tensor:
    source, kernel, stride = source_of(builder, x), pair(kernel_size), pair(stride or kernel_size)
    sides, (left, _, top, _) = builder.shapes[source][1:], on_both_sides(padding)
    bottom, right = (
        max((count - 1) * step + window - side - pad, pad)
        for count, step, window, side, pad in zip(
            result[-2:], stride, kernel, sides, (top, left), strict=True
        )
    )
    used = (left, right, top, bottom)
    if kernel == sides and not any(used):
        name = builder.add(Average, source)
    else:
        counted = used if divisor_override else on_both_sides(padding if count_include_pad else [0])
        name = windows.filter_channels(builder, source, torch.ones(kernel), stride, used, counted)
    if divisor_override:
        name = builder.scaled(name, prod(kernel) / divisor_override)
    return builder.tags(name)


def max_pool(
    builder: Builder,
    result: Sizes,
    x: Tagged,
    kernel_size: Sequence[int],
    stride: Sequence[int] = (),
    padding: Sequence[int] = (0,),
    dilation: Sequence[int] = (1,),
    ceil_mode: bool = False,
) -> Tensor:
    if max(dilation) > 1:
        raise Unsupported("it is dilated")
    source, kernel, stride = (
        source_of(builder, x, fill=-inf),
        pair(kernel_size),
        pair(stride or kernel_size),
    )
    if isinstance(pad := builder.layers.get(source), Pad) and pad.fill:
        before = (pad.padding[2] + padding[0], pad.padding[0] + padding[-1])
        name = windows.max_pool_unevenly(
            builder, pad.inputs[0], kernel, stride, before, result[-2:]
        )
    elif kernel == builder.shapes[source][1:] and not any(padding):
        name = _over_windows(builder, source, kernel, largest=True)
    else:
        name = windows.max_pool(builder, source, kernel, stride, pair(padding), ceil_mode=ceil_mode)
    return builder.tags(name)


def bilinear(
    builder: Builder, result: Sizes, x: Tagged, _: Sequence[int], align_corners: bool, *scales: Any
) -> Tensor:
    """Repeating each pixel, and then averaging over one pixel's width, is bilinear."""
    source = source_of(builder, x)
    sides = builder.shapes[source][1:]
    factors = pair([new // old for new, old in zip(result[2:], sides, strict=True)])
    if any(new % old for new, old in zip(result[2:], sides, strict=True)):
        raise Unsupported("it does not enlarge by a whole number")
    if factors == (1, 1):
        return x.tags
    name = builder.copy(Upsample, source, part="repeat", factors=factors)
    if sides == (1, 1):
        return builder.tags(name)
    if align_corners:
        raise Unsupported("it aligns corners")
    down, across = (
        ((n + 1) / 2 - torch.arange(-(n // 2), n // 2 + 1).abs()).clamp(max=1) for n in factors
    )
    padding = on_both_sides([n // 2 for n in factors])
    return builder.tags(
        windows.filter_channels(builder, name, down[:, None] * across, (1, 1), padding, NO_PADDING)
    )


POOLING: dict[str, Callable[..., Tensor]] = {
    **{kind: partial(reduction, kind) for kind in ("mean", "sum", "amax")},
    "max": partial(reduction, "amax"),
    "_adaptive_avg_pool2d": partial(adaptive_pool, False),
    "adaptive_max_pool2d": partial(adaptive_pool, True),
    "avg_pool2d": average_pool,
    "max_pool2d_with_indices": max_pool,
    "upsample_bilinear2d": bilinear,
}
