"""Max pooling over a sliding window."""

from collections.abc import Sequence

import torch
from torch.nn import functional


def max_pool(
    source: torch.Tensor,
    kernel: Sequence[int],
    stride: Sequence[int],
    padding: Sequence[int],
    ceil_mode: bool,
) -> torch.Tensor:
    """The largest byte in each window. Padding never wins."""
    pooled = functional.max_pool2d(
        source.float(), list(kernel), list(stride), list(padding), ceil_mode=ceil_mode
    )
    return pooled.to(torch.uint8)
