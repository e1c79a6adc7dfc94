"""Random views of labelled pictures: rescaled, flipped, recoloured, tiled and blended."""

import io
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from torchvision.transforms.functional import to_tensor

from fpga_rcnn.datasets.samples import Sample
from fpga_rcnn.images.reading import read_image
from fpga_rcnn.models.faster_rcnn import LONG_SIDE

KEPT_SIDE = 480
"""Pictures are held at this long side at most, which leaves some detail to zoom into."""
PADDING = (124, 116, 104)
"""ImageNet's mean colour, which normalises to the zero that pads a frame at inference."""
LUMA = np.array([0.299, 0.587, 0.114])
LEAST_VISIBLE = 0.3
LEAST_SIDE = 3

Region = tuple[int, int, int, int]


@dataclass(frozen=True)
class Example:
    """A sample held in memory, small and quick to decode."""

    jpeg: bytes
    objects: np.ndarray
    """Rows of x1, y1, x2, y2 as fractions of the picture, then the label, counted from 1."""

    @classmethod
    def read(cls, sample: Sample, classes: Sequence[str]) -> "Example":
        image = read_image(sample.image)
        rows = [(*o.box, classes.index(o.name) + 1) for o in sample.objects if not o.crowd]
        objects = np.array(rows, dtype=np.float32).reshape(-1, 5)
        objects[:, :4] = (objects[:, :4] / (image.size * 2)).clip(0, 1)
        image.thumbnail((KEPT_SIDE, KEPT_SIDE))
        image.save(stream := io.BytesIO(), "JPEG", quality=95)
        return cls(stream.getvalue(), objects)

    def picture(self) -> Tensor:
        """Floats from 0 to 1, channels first."""
        return to_tensor(Image.open(io.BytesIO(self.jpeg)))


def rarity(examples: list[Example]) -> np.ndarray:
    """Weights under which each class shows about equally often, as each counts equally in mAP."""
    shown = [set(example.objects[:, 4].tolist()) for example in examples]
    pictures = Counter(label for labels in shown for label in labels)
    least = 1 / len(examples)
    return np.array([max((1 / pictures[c] for c in labels), default=least) for labels in shown])


class Views(torch.utils.data.Dataset):
    """Every view that a run trains on, in order. Each depends only on the seed and its index."""

    def __init__(self, examples: list[Example], count: int, strength: float, seed: int) -> None:
        self.examples, self.count, self.strength, self.seed = examples, count, strength, seed
        self.order = np.random.default_rng(seed).permutation(len(examples))
        self._cumulative_chance = np.cumsum(rarity(examples))

    def __len__(self) -> int:
        return self.count

    def __getitem__(self, index: int) -> tuple[Tensor, Tensor]:
        """Pixels as bytes, channels last, and rows of x1, y1, x2, y2, label."""
        rng = np.random.default_rng([self.seed, index])
        # The last tenth is mild, so that the model and its statistics settle on plain pictures.
        strength = self.strength if index < 0.9 * self.count else min(self.strength, 0.2)
        example = self.examples[self.order[index % len(self.examples)]]
        canvas, objects = self._scene(example, strength, rng)
        if rng.random() < 0.5 * strength - 0.1:
            other, more = self._scene(self._any(rng), strength, rng)
            canvas = Image.blend(canvas, other, rng.beta(16, 16))
            objects = np.concatenate([objects, more])
        return torch.from_numpy(np.array(canvas)), torch.from_numpy(objects).float()

    def _any(self, rng: np.random.Generator) -> Example:
        """A companion for a mosaic or a blend."""
        chance = self._cumulative_chance
        return self.examples[np.searchsorted(chance, rng.random() * chance[-1])]

    def _scene(
        self, example: Example, strength: float, rng: np.random.Generator
    ) -> tuple[Image.Image, np.ndarray]:
        side = LONG_SIDE
        canvas = Image.new("RGB", (side, side), PADDING)
        if rng.random() >= 0.6 * strength:
            zoom = 2 ** (rng.uniform(-1, 1) * (0.2 + 0.6 * strength))
            return canvas, _paste(canvas, (0, 0, side, side), example, zoom, strength, rng)
        x, y = rng.integers(side // 4, 3 * side // 4, size=2).tolist()
        tiles = [(0, 0, x, y), (x, 0, side, y), (0, y, x, side), (x, y, side, side)]
        examples = [example, *(self._any(rng) for _ in tiles[1:])]
        objects = [
            _paste(canvas, tile, shown, 2 ** rng.uniform(-1.1, 0.1), strength, rng)
            for tile, shown in zip(tiles, examples, strict=True)
        ]
        return canvas, np.concatenate(objects)


def _paste(
    canvas: Image.Image,
    tile: Region,
    example: Example,
    zoom: float,
    strength: float,
    rng: np.random.Generator,
) -> np.ndarray:
    """Draw the example at a random place in the tile, and return the objects that still show."""
    image: Image.Image = Image.open(io.BytesIO(example.jpeg))
    objects = example.objects.copy()
    if rng.random() < 0.5:
        image = image.transpose(Image.Transpose.FLIP_LEFT_RIGHT)
        objects[:, [0, 2]] = 1 - objects[:, [2, 0]]
    stretch = 2 ** (rng.uniform(-0.2, 0.2) * strength * np.array([1, -1]))
    size = np.ceil(np.array(image.size) * stretch * zoom * LONG_SIDE / max(image.size))
    tile_start, tile_end = np.reshape(tile, (2, 2))
    origin = tile_start + np.round(rng.random(2) * (tile_end - tile_start - size))
    start, end = np.maximum(origin, tile_start), np.minimum(origin + size, tile_end)
    source = np.concatenate([start - origin, end - origin]) / np.tile(size, 2) * (image.size * 2)
    shown = image.resize(
        tuple((end - start).astype(int).tolist()), Image.Resampling.BILINEAR, tuple(source)
    )
    canvas.paste(_recolour(shown, strength, rng), tuple(start.astype(int).tolist()))

    whole = objects[:, :4] * np.tile(size, 2) + np.tile(origin, 2)
    objects[:, :4] = whole.clip(np.tile(start, 2), np.tile(end, 2))
    sides, whole_sides = objects[:, 2:4] - objects[:, :2], whole[:, 2:] - whole[:, :2]
    visible = sides.prod(axis=1) >= LEAST_VISIBLE * whole_sides.prod(axis=1)
    return objects[visible & (sides.min(axis=1) >= LEAST_SIDE)]


def _recolour(image: Image.Image, strength: float, rng: np.random.Generator) -> Image.Image:
    """Change brightness, contrast, saturation and tint, all in one pass over the pixels."""
    brightness, contrast, saturation = 1 + strength * rng.uniform(-1, 1, 3) * (0.35, 0.35, 0.7)
    mix = saturation * np.eye(3) + (1 - saturation) * LUMA
    mix += strength * rng.normal(0, 0.04, (3, 3))
    offset = np.full((3, 1), 118 * (1 - contrast))
    return image.convert("RGB", tuple((brightness * np.hstack([contrast * mix, offset])).flat))


def collate(views: list[tuple[Tensor, Tensor]]) -> tuple[Tensor, Tensor]:
    """Stack views. Each one's objects end in at least one row of zeros: label 0, no area."""
    objects = [torch.cat([rows, rows.new_zeros(1, 5)]) for _, rows in views]
    return torch.stack([pixels for pixels, _ in views]), pad_sequence(objects, batch_first=True)
