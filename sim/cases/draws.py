"""Random tensors for the box engine's cases."""

import random

import torch


def integers(rng: random.Random, low: int, high: int, *size: int) -> torch.Tensor:
    return torch.randint(
        low, high, size, generator=torch.Generator().manual_seed(rng.getrandbits(32))
    )


def random_bytes(rng: random.Random, *size: int, values: int = 256) -> torch.Tensor:
    """Few ``values`` make many ties."""
    return (integers(rng, 0, values, *size) * (255 // max(values - 1, 1))).to(torch.uint8)
