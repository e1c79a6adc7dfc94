"""Choosing, from the labels, the scale at which a detector sees pictures."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from compiler.errors import UserError
from fpga_rcnn.datasets.samples import Sample, Size
from fpga_rcnn.images.tiling import LEAST_TILE
from fpga_rcnn.models.faster_rcnn import ANCHOR_SIZES, LONG_SIDE, PROPOSALS

SIZE_STEP = 32
LEAST_SIZE, MOST_SIZE = 96, 1024
LARGEST_CHOSEN = 640
"""Past this, pictures are tiled. Larger frames overflow the core's memory and run less well."""
SMALL = 32
"""Objects under this many pixels a side, at the model's input, are often missed."""
COMFORTABLE = 40
MOST_ENLARGEMENT = 3
FEW_CLASSES = 20
"""With more, the shipped detector's count of proposals would not fit on the smallest board."""
FEWEST_PROPOSALS, MOST_PROPOSALS = 64, 512
MOST_CANDIDATES = 8192
"""Proposals times classes, all of which the core weighs at once."""


@dataclass(frozen=True)
class Geometry:
    size: int = LONG_SIDE
    """The long side of the model's input."""
    tile: int | None = None
    """The side of a tile in the picture's own pixels. Without one, the input is the picture."""
    anchor_sizes: tuple[int, ...] = ANCHOR_SIZES
    proposals: int = PROPOSALS
    view: int = LONG_SIDE
    """The side of what is trained on. Small objects are learnt sooner from parts of an input."""
    turns: bool = False
    """Whether training turns views by right angles, as suits things seen from above."""

    @property
    def crops(self) -> bool:
        return self.tile is not None or self.view < self.size

    def scale(self, picture: Size) -> float:
        """The input's pixels to each of the picture's."""
        return self.size / (self.tile or max(picture))

    def views_to_cover(self, picture: Size) -> int:
        area = math.prod(picture) * self.scale(picture) ** 2
        return max(round(area / self.view**2), 1) if self.crops else 1


def choose_geometry(
    samples: Sequence[Sample],
    size: int | None = None,
    tile: int | None = None,
    largest: int = LARGEST_CHOSEN,
) -> Geometry:
    """``size`` and ``tile`` are the user's. If neither is given, the labels settle both."""
    if size is not None and not LEAST_SIZE <= size <= MOST_SIZE:
        raise UserError(f"--size must be from {LEAST_SIZE} to {MOST_SIZE}")
    if tile is not None and tile < LEAST_TILE:
        raise UserError(f"--tile must be at least {LEAST_TILE}")
    shown = [(x, item) for x in samples for item in x.objects if not item.crowd]
    if not shown:
        raise UserError("there is nothing to train on: every object is marked as a crowd")
    boxes = np.array([item.box for _, item in shown])
    sides, long_sides = boxes[:, 2:] - boxes[:, :2], np.array([max(x.size) for x, _ in shown])
    if size is None and tile is None:
        size, tile = _choose_scale(np.sqrt(sides.prod(axis=1)), long_sides, largest)
    size = size or int(np.clip(tile or 0, LEAST_SIZE, MOST_SIZE))
    sides = sides * size / (tile or long_sides[:, None])

    view = min(
        max(_round_up(1.2 * np.percentile(sides.max(axis=1), 90)), LONG_SIDE), _round_up(size)
    )
    names = np.array([item.name for _, item in shown])
    return Geometry(
        size=size,
        tile=tile,
        anchor_sizes=_anchor_sizes(np.sqrt(sides.prod(axis=1)), size, tile),
        proposals=_proposals(samples, size, tile, len(set(names))),
        view=view,
        turns=(tile is not None or view < size) and _has_no_up(sides, names),
    )


def _choose_scale(
    objects: np.ndarray, pictures: np.ndarray, largest: int
) -> tuple[int, int | None]:
    """The size and tile at which four objects in five are comfortably large."""
    if np.mean(objects / pictures * LONG_SIDE < SMALL) < 1 / 3:
        return LONG_SIDE, None
    small = np.percentile(objects, 20)
    # Enlarging adds no detail, so it goes no further than it must.
    wanted = min(max(small, SMALL), COMFORTABLE, MOST_ENLARGEMENT * small)
    size = _round_up(wanted / np.percentile(objects / pictures, 20))
    if size <= largest:
        return max(size, LONG_SIDE), None
    return largest, SIZE_STEP * max(round(largest * small / wanted / SIZE_STEP), 1)


def _anchor_sizes(objects: np.ndarray, size: int, tile: int | None) -> tuple[int, ...]:
    """The shipped detector's, which it has learnt to use, unless many objects lie outside them."""
    least, most = np.percentile(objects.clip(8, size), [10, 98])
    if least >= ANCHOR_SIZES[0] / 2 and most <= 1.5 * ANCHOR_SIZES[-1]:
        return ANCHOR_SIZES
    # Larger objects must still be found on a tiled picture's coarser levels.
    most = max(0.9 * most, least * (8 if tile else 4))
    return tuple(
        np.geomspace(least, min(most, size), len(ANCHOR_SIZES)).round().astype(int).tolist()
    )


def _proposals(samples: Sequence[Sample], size: int, tile: int | None, classes: int) -> int:
    """Three for each object of a crowded input, and more for a larger input's clutter."""
    counts = [_most_in_an_input(sample, tile) for sample in samples if sample.objects]
    wanted = max(3 * np.percentile(counts, 95), FEWEST_PROPOSALS * size / LONG_SIDE)
    most = min(MOST_PROPOSALS, MOST_CANDIDATES // (classes + 1) // 32 * 32)
    least = PROPOSALS if classes <= FEW_CLASSES else FEWEST_PROPOSALS
    return max(min(_round_up(wanted), most), least)


def _most_in_an_input(sample: Sample, tile: int | None) -> int:
    if tile is None:
        return len(sample.objects)
    cells = np.array([item.box[:2] for item in sample.objects]) // tile
    return int(np.unique(cells, axis=0, return_counts=True)[1].max())


def _has_no_up(sides: np.ndarray, names: np.ndarray) -> bool:
    """Seen from above, each class is as often wide as tall. People and cars in a street are not."""
    tallness = np.log(sides[:, 1] / sides[:, 0])
    bias = [abs(tallness[names == name].sum()) for name in set(names)]
    return bool(sum(bias) / len(names) < 0.12)


def _round_up(pixels: float) -> int:
    return SIZE_STEP * math.ceil(pixels / SIZE_STEP)
