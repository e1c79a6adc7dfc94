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
    """The mean colour, which normalises to zero."""

    @classmethod
    def of(cls, transform: GeneralizedRCNNTransform) -> "Framing":
        return cls(
            min_size=transform.min_size[-1],
            max_size=transform.max_size,
            fixed_size=transform.fixed_size,
            multiple=transform.size_divisible,
            background=tuple(round(float(mean) * 255) for mean in transform.image_mean),
        )

    def resized(self, height: int, width: int) -> tuple[int, int]:
        if self.fixed_size:
            return self.fixed_size[1], self.fixed_size[0]
        scale = min(self.min_size / min(height, width), self.max_size / max(height, width))
        return max(int(height * scale), 1), max(int(width * scale), 1)

    def input_shapes(self, height: int, width: int) -> dict[str, Shape]:
        rows, columns = (side + -side % self.multiple for side in self.resized(height, width))
        return {IMAGE: Shape(len(self.background), rows, columns), IMAGE_SIZE: IMAGE_SIZE_SHAPE}

    def inputs(self, pixels: torch.Tensor) -> dict[str, torch.Tensor]:
        """The graph's inputs for a picture of (channels, height, width) bytes."""
        channels, height, width = pixels.shape
        if channels != len(self.background):
            raise UserError(f"the detector takes {len(self.background)} channels, not {channels}")
        rows, columns = self.resized(height, width)
        colour = torch.tensor(self.background, dtype=torch.uint8).view(-1, 1, 1)
        frame = colour.expand(self.input_shapes(height, width)[IMAGE]).clone()
        resized = functional.interpolate(pixels[None], (rows, columns), mode="bilinear")
        frame[:, :rows, :columns] = resized[0]
        return {IMAGE: frame, IMAGE_SIZE: pack_image_size(rows, columns)}
