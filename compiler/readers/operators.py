"""The torch operators that the core can run, each read into a float layer.

A reader takes the call, then the operator's own arguments under ATen's names.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from math import inf
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from compiler.float_graph.layers import HARDSWISH, Activation, Curve, Elementwise, Excite, Join
from compiler.readers import kernels
from compiler.readers.values import Call, Unsupported, Value, as_shape

Operand = Value | Tensor | float


def _elementwise(call: Call, source: Value, **fields: Any) -> Value:
    layer = Elementwise.identity(call.name, source.plain().name, source.shape.channels)
    return call.emit(replace(layer, **fields), source.shape)


def _for_each_channel(call: Call, source: Value, constant: Tensor | float) -> Tensor:
    if call.sizes != source.sizes:
        raise Unsupported("it broadcasts the input")
    spread = torch.as_tensor(constant).float().expand(call.result)
    channels = spread.reshape(len(spread), source.shape.channels, -1)
    if (channels != channels[:1, :, :1]).any():
        raise Unsupported("its constant differs within a channel")
    return channels[0, :, 0].clone()


def batch_norm(
    call: Call,
    source: Value,
    weight: Tensor | None,
    bias: Tensor | None,
    mean: Tensor | None,
    variance: Tensor | None,
    training: bool,
    momentum: float,
    eps: float,
    *_: Any,
) -> Value:
    if training or mean is None or variance is None:
        raise Unsupported("it has no running statistics")
    gain = (variance + eps).rsqrt() * (1 if weight is None else weight)
    offset = (0 if bias is None else bias) - mean * gain
    return _elementwise(call, source.as_map(), weight=gain, bias=offset)


def clamp(call: Call, source: Value, min: Any = None, max: Any = None) -> Value:
    low, high = -inf if min is None else min, inf if max is None else max
    if not isinstance(low, int | float) or not isinstance(high, int | float):
        raise Unsupported("its bounds are tensors")
    return _elementwise(call, source, low=float(low), high=float(high))


def add(call: Call, first: Operand, second: Operand, alpha: float = 1) -> Value:
    if not isinstance(second, Value):
        assert isinstance(first, Value)
        return _elementwise(call, first, bias=_for_each_channel(call, first, second * alpha))
    if not isinstance(first, Value):
        gain = _for_each_channel(call, second, alpha)
        return _elementwise(call, second, weight=gain, bias=_for_each_channel(call, second, first))
    if alpha != 1:
        raise Unsupported("of two tensors only the plain sum is supported")
    source, residual = (second, first) if first.doubled else (first, second)
    residual._replace(doubled=False).plain()
    if source.sizes != residual.sizes or not (residual.doubled or source.shape == residual.shape):
        raise Unsupported("its operands differ in shape")
    inputs = (source.name, residual.name)
    return _elementwise(call, source, inputs=inputs, upsample=residual.doubled)


def subtract(call: Call, first: Operand, second: Operand, alpha: float = 1) -> Value:
    return add(call, first, second, -alpha)


def multiply(call: Call, first: Operand, second: Operand) -> Value:
    for source, factor in ((first, second), (second, first)):
        if not isinstance(source, Value):
            continue
        if not isinstance(factor, Value):
            return _elementwise(call, source, weight=_for_each_channel(call, source, factor))
        gate = next((layer for layer in call.layers if layer.name == factor.name), None)
        if not (isinstance(gate, Activation) and gate.curve.is_gate) or call.sizes != source.sizes:
            continue
        if gate.inputs == (source.name,) and factor.plain().sizes == source.sizes:
            return activation(_self_gated(gate.curve), call, source)
        channels = source.as_map().shape.channels
        is_aligned = len(factor.sizes) == len(source.sizes) and factor.sizes[0] == channels
        if is_aligned and factor.plain().shape == (channels, 1, 1):
            inputs = (source.name, *gate.inputs)
            return call.emit(Excite(name=call.name, inputs=inputs, curve=gate.curve))
    raise Unsupported("one factor must be a sigmoid or hardsigmoid gate for each channel")


def _self_gated(gate: Curve) -> Curve:
    """A swish that the module spells out as a product."""
    return Curve(lambda x: x * gate.function(x), low=gate.low)


def divide(call: Call, first: Operand, second: Operand, rounding_mode: str | None = None) -> Value:
    if isinstance(second, Value) or rounding_mode:
        raise Unsupported("only plain division by a constant is supported")
    return multiply(call, first, 1 / second)


def activation(curve: Curve, call: Call, source: Value) -> Value:
    layer = Activation(name=call.name, inputs=(source.plain().name,), curve=curve)
    return call.emit(layer, source.shape)


def leaky_relu(call: Call, source: Value, negative_slope: float = 0.01) -> Value:
    curve = Curve(partial(functional.leaky_relu, negative_slope=negative_slope))
    return activation(curve, call, source)


def concatenate(call: Call, sources: Sequence[Value | Tensor], dim: int = 0) -> Value:
    values = [source.as_map() for source in sources if isinstance(source, Value)]
    if dim % len(call.result) != 1 or len(values) != len(sources):
        raise Unsupported("only computed tensors can be joined, and only by channel")
    return call.emit(Join(name=call.name, inputs=tuple(value.name for value in values)))


def upsample(call: Call, source: Value, *_: Any) -> Value:
    rows, columns = as_shape(call.sizes)[1:]
    if call.sizes == source.as_map().sizes:
        return source
    if ((rows + 1) // 2, (columns + 1) // 2) != source.shape[1:]:
        raise Unsupported("only doubling is supported")
    return source._replace(sizes=call.sizes, doubled=True)


def pad(
    call: Call, source: Value, widths: Sequence[int], mode: str = "constant", value: Any = None
) -> Value:
    left, right, top, bottom, *others = *widths, 0, 0
    if len(source.sizes) < 3:
        others = list(widths[2:])
    if mode != "constant" or value or any(others) or min(widths) < 0 or len(source.sizes) < 2:
        raise Unsupported("only rows and columns of zeros can be added")
    return source.as_map()._replace(sizes=call.sizes, padding=(left, right, top, bottom))


def reshape(call: Call, source: Value, *_: Any, **__: Any) -> Value:
    return source if call.sizes == source.sizes else source.plain()._replace(sizes=call.sizes)


def expand(call: Call, source: Value, *_: Any, **__: Any) -> Value:
    """Squeeze-and-excite blocks spread their gate before the product, which alone can take it."""
    if call.sizes != source.sizes and source.as_map().shape != (call.sizes[0], 1, 1):
        raise Unsupported("only a gate can be expanded")
    return source._replace(sizes=call.sizes)


def dropout(call: Call, source: Value, probability: float, train: bool) -> Value:
    if train and probability:
        raise Unsupported("it drops values even in evaluation mode")
    return source


RESHAPES = "alias clone contiguous detach flatten reshape squeeze unflatten unsqueeze view view_as"

OPERATORS: dict[str, Callable[..., Value]] = {
    "conv1d": kernels.convolution,
    "conv2d": kernels.convolution,
    "linear": kernels.linear,
    "adaptive_avg_pool1d": kernels.adaptive_average,
    "adaptive_avg_pool2d": kernels.adaptive_average,
    "avg_pool2d": kernels.average_pool,
    "mean": kernels.mean,
    "max_pool2d": kernels.max_pool,
    "batch_norm": batch_norm,
    "relu": partial(clamp, min=0),
    "relu6": partial(clamp, min=0, max=6),
    "hardtanh": lambda call, source, min_val=-1, max_val=1: clamp(call, source, min_val, max_val),
    "clamp": clamp,
    "hardswish": partial(activation, HARDSWISH),
    "hardsigmoid": partial(activation, Curve(functional.hardsigmoid, -3, 3, is_gate=True)),
    "sigmoid": partial(activation, Curve(torch.sigmoid, -8, 8, is_gate=True)),
    "silu": partial(activation, Curve(functional.silu, low=-9)),
    "leaky_relu": leaky_relu,
    "add": add,
    "sub": subtract,
    "mul": multiply,
    "div": divide,
    "cat": concatenate,
    "concat": concatenate,
    "upsample_nearest2d": upsample,
    "pad": pad,
    "expand": expand,
    "expand_as": expand,
    "dropout": dropout,
    "feature_dropout": dropout,
    **dict.fromkeys(RESHAPES.split(), reshape),
}
