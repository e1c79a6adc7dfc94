"""ONNX's operators on elements and shapes, in torch.

Each takes its node, then its inputs, then its attributes. Later opsets turned many attributes into
inputs of the same name, so one signature serves both.
"""

from collections.abc import Callable, Sequence
from functools import partial, reduce
from math import prod
from typing import Any, NamedTuple

import numpy as np
import onnx
import torch
from torch import Tensor
from torch.nn import functional

from compiler.errors import UserError

MAX_VALUES = 1 << 27


class Node(NamedTuple):
    opset: int
    outputs: int
    maker: str
    """The operator that made its first input."""
    batch: int
    """The batch that the file was exported for. It is read with one."""


def as_tensor(stored: onnx.TensorProto) -> Tensor:
    array = onnx.numpy_helper.to_array(stored)
    return torch.from_numpy(array.astype(_widened(stored.data_type)))


def _widened(data_type: int) -> np.dtype[Any]:
    """All floats are read as float32, and all other numbers as int64 but bytes, which mark QDQ."""
    kind = onnx.helper.tensor_dtype_to_np_dtype(data_type)
    if kind in (np.bool_, np.uint8, np.int8):
        return kind
    return np.dtype(np.int64 if "int" in kind.name else np.float32)


def numbers(values: Any) -> list[Any]:
    return (
        []
        if values is None
        else values.flatten().tolist()
        if isinstance(values, Tensor)
        else values
    )


def within_limit(sizes: Sequence[int]) -> Sequence[int]:
    if prod(sizes) > MAX_VALUES:
        raise UserError(f"the file makes a tensor of {tuple(sizes)}, over {MAX_VALUES:,} values")
    return sizes


def cast(node: Node, x: Tensor, to: int, **_: Any) -> Tensor:
    return x.to(torch.from_numpy(np.empty(0, _widened(to))).dtype)


def constant(node: Node, **value: Any) -> Tensor:
    return torch.as_tensor(*value.values())


def reshape(node: Node, x: Tensor, shape: Tensor, allowzero: int = 0) -> Tensor:
    sizes = [
        x.shape[n] if size == 0 and not allowzero else size for n, size in enumerate(numbers(shape))
    ]
    if x.shape[:1] == (1,) and sizes and sizes[0] > 0 and sizes[0] % node.batch == 0:
        sizes[0] //= node.batch
    return x.reshape(sizes)


def unsqueeze(node: Node, x: Tensor, axes: Any) -> Tensor:
    axes = numbers(axes)
    return reduce(torch.unsqueeze, sorted(axis % (x.dim() + len(axes)) for axis in axes), x)


def split(
    node: Node, x: Tensor, split: Any = None, axis: int = 0, num_outputs: int = 0
) -> tuple[Tensor, ...]:
    return tuple(x.split(numbers(split) or -(-x.shape[axis] // node.outputs), axis))


def split_to_sequence(
    node: Node, x: Tensor, split: Tensor | None = None, axis: int = 0, keepdims: int = 1
) -> list[Tensor]:
    if split is None:
        return list(x.split(1, axis) if keepdims else x.unbind(axis))
    return list(x.split(split.tolist(), axis))


def take_slice(
    node: Node, x: Tensor, starts: Any, ends: Any, axes: Any = None, steps: Any = None
) -> Tensor:
    starts, ends = numbers(starts), numbers(ends)
    axes, steps = numbers(axes) or range(len(starts)), numbers(steps) or [1] * len(starts)
    for axis, *bounds in zip(axes, starts, ends, steps, strict=True):
        chosen = range(x.shape[axis])[slice(*bounds)]
        if chosen.step < 0:
            x = x.index_select(axis, torch.tensor(chosen, dtype=torch.long))
        else:
            x = x[(slice(None),) * (axis % x.dim()) + (slice(*bounds),)]
    return x


def gather(node: Node, x: Tensor, indices: Tensor, axis: int = 0) -> Tensor:
    return x[(slice(None),) * (axis % x.dim()) + (indices.long(),)]


def scatter(
    node: Node, x: Tensor, indices: Tensor, updates: Tensor, reduction: str = "none"
) -> Tensor:
    if reduction not in ("none", "add"):
        raise ValueError(f"its reduction is {reduction}")
    return x.index_put(indices.unbind(-1), updates, reduction == "add")


def expand(node: Node, x: Tensor, shape: Tensor) -> Tensor:
    return x.expand(within_limit(torch.broadcast_shapes(x.shape, numbers(shape))))


def tile(node: Node, x: Tensor, repeats: Tensor) -> Tensor:
    within_limit([x.numel(), *numbers(repeats)])
    return x.repeat(numbers(repeats))


def count(node: Node, start: Tensor, limit: Tensor, delta: Tensor) -> Tensor:
    within_limit([int((limit - start) / delta)])
    return torch.arange(start.item(), limit.item(), delta.item())


def filled(node: Node, shape: Tensor, value: Tensor | None = None) -> Tensor:
    return torch.full(within_limit(numbers(shape)), 0.0 if value is None else value.item())


def divide(node: Node, x: Tensor, y: Tensor) -> Tensor:
    return x / y if x.is_floating_point() else x.div(y, rounding_mode="trunc")


def clip(node: Node, x: Tensor, min: Any = None, max: Any = None) -> Tensor:
    bounds = [bound.item() if isinstance(bound, Tensor) else bound for bound in (min, max)]
    return x if bounds == [None, None] else x.clamp(*bounds)


def prelu(node: Node, x: Tensor, slope: Tensor) -> Tensor:
    return torch.ops.aten._prelu_kernel(x, slope)


def softmax(
    function: Callable[..., Tensor], node: Node, x: Tensor, axis: int | None = None
) -> Tensor:
    if node.opset >= 13:
        return function(x, -1 if axis is None else axis)
    return function(x.flatten(1 if axis is None else axis), -1).reshape(x.shape)


def reduction(
    function: Callable[..., Tensor],
    node: Node,
    x: Tensor,
    axes: Any = None,
    keepdims: int = 1,
    noop_with_empty_axes: int = 0,
) -> Tensor:
    if noop_with_empty_axes and not numbers(axes):
        return x
    return function(x, dim=numbers(axes) or list(range(x.dim())), keepdim=bool(keepdims))


def gemm(
    node: Node,
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    alpha: float = 1,
    beta: float = 1,
    transA: int = 0,
    transB: int = 0,
) -> Tensor:
    a, b = a.T if transA else a, b.T if transB else b
    return torch.addmm(torch.zeros(()) if c is None else c, a, b, alpha=alpha, beta=beta)


def batch_norm(
    node: Node,
    x: Tensor,
    *statistics: Tensor,
    epsilon: float = 1e-5,
    training_mode: int = 0,
    **_: Any,
) -> Tensor:
    scale, bias, mean, variance = statistics
    return functional.batch_norm(x, mean, variance, scale, bias, bool(training_mode), eps=epsilon)


def _plain(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda _, *inputs, **options: function(*inputs, **options)


_SAME_IN_TORCH = """Abs Acos Acosh Add Asin Asinh Atan Atanh Ceil Cos Cosh Erf Exp Floor Greater
Less Log MatMul Mul Neg Pow Reciprocal Relu Round Sigmoid Sign Sin Sinh Sqrt Sub Tan Tanh Where"""

_SIMPLE: dict[str, Callable[..., Any]] = {
    **{name: getattr(torch, name.lower()) for name in _SAME_IN_TORCH.split()},
    "Equal": torch.eq,
    "GreaterOrEqual": torch.ge,
    "LessOrEqual": torch.le,
    "And": torch.logical_and,
    "Or": torch.logical_or,
    "Not": torch.logical_not,
    "Mod": lambda x, y, fmod=0: x.fmod(y) if fmod else x.remainder(y),
    "Sum": lambda *xs: reduce(torch.add, xs),
    "Mean": lambda *xs: reduce(torch.add, xs) / len(xs),
    "Min": lambda *xs: reduce(torch.minimum, xs),
    "Max": lambda *xs: reduce(torch.maximum, xs),
    "LeakyRelu": lambda x, alpha=0.01: functional.leaky_relu(x, alpha),
    "Elu": lambda x, alpha=1.0: functional.elu(x, alpha),
    "Celu": lambda x, alpha=1.0: functional.celu(x, alpha),
    "Selu": lambda x, alpha=1.6732632, gamma=1.050701: gamma * functional.elu(x, alpha),
    "ThresholdedRelu": lambda x, alpha=1.0: functional.threshold(x, alpha, 0),
    "HardSigmoid": lambda x, alpha=0.2, beta=0.5: (x * alpha + beta).clamp(0, 1),
    "Swish": lambda x, alpha=1.0: x * (x * alpha).sigmoid(),
    "HardSwish": functional.hardswish,
    "Gelu": functional.gelu,
    "Mish": functional.mish,
    "Softplus": functional.softplus,
    "Softsign": functional.softsign,
    "Identity": lambda x: x,
    "Dropout": lambda x, *_, **__: x,
    "CastLike": lambda x, other, **_: x.to(other.dtype),
    "Shape": lambda x, start=0, end=None: torch.tensor(x.shape[start:end], dtype=torch.long),
    "Size": lambda x: torch.tensor(x.numel()),
    "Flatten": lambda x, axis=1: x.reshape(prod(x.shape[:axis]), -1),
    "Squeeze": lambda x, axes=None: x.squeeze(numbers(axes)) if numbers(axes) else x.squeeze(),
    "Transpose": lambda x, perm=None: x.permute(perm or list(range(x.dim()))[::-1]),
    "Concat": lambda *xs, axis: torch.cat(xs, axis),
    "SequenceAt": lambda sequence, position: sequence[int(position)],
    "ReduceProd": lambda x, axes=None, keepdims=1, **_: reduce(
        partial(torch.prod, keepdim=bool(keepdims)),
        sorted((axis % x.dim() for axis in numbers(axes) or range(x.dim())), reverse=True),
        x,
    ),
}

OPERATORS: dict[str, Callable[..., Any]] = {
    **{name: _plain(function) for name, function in _SIMPLE.items()},
    "BatchNormalization": batch_norm,
    "Cast": cast,
    "Clip": clip,
    "Constant": constant,
    "ConstantOfShape": filled,
    "Div": divide,
    "Expand": expand,
    "Gather": gather,
    "Gemm": gemm,
    "LogSoftmax": partial(softmax, torch.log_softmax),
    "PRelu": prelu,
    "Range": count,
    "ReduceL2": partial(reduction, torch.linalg.vector_norm),
    "ReduceMax": partial(reduction, torch.amax),
    "ReduceMean": partial(reduction, torch.mean),
    "ReduceMin": partial(reduction, torch.amin),
    "ReduceSum": partial(reduction, torch.sum),
    "Reshape": reshape,
    "ScatterND": scatter,
    "Slice": take_slice,
    "Softmax": partial(softmax, torch.softmax),
    "Split": split,
    "SplitToSequence": split_to_sequence,
    "Tile": tile,
    "Unsqueeze": unsqueeze,
}
