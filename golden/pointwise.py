"""Dense convolutions and linear layers."""

from collections.abc import Sequence

import torch
from torch.nn import functional


@torch.autocast("cpu", enabled=False)
def pointwise(
    source: torch.Tensor,
    zeros: torch.Tensor,
    weight: torch.Tensor,
    bias: torch.Tensor,
    stride: int,
    padding: Sequence[int],
    dilation: int = 1,
    groups: int = 1,
) -> torch.Tensor:
    """The int32 sums of a convolution of ``source - zeros``, which is padded with 0."""
    # Whole numbers are exact in float32 up to 2**24, which 512 products cannot pass.
    terms = 512
    centred = functional.pad(source.float() - zeros.view(-1, 1, 1), list(padding))
    seen = windows(centred, weight.shape[2:], stride, dilation)
    rows, columns = seen.shape[-2:]
    patches = seen.reshape(groups, -1, rows * columns)
    matrices = weight.reshape(groups, len(weight) // groups, -1)
    sums = bias.view(groups, -1, 1)
    for weights, values in zip(matrices.split(terms, 2), patches.split(terms, 1), strict=True):
        sums = sums + (weights.float() @ values).int()
    return sums.view(-1, rows, columns)


def windows(
    source: torch.Tensor, kernel: Sequence[int], stride: int, dilation: int
) -> torch.Tensor:
    """A view of (channels, kernel rows, kernel columns, rows, columns)."""
    for axis, size in enumerate(kernel, 1):
        source = source.unfold(axis, (size - 1) * dilation + 1, stride)
    return source[..., ::dilation, ::dilation].permute(0, 3, 4, 1, 2)


def upsample(source: torch.Tensor, size: Sequence[int]) -> torch.Tensor:
    """Double by nearest neighbour, then crop to ``size``."""
    return source.repeat_interleave(2, 1).repeat_interleave(2, 2)[:, : size[0], : size[1]]
