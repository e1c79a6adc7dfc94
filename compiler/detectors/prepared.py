"""Detectors that are calibrated on, and then take, the very floats that their model took."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from compiler.errors import UserError
from compiler.preparation import Preparation
from compiler.readers.reading import Reading

SLACK = 0.5
"""As a share of the range. Resampling overshoots a little; a wrong preparation goes far."""


@dataclass(frozen=True, kw_only=True)
class Prepared:
    """How those floats become the bytes that the core takes."""

    sizes: tuple[int, ...]
    channels_last: bool
    preparation: Preparation
    is_known: bool
    """Whether the bytes are a picture's own. Otherwise they only span the calibration's range."""

    @classmethod
    def of(cls, batch: Tensor, reading: Reading, preparation: Preparation | None) -> "Prepared":
        low, high = min(float(batch.min()), 0), max(float(batch.max()), 0)
        std = 255 / (high - low or 1)
        return cls(
            sizes=tuple(batch.shape[1:]),
            channels_last=reading.channels_last,
            preparation=preparation or Preparation((round(-low * std),), (std,)),
            is_known=preparation is not None,
        )

    @classmethod
    def loaded(cls, *, preparation: dict[str, Any], **fields: Any) -> "Prepared":
        return cls(preparation=Preparation(**preparation), **fields)

    def pixels(self, inputs: Tensor) -> list[Tensor]:
        """Bytes of (channels, rows, columns) for each of a batch, or for one input."""
        if self.sizes not in (inputs.shape, inputs.shape[1:]) or len(self.sizes) != 3:
            raise UserError(
                f"the detector was compiled for a batch of inputs of {self.sizes}, "
                f"and was given {tuple(inputs.shape)}"
            )
        batch = inputs.reshape(-1, *self.sizes)
        batch = batch.movedim(-1, 1) if self.channels_last else batch
        mean, std = self.preparation.tensors(batch.shape[1])
        real = batch * std + mean
        if ((real / 255 - 0.5).abs() > 0.5 + SLACK).any():
            low, high = float((-mean / std).min()), float(((255 - mean) / std).max())
            raise UserError(
                f"the model takes inputs from {low:.3g} to {high:.3g}, and was given "
                f"{float(batch.min()):.3g} to {float(batch.max()):.3g}: prepare them as in training"
            )
        pixels = real.round().clamp(0, 255).to(torch.uint8)
        return list(pixels.flip(1) if self.preparation.bgr else pixels)
