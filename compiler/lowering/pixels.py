"""How the host arranges a picture for the first convolution. It moves bytes and does no sums."""

from dataclasses import dataclass, replace
from itertools import product

import torch
from torch.nn import functional

from compiler.graph import Shape
from compiler.lowering.layout import ceil_div
from compiler.ops.convolution import Conv

FEW_CHANNELS = 4


def wants_patches(op: Conv) -> bool:
    """Whether a convolution that reads a graph's input cannot, or should not, read it as it is."""
    return bool(op.channel_zeros) or op.stride > 2 or op.weight.shape[1] <= FEW_CHANNELS


@dataclass(frozen=True)
class Patches:
    """The input as one patch of pixels for each stride, which fills lanes that would be idle.

    The border is filled with the zero points, so the convolution needs no padding or stride.
    """

    op: Conv
    height: int
    width: int

    @classmethod
    def best(cls, op: Conv, lanes: int) -> "Patches":
        """The fewest words to load, and then the fewest cycles."""
        _, channels, *kernel = op.weight.shape

        def cost(size: tuple[int, ...]) -> tuple[int, int]:
            positions = ceil_div(kernel[0], size[0]) * ceil_div(kernel[1], size[1])
            return ceil_div(channels * size[0] * size[1], lanes), positions

        # A patch either tiles the picture or spans the whole kernel.
        return cls(op, *min(product(*((min(op.stride, k), k) for k in kernel)), key=cost))

    def convolution(self, source: str) -> Conv:
        """The same layer, reading the patches under the name ``source``."""
        op = self.op
        _, _, rows, columns = op.weight.shape
        weight = functional.pad(op.weight, (0, -columns % self.width, 0, -rows % self.height))
        weight = weight.unflatten(3, (-1, self.width)).unflatten(2, (-1, self.height))
        offsets = (op.weight.long().sum((2, 3)) * self._zeros()).sum(1)
        return replace(
            op,
            inputs=(source, *op.inputs[1:]),
            weight=weight.permute(0, 1, 3, 5, 2, 4).flatten(1, 3),
            bias=op.bias - offsets,
            stride=1,
            padding=(0, 0, 0, 0),
            input_zero=0,
            channel_zeros=(),
        )

    def shape(self, source: Shape) -> Shape:
        _, rows, columns = self.op.shape(source)
        return Shape(
            source.channels * self.height * self.width,
            rows + ceil_div(self.op.weight.shape[2], self.height) - 1,
            columns + ceil_div(self.op.weight.shape[3], self.width) - 1,
        )

    def arrange(self, value: torch.Tensor) -> torch.Tensor:
        stride, (left, _, top, _) = self.op.stride, self.op.padding
        channels, rows, columns = self.shape(Shape(*value.shape))
        size = (rows - 1) * stride + self.height, (columns - 1) * stride + self.width
        padded = self._zeros().to(torch.uint8).view(-1, 1, 1).repeat(1, *size)
        inside = padded[:, top : top + value.shape[1], left : left + value.shape[2]]
        inside.copy_(value[:, : inside.shape[1], : inside.shape[2]])
        patches = padded.unfold(1, self.height, stride).unfold(2, self.width, stride)
        return patches.permute(0, 3, 4, 1, 2).reshape(channels, rows, columns)

    def _zeros(self) -> torch.Tensor:
        zeros = self.op.channel_zeros or (self.op.input_zero,)
        return torch.tensor(zeros).expand(self.op.weight.shape[1])
