"""Random views of labelled pictures: rescaled, flipped, recoloured, put in mosaics and blended."""

from collections import Counter

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from torchvision.transforms.functional import to_tensor

from fpga_rcnn.images.tiling import PADDING
from fpga_rcnn.models.faster_rcnn import STRIDE
from fpga_rcnn.training.examples import Example
from fpga_rcnn.training.geometry import Geometry
from fpga_rcnn.training.teacher import TRAITS, read_traits

LUMA = np.array([0.299, 0.587, 0.114])
LEAST_VISIBLE = 0.3
LEAST_SIDE = 3
TYPICAL_PIXELS = 32 * 320**2
FOCUSED = 0.75
"""The share of crops that are placed on an object. The rest fall anywhere."""
COARSE = 0.08
"""The share of crops at the scales of a tiled picture's coarser levels."""

Region = tuple[int, int, int, int]
View = tuple[Tensor, Tensor, Tensor]


class Scene:
    """A view as it is put together."""

    def __init__(self, side: int, traits: int = 0) -> None:
        self.picture = Image.new("RGB", (side, side), PADDING)
        self.objects = np.zeros((0, 5))
        self.traits = torch.zeros(side // STRIDE, side // STRIDE, traits)
        """What a teacher saw at each cell of the main map. Without one, there are no traits."""

    def blend(self, other: "Scene", share: float) -> None:
        self.picture = Image.blend(self.picture, other.picture, share)
        self.objects = np.concatenate([self.objects, other.objects])
        self.traits.lerp_(other.traits, share)


def rarity(examples: list[Example]) -> np.ndarray:
    """Weights under which each class shows about equally often, as each counts equally in mAP."""
    shown = [set(example.objects[:, 4].tolist()) for example in examples]
    pictures = Counter(label for labels in shown for label in labels)
    least = 1 / len(examples)
    return np.array([max((1 / pictures[c] for c in labels), default=least) for labels in shown])


class Views(torch.utils.data.Dataset):
    """Every view that a run trains on, in order. Each depends only on the seed and its index."""

    def __init__(
        self,
        examples: list[Example],
        geometry: Geometry,
        count: int,
        strength: float,
        seed: int,
        *,
        taught: bool = False,
    ) -> None:
        self.examples, self.geometry, self.taught = examples, geometry, taught
        self.count, self.strength, self.seed = count, strength, seed
        shares = [geometry.views_to_cover(example.size) for example in examples]
        self.order = np.random.default_rng(seed).permutation(np.repeat(range(len(shares)), shares))
        self._cumulative_chance = np.cumsum(rarity(examples))

    def __len__(self) -> int:
        return self.count

    def __getitem__(self, index: int) -> View:
        """Pixels as bytes, channels last; rows of x1, y1, x2, y2, label; a teacher's traits."""
        rng = np.random.default_rng([self.seed, index])
        # The last tenth is mild, so that the model and its statistics settle on plain pictures.
        strength = self.strength if index < 0.9 * self.count else min(self.strength, 0.2)
        example = self.examples[self.order[index % len(self.order)]]
        scene = self._scene(example, strength, rng)
        if not self.geometry.crops and rng.random() < 0.5 * strength - 0.1:
            scene.blend(self._scene(self._any(rng), strength, rng), rng.beta(16, 16))
        pixels = torch.from_numpy(np.array(scene.picture))
        return pixels, torch.from_numpy(scene.objects).float(), scene.traits

    def typical_inputs(self) -> list[Tensor]:
        """Plain inputs, as floats from 0 to 1, that show between them what the data set does."""
        count = min(max(TYPICAL_PIXELS // self.geometry.size**2, 10), 32, len(self.order))
        return [to_tensor(self._typical_input(index, count)) for index in range(count)]

    def _typical_input(self, index: int, count: int) -> Image.Image:
        size = self.geometry.size
        if not self.geometry.crops:
            example = self.examples[index * len(self.examples) // count]
            width, height = np.ceil(np.multiply(example.size, size / max(example.size)))
            return example.crop((0, 0, 1, 1), (int(width), int(height)))
        rng = np.random.default_rng([self.seed, index])
        scene = Scene(size)
        for region in _quarters(size // 2, size // 2, size):
            self._paste(scene, region, self._any(rng), 1, 0, rng)
        return scene.picture

    def _any(self, rng: np.random.Generator) -> Example:
        """A companion for a mosaic or a blend."""
        chance = self._cumulative_chance
        return self.examples[np.searchsorted(chance, rng.random() * chance[-1])]

    def _scene(self, example: Example, strength: float, rng: np.random.Generator) -> Scene:
        side, crops = self.geometry.view, self.geometry.crops
        scene = Scene(side, TRAITS if self.taught else 0)
        is_mosaic = rng.random() < (1 if crops else 0.6) * strength
        regions = [(0, 0, side, side)]
        if is_mosaic:
            x, y = rng.integers(side // 4, 3 * side // 4, size=2).tolist()
            regions = _quarters(x, y, side)
        for number, region in enumerate(regions):
            spread = 0.2 + 0.6 * strength
            octaves = (-1.1, 0.1) if is_mosaic and not crops else (-spread, spread)
            shown = self._any(rng) if number else example
            zoom = 2 ** rng.uniform(*octaves)
            self._paste(scene, region, shown, zoom, strength, rng)
        return scene

    def _paste(
        self,
        scene: Scene,
        region: Region,
        example: Example,
        zoom: float,
        strength: float,
        rng: np.random.Generator,
    ) -> None:
        """Draw the example, or a part of it, in the region, and note the objects that show."""
        corner, room = np.array(region[:2]), np.subtract(region[2:], region[:2])
        mirrors = rng.random(2) < (0.5, 0.5 * self.geometry.turns)
        axes = [1, 0] if self.geometry.turns and rng.random() < 0.5 else [0, 1]
        stretch = 2 ** (rng.uniform(-0.2, 0.2) * strength * np.array([1, -1]))
        size = np.multiply(example.size, stretch * zoom * self.geometry.scale(example.size))
        size, origin = self._place(example, size, room[axes], rng)
        start, end = np.maximum(origin, 0), np.minimum(origin + size, room[axes])
        part = np.concatenate([start - origin, end - origin]) / np.tile(size, 2)
        shown = example.crop(tuple(part), tuple((end - start).astype(int).tolist()))

        whole = example.objects[:, :4].reshape(-1, 2, 2) * size + origin - start
        boxes = whole.clip(0, end - start)
        sides = boxes[:, 1] - boxes[:, 0]
        visible = sides.prod(axis=1) >= LEAST_VISIBLE * (whole[:, 1] - whole[:, 0]).prod(axis=1)
        flips = (Image.Transpose.FLIP_LEFT_RIGHT, Image.Transpose.FLIP_TOP_BOTTOM)
        for axis in np.flatnonzero(mirrors):
            shown = shown.transpose(flips[axis])
            boxes[..., axis] = (end - start)[axis] - boxes[:, ::-1, axis]
        if axes[0]:
            shown = shown.transpose(Image.Transpose.TRANSPOSE)
        place = corner + start[axes]
        scene.picture.paste(_recolour(shown, strength, rng), tuple(place.astype(int).tolist()))
        objects = np.hstack([(boxes[..., axes] + place).reshape(-1, 4), example.objects[:, 4:]])
        objects = objects[visible & (sides.min(axis=1) >= LEAST_SIDE)]
        scene.objects = np.concatenate([scene.objects, objects])
        if scene.traits.numel():
            centres = (np.indices(scene.traits.shape[:2]).T + 0.5) * STRIDE
            at = (centres - place)[..., axes]
            inside = ((at >= 0) & (at < end - start)).all(axis=-1)
            at = np.where(mirrors, end - at, start + at)[inside]
            scene.traits[inside] = read_traits(example, (at - origin) / size)

    def _place(
        self, example: Example, size: np.ndarray, room: np.ndarray, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """The picture's size and its top left corner, in a region of ``room`` pixels."""
        geometry, labels = self.geometry, example.objects[:, 4]
        if geometry.tile and rng.random() < COARSE:
            size = size * min(geometry.size / size.max(), 1) ** rng.random() ** 0.5
        if not (geometry.crops and len(labels) and rng.random() < FOCUSED):
            size = np.ceil(size)
            return size, np.round(rng.random(2) * (room - size))
        of_one_class = example.objects[labels == rng.choice(np.unique(labels))]
        focus = rng.choice(of_one_class)[:4].reshape(2, 2)
        if (longest := ((focus[1] - focus[0]) * size).max()) > geometry.view:
            size = size * geometry.view / longest * rng.uniform(0.4, 1)
        size = np.ceil(size)
        start, end = focus * size
        origin = rng.random(2) * (room - (end - start)) - start
        return size, origin.clip(np.minimum(room - size, 0), np.maximum(room - size, 0)).round()


def _quarters(x: int, y: int, side: int) -> list[Region]:
    return [(0, 0, x, y), (x, 0, side, y), (0, y, x, side), (x, y, side, side)]


def _recolour(image: Image.Image, strength: float, rng: np.random.Generator) -> Image.Image:
    """Change brightness, contrast, saturation and tint, all in one pass over the pixels."""
    brightness, contrast, saturation = 1 + strength * rng.uniform(-1, 1, 3) * (0.35, 0.35, 0.7)
    mix = saturation * np.eye(3) + (1 - saturation) * LUMA
    mix += strength * rng.normal(0, 0.04, (3, 3))
    offset = np.full((3, 1), 118 * (1 - contrast))
    return image.convert("RGB", tuple((brightness * np.hstack([contrast * mix, offset])).flat))


def collate(views: list[View]) -> View:
    """Stack views. Each one's objects end in at least one row of zeros: label 0, no area."""
    pixels, objects, traits = zip(*views, strict=True)
    padded = [torch.cat([rows, rows.new_zeros(1, 5)]) for rows in objects]
    return torch.stack(pixels), pad_sequence(padded, batch_first=True), torch.stack(traits)
