"""How a picture's bytes become the numbers that a model takes."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from math import isfinite

import torch
from torch import Tensor

from compiler.errors import UserError


@dataclass(frozen=True)
class Preparation:
    """The model takes ``(pixel - mean) / std``, with pixels from 0 to 255.

    Each has one value, or one for each channel in the model's own order.
    """

    mean: Sequence[float]
    std: Sequence[float]
    bgr: bool = False

    def __post_init__(self) -> None:
        if not all(map(isfinite, (*self.mean, *self.std))) or min(self.std, default=0) <= 0:
            raise UserError("--mean must be finite, and --std above 0")

    @classmethod
    def from_shares(cls, mean: Iterable[float], std: Iterable[float]) -> "Preparation":
        """From values for pixels of 0 to 1, as torchvision and timm state them."""
        return cls([255 * float(x) for x in mean], [255 * float(x) for x in std])

    def __str__(self) -> str:
        mean, std = (" ".join(f"{x:g}" for x in values) for values in (self.mean, self.std))
        return f"{'BGR' if self.bgr else 'RGB'} pixels, less {mean}, over {std}"

    def tensors(self, channels: int) -> tuple[Tensor, Tensor]:
        """The mean and the deviation, each of (channels, 1, 1)."""
        for option, values in ("--mean", self.mean), ("--std", self.std):
            if len(values) not in (1, channels):
                raise UserError(
                    f"{option} takes one value, or one for each of the model's {channels} "
                    f"channels, not {len(values)}"
                )
        mean, std = (torch.tensor(x, dtype=torch.float32) for x in (self.mean, self.std))
        return mean.expand(channels).view(-1, 1, 1), std.expand(channels).view(-1, 1, 1)

    def __call__(self, pixels: Tensor) -> Tensor:
        """The model's input, from RGB or grey bytes of (channels, rows, columns)."""
        mean, std = self.tensors(len(pixels))
        return ((pixels.flip(0) if self.bgr else pixels).float() - mean) / std
