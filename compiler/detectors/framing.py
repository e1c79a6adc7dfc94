"""How a picture becomes a detector's inputs: torchvision's resizing and padding, on bytes."""

from dataclasses import dataclass

import torch
from torch.nn import functional
from torchvision.models.detection.transform import GeneralizedRCNNTransform

from compiler.box_lists import IMAGE_SIZE_SHAPE, pack_image_size
from compiler.errors import UserError
from compiler.graph import Shape

IMAGE = "image"
IMAGE_SIZE = "image_size"


@dataclass(frozen=True, kw_only=True)
class Framing:
    min_size: int
    max_size: int
    fixed_size: tuple[int, int] | None
    """Width, then height."""
    multiple: int
    background: tuple[int, ...]
    """The colour of the padding."""
    frame: tuple[int, int] | None = None
    """If given, the width and height that every picture is fitted into, before ``multiple``."""

    @classmethod
    def of(cls, transform: GeneralizedRCNNTransform) -> "Framing":
        return cls(
            min_size=transform.min_size[-1],
            max_size=transform.max_size,
            fixed_size=transform.fixed_size,
            multiple=transform.size_divisible,
            background=tuple(round(float(mean) * 255) for mean in transform.image_mean),
        )

    @property
    def channels(self) -> int:
        return len(self.background)

    def resized(self, height: int, width: int) -> tuple[int, int]:
        if self.fixed_size:
            return self.fixed_size[1], self.fixed_size[0]
        scale = min(self.min_size / min(height, width), self.max_size / max(height, width))
        if self.frame:
            scale = min(self.frame[0] / width, self.frame[1] / height)
            return max(round(height * scale), 1), max(round(width * scale), 1)
        return max(int(height * scale), 1), max(int(width * scale), 1)

    def input_shapes(self, height: int, width: int) -> dict[str, Shape]:
        sides = self.frame[::-1] if self.frame else self.resized(height, width)
        rows, columns = (side + -side % self.multiple for side in sides)
        return {IMAGE: Shape(self.channels, rows, columns), IMAGE_SIZE: IMAGE_SIZE_SHAPE}

    def inputs(self, pixels: torch.Tensor, *, antialias: bool = False) -> dict[str, torch.Tensor]:
        """The graph's inputs for a picture of (channels, height, width) bytes.

        torchvision does not ``antialias``, so the noise of a large photo survives its shrinking.
        """
        channels, height, width = pixels.shape
        if channels != self.channels:
            raise UserError(f"the detector takes {self.channels} channels, not {channels}")
        rows, columns = self.resized(height, width)
        colour = torch.tensor(self.background, dtype=torch.uint8).view(-1, 1, 1)
        frame = colour.expand(self.input_shapes(height, width)[IMAGE]).clone()
        resized = functional.interpolate(
            pixels[None], (rows, columns), mode="bilinear", antialias=antialias
        )
        frame[:, :rows, :columns] = resized[0]
        return {IMAGE: frame, IMAGE_SIZE: pack_image_size(rows, columns)}
