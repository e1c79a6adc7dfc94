"""Readers of the operators that slide a window: convolutions, linear layers and pooling."""

from collections.abc import Sequence
from math import prod
from typing import Any

import torch
from torch import Tensor

from compiler.float_graph.layers import Average, Convolution, Maximum
from compiler.readers.values import NO_PADDING, Call, Unsupported, Value, as_shape
from rtl.isa.operands import WINDOW

MAX_KERNEL = (1 << WINDOW["kernel_rows"].width) - 1
MAX_DEPTHWISE_KERNEL = 5
MAX_STRIDE = 2


def _pair(sizes: Sequence[int]) -> tuple[int, int]:
    return sizes[0], sizes[-1]


def _check_kernel(kernel: Sequence[int], limit: int) -> None:
    if max(kernel) > limit:
        raise Unsupported(f"its window of {kernel[0]}x{kernel[1]} is over {limit}x{limit}")


def _bias(weight: Tensor | Value, bias: Tensor | Value | None) -> Tensor:
    if isinstance(weight, Value) or isinstance(bias, Value):
        raise Unsupported("its weights depend on the input")
    return torch.zeros(len(weight)) if bias is None else bias


def convolution(
    call: Call,
    source: Value,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sequence[int] = (1,),
    padding: Sequence[int] | str = (0,),
    dilation: Sequence[int] = (1,),
    groups: int = 1,
) -> Value:
    bias = _bias(weight, bias)
    if source.padding == NO_PADDING:
        source.as_map()
    is_sequence = weight.dim() == 3
    weight = weight.unsqueeze(2) if is_sequence else weight
    rows, columns = weight.shape[2:]
    if max(dilation) > 1 and rows * columns > 1:
        raise Unsupported("it is dilated")
    if groups > 1 and not groups == len(weight) == source.shape.channels:
        raise Unsupported(f"it has {groups} groups but is not depthwise")
    _check_kernel((rows, columns), MAX_DEPTHWISE_KERNEL if groups > 1 else MAX_KERNEL)
    # The host lays out the input, so a dense first layer can have any stride.
    reads_input = groups == 1 and not call.layers
    if len(set(stride)) > 1 or (stride[0] > MAX_STRIDE and not reads_input):
        raise Unsupported(f"its stride is {tuple(stride)}, not 1 or 2 on both axes")

    if padding == "same":
        own = ((columns - 1) // 2, columns // 2, (rows - 1) // 2, rows // 2)
    else:
        vertical, horizontal = (0, 0) if isinstance(padding, str) else _pair(padding)
        vertical = 0 if is_sequence else vertical
        own = (horizontal, horizontal, vertical, vertical)
    left, right, top, bottom = map(sum, zip(own, source.padding, strict=True))
    if max(left, right, top, bottom) > MAX_KERNEL:
        raise Unsupported(f"its padding is over {MAX_KERNEL}")
    layer = Convolution(
        name=call.name,
        inputs=(source.name,),
        weight=weight,
        bias=bias,
        depthwise=groups > 1,
        stride=stride[0],
        padding=(left, right, top, bottom),
    )
    return call.emit(layer)


def linear(call: Call, source: Value, weight: Tensor, bias: Tensor | None = None) -> Value:
    bias = _bias(weight, bias)
    if source.plain().sizes != (prod(source.shape),):
        raise Unsupported("its input is not flattened")
    _check_kernel(source.shape[1:], MAX_KERNEL)
    kernel = weight.reshape(len(weight), *source.shape)
    return call.emit(Convolution(name=call.name, inputs=(source.name,), weight=kernel, bias=bias))


def adaptive_average(call: Call, source: Value, *_: Any) -> Value:
    if call.sizes == source.as_map().sizes:
        return source
    if as_shape(call.sizes)[1:] != (1, 1):
        raise Unsupported("its result is not 1x1")
    return call.emit(Average(name=call.name, inputs=(source.name,)))


def mean(call: Call, source: Value, dim: Sequence[int] | None = None, *_: Any, **__: Any) -> Value:
    rank = 1 + len(source.plain().sizes)
    axes = {axis % rank for axis in dim or range(rank)}
    if axes != set(range(2, rank)) or source.sizes[0] != source.shape.channels:
        raise Unsupported("only the mean over all rows and columns is supported")
    return call.emit(Average(name=call.name, inputs=(source.name,)))


def average_pool(
    call: Call,
    source: Value,
    kernel_size: Sequence[int],
    stride: Sequence[int] = (),
    padding: Sequence[int] = (0,),
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Value:
    kernel = _pair(kernel_size)
    if ceil_mode or divisor_override or (any(padding) and not count_include_pad):
        raise Unsupported("its divisor is not always its window's area")
    if kernel == source.shape[1:] and not any(padding):
        return adaptive_average(call, source)
    channels = source.shape.channels
    weight = torch.full((channels, 1, *kernel), 1 / prod(kernel))
    return convolution(call, source, weight, None, stride or kernel, padding, groups=channels)


def max_pool(
    call: Call,
    source: Value,
    kernel_size: Sequence[int],
    stride: Sequence[int] = (),
    padding: Sequence[int] = (0,),
    dilation: Sequence[int] = (1,),
    ceil_mode: bool = False,
) -> Value:
    if max(dilation) > 1:
        raise Unsupported("it is dilated")
    layer = Maximum(
        name=call.name,
        inputs=(source.as_map().name,),
        kernel=_pair(kernel_size),
        stride=_pair(stride or kernel_size),
        padding=_pair(padding),
        ceil_mode=ceil_mode,
    )
    return call.emit(layer)
