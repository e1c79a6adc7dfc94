"""The number type that the compiler works in."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch


@contextmanager
def plain_floats() -> Iterator[None]:
    """Float32 with no gradients, whatever the caller has set."""
    before = torch.get_default_dtype()
    torch.set_default_dtype(torch.float32)
    try:
        with torch.inference_mode(False), torch.no_grad(), torch.autocast("cpu", enabled=False):
            yield
    finally:
        torch.set_default_dtype(before)
