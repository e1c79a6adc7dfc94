"""Readers of the ATen operators that mix elements: convolutions, products, norms and pooling.

Each takes the builder, the sizes of the result, and the operator's own arguments, with ``Tagged``
in place of every tensor that depends on the input. It returns the result's tags.
"""

from collections.abc import Callable, Sequence
from functools import partial, reduce
from math import inf, prod
from typing import Any, NamedTuple

import torch
from torch import Tensor

from compiler.float_graph.layers import NO_PADDING, Average, Pad, Padding
from compiler.graph import as_shape
from compiler.lowering.window import MAX_KERNEL
from compiler.ops.moves import Upsample
from compiler.readers import windows
from compiler.readers.arrangement import SCRAMBLED, arrange, as_map, has_planes, select
from compiler.readers.builder import Builder, Scrambled, Unsupported, split_tags

ATTENTION = "attention is not supported"

Sizes = tuple[int, ...]


class Tagged(NamedTuple):
    tags: Tensor
    dtype: torch.dtype


def _source(builder: Builder, x: Tagged | Tensor, *constants: Any, fill: float = 0) -> str:
    if not isinstance(x, Tagged) or any(isinstance(value, Tagged) for value in constants):
        raise Unsupported("its weights depend on the input")
    return arrange(builder, as_map(x.tags), fill=fill)


def _pair(sizes: Sequence[int]) -> tuple[int, int]:
    return sizes[0], sizes[-1]


def _on_both_sides(padding: Sequence[int]) -> Padding:
    return padding[-1], padding[-1], padding[0], padding[0]


def convolution(
    builder: Builder,
    result: Sizes,
    x: Tagged,
    weight: Tensor,
    bias: Tensor | None,
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    transposed: bool,
    _: Sequence[int],
    groups: int,
    *__: Any,
) -> Tensor:
    if len(result) > 4:
        raise Unsupported("it has three dimensions")
    source = _source(builder, x, weight, bias)
    if weight.dim() == 3:
        weight, stride, padding = weight.unsqueeze(2), (1, *stride), (0, *padding)
    stride, padding = _pair(stride), _pair(padding)
    gaps = {gap for gap, n in zip(_pair(dilation), weight.shape[2:], strict=True) if n > 1} or {1}
    if len(gaps) > 1 or (transposed and gaps != {1}):
        raise Unsupported("it is transposed and dilated" if transposed else "its dilations differ")
    if transposed:
        size = as_shape(result[1:])[1:]
        return builder.tags(
            windows.convolve_transposed(
                builder,
                source,
                weight,
                bias,
                stride=stride,
                cropped=padding,
                size=size,
                groups=groups,
            )
        )
    if groups > 1 and weight.shape[1] == 1:
        # A depthwise layer with several outputs for each input reads each that often.
        channels = torch.arange(groups).repeat_interleave(len(weight) // groups)
        source, groups = select(builder, source, channels.tolist()), len(weight)
    options: dict[str, Any] = {"stride": stride, "padding": _on_both_sides(padding)}
    return builder.tags(
        windows.convolve(
            builder, source, weight, bias, dilation=gaps.pop(), groups=groups, **options
        )
    )


def matrix_product(
    builder: Builder, result: Sizes, left: Any, right: Any, bias: Tensor | None = None
) -> Tensor:
    if isinstance(left, Tagged) and isinstance(right, Tagged):
        raise Unsupported(ATTENTION)
    if isinstance(right, Tagged):
        turned = (*result[:-2], result[-1], result[-2])
        tags = matrix_product(builder, turned, right._replace(tags=right.tags.mT), left.mT)
        return tags.reshape(turned).mT
    weights = right.reshape(-1, *right.shape[-2:])
    if (weights != weights[0]).any():
        raise Unsupported("its weights differ from place to place")
    weight, rows = weights[0].T, left.tags.flatten(0, -2)
    if len(rows) == 1:
        return builder.tags(_flattened(builder, rows[0], weight, bias))
    # With channels last, each row is a pixel.
    sides = builder.shapes[builder.owners(rows)[0]][1:]
    if prod(sides) != len(rows) or not has_planes(rows.T[:, None]):
        raise Scrambled("its input is neither flattened nor channels-last")
    source = arrange(builder, rows.T.unflatten(1, sides))
    return (
        builder.tags(windows.convolve(builder, source, weight[..., None, None], bias)).flatten(1).T
    )


def _flattened(builder: Builder, tags: Tensor, weight: Tensor, bias: Tensor | None) -> str:
    """A linear layer is a convolution as large as the map that was flattened, in whatever order."""
    if (tags < 0).any():
        raise Unsupported("what it reads is joined to constants")
    planes, rows, columns = split_tags(tags)
    parts = []
    for source in builder.owners(tags):
        shape, channels = builder.shapes[source], planes - builder.first_plane(source)
        own = (channels >= 0) & (channels < shape.channels)
        places = ((channels * shape.rows + rows) * shape.columns + columns)[own]
        kernel = torch.zeros(len(weight), prod(shape)).index_add_(1, places, weight[:, own].float())
        parts.append(windows.convolve(builder, source, kernel.view(-1, *shape), bias))
        bias = None
    return reduce(builder.sum, parts)


def linear(
    builder: Builder,
    result: Sizes,
    bias: Any,
    left: Any,
    right: Any,
    beta: float = 1,
    alpha: float = 1,
) -> Tensor:
    if isinstance(bias, Tagged) or isinstance(right, Tagged):
        raise Unsupported("its weights depend on the input")
    biases = bias.expand(result) * beta
    if (biases != biases[0]).any():
        raise Unsupported("its bias differs from place to place")
    return matrix_product(builder, result, left, right if alpha == 1 else right * alpha, biases[0])


def batch_norm(
    builder: Builder,
    result: Sizes,
    x: Tagged,
    weight: Tensor | None,
    bias: Tensor | None,
    mean: Tensor | None,
    variance: Tensor | None,
    *rest: Any,
) -> Tensor:
    *training, _, eps = rest
    if any(training) or mean is None or variance is None:
        raise Unsupported("it has no running statistics")
    source = _source(builder, x, weight, bias, mean, variance)
    gain = (variance + eps).rsqrt() * (1 if weight is None else weight)
    return builder.tags(builder.scaled(source, gain, (0 if bias is None else bias) - mean * gain))


def reduction(
    kind: str, builder: Builder, result: Sizes, x: Tagged, dim: Any = None, *_: Any, **__: Any
) -> Tensor:
    """The mean, sum or maximum of whole planes, or of whole rows or columns."""
    rank = x.tags.dim()
    axes = sorted({axis % rank for axis in dim or range(rank)})
    gathered = x.tags.movedim(axes, tuple(range(-len(axes), 0))).reshape(prod(result), 1, -1)
    if (gathered < 0).any() or not has_planes(gathered):
        raise Unsupported("it is not over rows and columns")
    sides = builder.shapes[builder.owners(gathered)[0]][1:]
    if gathered.shape[-1] == prod(sides):
        source = arrange(builder, gathered.sort().values.view(-1, *sides))
    elif rank == 4 and axes in ([2], [3]):
        source, (_, _, rows, columns) = _source(builder, x), x.tags.shape
        sides = (rows, 1) if axes == [2] else (1, columns)
    else:
        raise Scrambled(SCRAMBLED)
    name = _over_windows(builder, source, _pair(sides), largest=kind == "amax")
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
        step = _pair([min(side, MAX_KERNEL) for side in window])
        source = windows.max_pool(builder, source, step, step, ceil_mode=True, part="part")
        window = _pair(builder.shapes[source][1:])
    return windows.max_pool(builder, source, window, window)


def adaptive_pool(largest: bool, builder: Builder, result: Sizes, x: Tagged, *_: Any) -> Tensor:
    source = _source(builder, x)
    pairs = list(zip(builder.shapes[source][1:], result[-2:], strict=True))
    if any(side % count for side, count in pairs):
        raise Unsupported("its windows are uneven")
    window = _pair([side // count for side, count in pairs])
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
    source, kernel, stride = _source(builder, x), _pair(kernel_size), _pair(stride or kernel_size)
    sides, (left, _, top, _) = builder.shapes[source][1:], _on_both_sides(padding)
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
        counted = (
            used if divisor_override else _on_both_sides(padding if count_include_pad else [0])
        )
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
        _source(builder, x, fill=-inf),
        _pair(kernel_size),
        _pair(stride or kernel_size),
    )
    if isinstance(pad := builder.layers.get(source), Pad) and pad.fill:
        before = (pad.padding[2] + padding[0], pad.padding[0] + padding[-1])
        name = windows.max_pool_unevenly(builder, *pad.inputs, kernel, stride, before, result[-2:])
    elif kernel == builder.shapes[source][1:] and not any(padding):
        name = _over_windows(builder, source, kernel, largest=True)
    else:
        name = windows.max_pool(
            builder, source, kernel, stride, _pair(padding), ceil_mode=ceil_mode
        )
    return builder.tags(name)


def bilinear(
    builder: Builder, result: Sizes, x: Tagged, _: Sequence[int], align_corners: bool, *scales: Any
) -> Tensor:
    """Repeating each pixel, and then averaging over one pixel's width, is bilinear."""
    source = _source(builder, x)
    sides = builder.shapes[source][1:]
    factors = _pair([new // old for new, old in zip(result[2:], sides, strict=True)])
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
    padding = _on_both_sides([n // 2 for n in factors])
    return builder.tags(
        windows.filter_channels(builder, name, down[:, None] * across, (1, 1), padding, NO_PADDING)
    )


KERNELS: dict[str, Callable[..., Tensor]] = {
    "convolution": convolution,
    "_convolution": convolution,
    "addmm": linear,
    "mm": matrix_product,
    "bmm": matrix_product,
    "native_batch_norm": batch_norm,
    "_native_batch_norm_legit": batch_norm,
    "_native_batch_norm_legit_no_training": batch_norm,
    **{kind: partial(reduction, kind) for kind in ("mean", "sum", "amax")},
    "_adaptive_avg_pool2d": partial(adaptive_pool, False),
    "adaptive_max_pool2d": partial(adaptive_pool, True),
    "avg_pool2d": average_pool,
    "max_pool2d_with_indices": max_pool,
    "upsample_bilinear2d": bilinear,
}
