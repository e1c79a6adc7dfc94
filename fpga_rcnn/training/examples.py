"""Training pictures on disk, in a form from which any part is quick to read at any scale."""

import io
import math
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np
import torch
from PIL import Image
from tqdm import tqdm

from fpga_rcnn.datasets.samples import Box, Dataset, Sample, Size
from fpga_rcnn.images.reading import read_image
from fpga_rcnn.training.geometry import Geometry

SPARE_DETAIL = 1.5
"""Pictures are kept this much finer than the model sees them, to zoom into."""
BLOCK = 256
PIXELS_AT_ONCE = 100_000_000


class Copy(NamedTuple):
    """The picture at one scale, as JPEG blocks in rows."""

    size: Size
    offsets: np.ndarray
    """Where each block starts in the file, and where the last one ends."""


@dataclass(frozen=True)
class Example:
    path: Path
    size: Size
    """The original picture's."""
    copies: list[Copy]
    """Finest first."""
    objects: np.ndarray
    """Rows of x1, y1, x2, y2 as fractions of the picture, then the label, counted from 1."""

    @classmethod
    def write(cls, path: Path, sample: Sample, classes: Sequence[str], scale: float) -> "Example":
        image = read_image(sample.image)
        rows = [(*o.box, classes.index(o.name) + 1) for o in sample.objects if not o.crowd]
        objects = np.array(rows, dtype=np.float64).reshape(-1, 5)
        objects[:, :4] /= image.size * 2
        if (kept := scale * SPARE_DETAIL) < 1:
            width, height = (math.ceil(side * kept) for side in image.size)
            image = image.resize((width, height), Image.Resampling.BICUBIC)
        with path.open("wb") as file:
            copies = [_write_blocks(image, file)]
            while max(image.size) > 2 * BLOCK:
                copies.append(_write_blocks(image := image.reduce(2), file))
        return cls(path, sample.size, copies, objects)

    def crop(self, part: Box, size: Size) -> Image.Image:
        """A ``part`` given in fractions of the picture, antialiased to ``size``."""
        needed = size[0] / (part[2] - part[0])
        copy = next((x for x in self.copies[::-1] if x.size[0] >= needed), self.copies[0])
        box = (np.array(part) * (copy.size * 2)).clip(0, copy.size * 2)
        left, top = (box[:2] // BLOCK).astype(int).tolist()
        right, bottom = np.ceil(box[2:] / BLOCK).astype(int).tolist()
        origin = np.array([left, top]) * BLOCK
        width, height = np.minimum([right * BLOCK, bottom * BLOCK], copy.size) - origin
        canvas = Image.new("RGB", (width, height))
        with self.path.open("rb") as file:
            for row, column in product(range(top, bottom), range(left, right)):
                index = row * math.ceil(copy.size[0] / BLOCK) + column
                file.seek(copy.offsets[index])
                content = file.read(copy.offsets[index + 1] - copy.offsets[index])
                place = (column - left) * BLOCK, (row - top) * BLOCK
                canvas.paste(Image.open(io.BytesIO(content)), place)
        return canvas.resize(size, Image.Resampling.BILINEAR, tuple(box - np.tile(origin, 2)))


def write_examples(dataset: Dataset, geometry: Geometry, folder: Path) -> list[Example]:
    def write(index: int) -> Example:
        sample = dataset.samples[index]
        scale = geometry.scale(sample.size)
        return Example.write(folder / str(index), sample, dataset.classes, scale)

    largest = max(math.prod(sample.size) for sample in dataset.samples)
    threads = min(torch.get_num_threads(), 8, max(PIXELS_AT_ONCE // largest, 1))
    with ThreadPoolExecutor(threads) as pool:
        examples = pool.map(write, range(len(dataset.samples)))
        return list(tqdm(examples, "reading", len(dataset.samples), leave=False, disable=None))


def _write_blocks(image: Image.Image, file: BinaryIO) -> Copy:
    offsets = [file.tell()]
    for y, x in product(range(0, image.height, BLOCK), range(0, image.width, BLOCK)):
        block = image.crop((x, y, min(x + BLOCK, image.width), min(y + BLOCK, image.height)))
        block.save(stream := io.BytesIO(), "JPEG", quality=95, subsampling=0)
        offsets.append(offsets[-1] + file.write(stream.getvalue()))
    return Copy(image.size, np.array(offsets))
