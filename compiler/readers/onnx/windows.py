"""ONNX's operators on rows and columns, in torch: convolutions, pooling, padding and resizing."""

from collections.abc import Callable, Sequence
from math import inf
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from compiler.readers.onnx.operators import Node, numbers, within_limit

Sizes = Sequence[int]


class Window:
    """The attributes that convolutions and poolings share, with their defaults filled in."""

    def __init__(
        self,
        x: Tensor,
        kernel_shape: Sizes,
        strides: Sizes = (),
        dilations: Sizes = (),
        pads: Sizes = (),
        auto_pad: str = "NOTSET",
    ) -> None:
        self.rank = rank = len(kernel_shape)
        self.kernel = list(kernel_shape)
        self.stride, self.dilation = list(strides or [1] * rank), list(dilations or [1] * rank)
        self.spans = [(k - 1) * gap + 1 for k, gap in zip(self.kernel, self.dilation, strict=True)]
        self.before, self.after = list(pads[:rank] or [0] * rank), list(pads[rank:] or [0] * rank)
        if auto_pad.startswith("SAME"):
            sides = zip(x.shape[2:], self.stride, self.spans, strict=True)
            self.share([max(span - 1 - (n - 1) % step, 0) for n, step, span in sides], auto_pad)

    def share(self, totals: Sizes, auto_pad: str) -> None:
        self.before = [(n + (auto_pad != "SAME_UPPER")) // 2 for n in totals]
        self.after = [n - first for n, first in zip(totals, self.before, strict=True)]

    @property
    def widths(self) -> list[int]:
        """As ``pad`` takes them."""
        return _last_axis_first(self.before, self.after)

    @property
    def is_even(self) -> bool:
        """Whether torch's pooling takes this padding."""
        pairs = zip(self.before, self.kernel, strict=True)
        return self.before == self.after and all(2 * pad <= size for pad, size in pairs)


def _last_axis_first(before: Sizes, after: Sizes) -> list[int]:
    return [n for pair in reversed([*zip(before, after, strict=True)]) for n in pair]


def convolution(
    node: Node,
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    group: int = 1,
    kernel_shape: Sizes = (),
    **options: Any,
) -> Tensor:
    window = Window(x, weight.shape[2:], **options)
    if window.before != window.after:
        x, window.before = functional.pad(x, window.widths), [0] * window.rank
    within_limit([n + 2 * pad for n, pad in zip(x.shape[2:], window.before, strict=True)])
    return torch.convolution(
        x,
        weight,
        bias,
        window.stride,
        window.before,
        window.dilation,
        False,
        [0] * window.rank,
        group,
    )


def transposed_convolution(
    node: Node,
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    group: int = 1,
    kernel_shape: Sizes = (),
    output_padding: Sizes = (),
    output_shape: Sizes = (),
    **options: Any,
) -> Tensor:
    window = Window(x, weight.shape[2:], **options)
    stride, auto_pad = torch.tensor(window.stride), options.get("auto_pad", "NOTSET")
    sides, extra = torch.tensor(x.shape[2:]), torch.tensor(output_padding or [0] * window.rank)
    full = (sides - 1) * stride + torch.tensor(window.spans) + extra
    if output_shape or auto_pad.startswith("SAME"):
        wanted = torch.tensor(output_shape[-window.rank :]) if output_shape else sides * stride
        window.share((full - wanted).tolist(), auto_pad)
    before, after = torch.tensor(window.before), torch.tensor(window.after)
    within_limit(full.tolist())
    # Torch crops both ends alike, and can then give a little of the far end back.
    even = before.minimum(after + stride - 1 - extra)
    back = (extra + even - after).relu()
    y = torch.convolution(
        x, weight, bias, window.stride, even.tolist(), window.dilation, True, back.tolist(), group
    )
    for axis, (start, size) in enumerate(zip(before - even, full - before - after, strict=True), 2):
        y = y.narrow(axis, int(start), int(size))
    return y


def max_pool(
    node: Node, x: Tensor, ceil_mode: int = 0, storage_order: int = 0, **options: Any
) -> Tensor:
    window = Window(x, **options)
    if not window.is_even:
        x, window.before = functional.pad(x, window.widths, value=-inf), [0] * window.rank
    pool = getattr(functional, f"max_pool{window.rank}d")
    return pool(x, window.kernel, window.stride, window.before, window.dilation, bool(ceil_mode))


def average_pool(
    node: Node, x: Tensor, ceil_mode: int = 0, count_include_pad: int = 0, **options: Any
) -> Tensor:
    window = Window(x, **options)
    if max(window.dilation) > 1:
        raise ValueError("it is dilated")
    if not window.is_even:
        if count_include_pad:
            x, window.before = functional.pad(x, window.widths), [0] * window.rank
        else:
            # Rounding up adds what the far side has more, and leaves it out of the count.
            ceil_mode = 1
    pool = getattr(functional, f"avg_pool{window.rank}d")
    return pool(
        x, window.kernel, window.stride, window.before, bool(ceil_mode), bool(count_include_pad)
    )


def pad(
    node: Node, x: Tensor, pads: Any, value: Any = None, axes: Any = None, mode: str = "constant"
) -> Tensor:
    pads, before, after = numbers(pads), [0] * x.dim(), [0] * x.dim()
    for index, axis in enumerate(numbers(axes) or range(x.dim())):
        before[axis], after[axis] = pads[index], pads[len(pads) // 2 + index]
    within_limit([sum(sizes) for sizes in zip(before, x.shape, after, strict=True)])
    if not any(pads):
        return x
    if mode == "constant":
        return functional.pad(x, _last_axis_first(before, after), value=float(value or 0))
    mode = {"edge": "replicate", "wrap": "circular"}.get(mode, mode)
    return functional.pad(x, _last_axis_first(before[2:], after[2:]), mode)


_SOURCES: dict[str, Callable[[Tensor, float, int], Tensor]] = {
    "asymmetric": lambda x, scale, _: x / scale,
    "half_pixel": lambda x, scale, _: (x + 0.5) / scale - 0.5,
    "half_pixel_symmetric": lambda x, scale, _: (x + 0.5) / scale - 0.5,
    "pytorch_half_pixel": lambda x, scale, _: ((x + 0.5) / scale - 0.5) * (len(x) > 1),
    "tf_half_pixel_for_nn": lambda x, scale, _: (x + 0.5) / scale,
    "align_corners": lambda x, _, side: x * (side - 1) / max(len(x) - 1, 1),
}
"""Where each new pixel lies among the old, from its index, the scale and the old side."""

_NEAREST: dict[str, Callable[[Tensor], Tensor]] = {
    "floor": torch.floor,
    "ceil": torch.ceil,
    "round_prefer_floor": lambda x: (x - 0.5).ceil(),
    "round_prefer_ceil": lambda x: (x + 0.5).floor(),
}


def resize(
    node: Node,
    x: Tensor,
    *inputs: Tensor | None,
    mode: str = "nearest",
    coordinate_transformation_mode: str = "half_pixel",
    nearest_mode: str = "round_prefer_floor",
    axes: Sizes = (),
    **_: Any,
) -> Tensor:
    placing = coordinate_transformation_mode
    if node.opset < 11:
        inputs, placing, nearest_mode = (None, *inputs), "asymmetric", "floor"
    given_scales, given_sizes = map(numbers, (*inputs, None)[1:3])
    scales, sizes = [1.0] * x.dim(), list(x.shape)
    for index, axis in enumerate(axes or range(x.dim())):
        sizes[axis] = (
            given_sizes[index] if given_sizes else int(x.shape[axis] * given_scales[index])
        )
        scales[axis] = sizes[axis] / x.shape[axis] if given_sizes else given_scales[index]
    within_limit(sizes)
    if mode != "nearest":
        if mode != "linear" or x.dim() != 4 or placing in ("asymmetric", "tf_half_pixel_for_nn"):
            raise ValueError(f"resizing by {mode}, {placing} is not supported")
        return functional.interpolate(x, sizes[2:], None, "bilinear", placing == "align_corners")
    for axis, side in enumerate(x.shape):
        if axis and sizes[axis] != side:
            places = _SOURCES[placing](torch.arange(sizes[axis]), scales[axis], side)
            x = x.index_select(axis, _NEAREST[nearest_mode](places).clamp(0, side - 1).long())
    return x


def depth_to_space(node: Node, x: Tensor, blocksize: int, mode: str = "DCR") -> Tensor:
    if mode == "DCR":
        x = x.unflatten(1, (blocksize**2, -1)).transpose(1, 2).flatten(1, 2)
    return functional.pixel_shuffle(x, blocksize)


def space_to_depth(node: Node, x: Tensor, blocksize: int) -> Tensor:
    x = functional.pixel_unshuffle(x, blocksize)
    return x.unflatten(1, (-1, blocksize**2)).transpose(1, 2).flatten(1, 2)


WINDOWS: dict[str, Callable[..., Any]] = {
    "AveragePool": average_pool,
    "Conv": convolution,
    "ConvTranspose": transposed_convolution,
    "DepthToSpace": depth_to_space,
    "GlobalAveragePool": lambda _, x: x.mean(list(range(2, x.dim())), keepdim=True),
    "GlobalMaxPool": lambda _, x: x.amax(list(range(2, x.dim())), keepdim=True),
    "MaxPool": max_pool,
    "Pad": pad,
    "Resize": resize,
    "SpaceToDepth": space_to_depth,
    "Upsample": resize,
}
