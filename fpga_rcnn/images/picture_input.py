"""How a network that is no detector takes pictures."""

from dataclasses import dataclass, replace
from typing import Any

import torch
from PIL import Image
from torchvision.transforms import InterpolationMode
from torchvision.transforms.v2 import functional

from compiler.preparation import Preparation
from fpga_rcnn.images.reading import as_rgb


@dataclass(frozen=True, kw_only=True)
class PictureInput:
    """From a picture to a model's input: resize, keep the middle, and normalise."""

    size: tuple[int, int]
    """Height and width."""
    covered: tuple[int, int]
    """The picture is scaled to cover so many pixels, or with ``stretch``, to fill them."""
    preparation: Preparation
    channels: int = 3
    stretch: bool = False
    interpolation: str = "bilinear"

    @classmethod
    def from_fields(cls, fields: dict[str, Any]) -> "PictureInput":
        return replace(cls(**fields), preparation=Preparation(**fields["preparation"]))

    def __call__(self, picture: Image.Image) -> torch.Tensor:
        picture = as_rgb(picture).convert("L" if self.channels == 1 else "RGB")
        (height, width), (columns, rows) = self.covered, picture.size
        if not self.stretch:
            # A strip is cut first, or scaling its short side up would fill the memory.
            rows, columns = min(rows, 16 * columns), min(columns, 16 * rows)
            picture = functional.center_crop(picture, [rows, columns])
            height, width = (
                max(height, width * rows // columns),
                max(width, height * columns // rows),
            )
        picture = functional.resize(picture, [height, width], InterpolationMode(self.interpolation))
        return self.preparation(
            functional.pil_to_tensor(functional.center_crop(picture, self.size))
        )

    def __str__(self) -> str:
        (height, width), (rows, columns) = self.covered, self.size
        fitted = f"{'stretched to' if self.stretch else 'scaled to cover'} {width}x{height}"
        cut = f" and cut to {columns}x{rows}" * (not self.stretch or self.size != self.covered)
        return f"pictures are {fitted}{cut}; {self.preparation}"
