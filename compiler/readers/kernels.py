"""Readers of the ATen operators that mix elements: convolutions, products and norms.

Each takes the builder, the sizes of the result, and the operator's own arguments, with ``Tagged``
in place of every tensor that depends on the input. It returns the result's tags.
"""

from collections.abc import Callable, Sequence
from functools import reduce
from math import prod
from typing import Any, NamedTuple

import torch
from torch import Tensor

from compiler.float_graph.layers import Padding
from compiler.graph import as_shape
from compiler.readers import windows
from compiler.readers.arrangement import arrange, as_map, has_planes, select
from compiler.readers.builder import Builder, Scrambled, Unsupported, split_tags

ATTENTION = "attention is not supported"

Sizes = tuple[int, ...]


class Tagged(NamedTuple):
    tags: Tensor
    dtype: torch.dtype


def source_of(builder: Builder, x: Tagged | Tensor, *constants: Any, fill: float = 0) -> str:
    if not isinstance(x, Tagged) or any(isinstance(value, Tagged) for value in constants):
        raise Unsupported("its weights depend on the input")
    return arrange(builder, as_map(x.tags), fill=fill)


def pair(sizes: Sequence[int]) -> tuple[int, int]:
    return sizes[0], sizes[-1]


def on_both_sides(padding: Sequence[int]) -> Padding:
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
    source = source_of(builder, x, weight, bias)
    if weight.dim() == 3:
        weight, stride, padding = weight.unsqueeze(2), (1, *stride), (0, *padding)
    stride, padding = pair(stride), pair(padding)
    gaps = {gap for gap, n in zip(pair(dilation), weight.shape[2:], strict=True) if n > 1} or {1}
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
    options: dict[str, Any] = {"stride": stride, "padding": on_both_sides(padding)}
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
    source = source_of(builder, x, weight, bias, mean, variance)
    gain = (variance + eps).rsqrt() * (1 if weight is None else weight)
    return builder.tags(builder.scaled(source, gain, (0 if bias is None else bias) - mean * gain))


KERNELS: dict[str, Callable[..., Tensor]] = {
    "convolution": convolution,
    "_convolution": convolution,
    "addmm": linear,
    "mm": matrix_product,
    "bmm": matrix_product,
    "native_batch_norm": batch_norm,
    "_native_batch_norm_legit": batch_norm,
    "_native_batch_norm_legit_no_training": batch_norm,
}
