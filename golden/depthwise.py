"""Depthwise convolutions."""

from collections.abc import Sequence

import torch
from torch.nn import functional


@torch.autocast("cpu", enabled=False)
def depthwise(
    source: torch.Tensor,
    zero: int,
    weight: torch.Tensor,
    bias: torch.Tensor,
    stride: int,
    padding: Sequence[int],
    dilation: int = 1,
) -> torch.Tensor:
    """The int32 sums of a depthwise convolution of ``source - zero``, which is padded with 0."""
    # A kernel's few products stay far below 2**24, so float32 is exact.
    centred = functional.pad(source.float() - zero, list(padding))
    sums = functional.conv2d(centred, weight.float(), None, stride, 0, dilation, len(weight))
    return sums.int() + bias.view(-1, 1, 1)
