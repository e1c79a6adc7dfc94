"""Dense convolutions and linear layers."""

from collections.abc import Sequence

import torch
from torch.nn import functional


def pointwise(
    source: torch.Tensor,
    zeros: torch.Tensor,
    weight: torch.Tensor,
    bias: torch.Tensor,
    stride: int,
    padding: Sequence[int],
) -> torch.Tensor:
    """The int32 sums of a dense convolution of ``source - zeros``, which is padded with 0."""
    channels, _, kernel_rows, kernel_columns = weight.shape
    # Whole numbers are exact in float32 up to 2**24, which 512 products cannot pass.
    terms = 512
    centred = functional.pad(source.float() - zeros.view(-1, 1, 1), list(padding))
    windows = centred.unfold(1, kernel_rows, stride).unfold(2, kernel_columns, stride)
    rows, columns = windows.shape[1:3]
    patches = windows.permute(0, 3, 4, 1, 2).reshape(-1, rows * columns)
    sums = bias.view(-1, 1)
    for weights, values in zip(
        weight.flatten(1).split(terms, 1), patches.split(terms), strict=True
    ):
        sums = sums + (weights.float() @ values).int()
    return sums.view(channels, rows, columns)


def upsample(source: torch.Tensor, size: Sequence[int]) -> torch.Tensor:
    """Double by nearest neighbour, then crop to ``size``."""
    return source.repeat_interleave(2, 1).repeat_interleave(2, 2)[:, : size[0], : size[1]]
