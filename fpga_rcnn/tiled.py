"""Running any detector over the tiles of large pictures."""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING

import numpy as np
import torch
from PIL import Image
from torchvision.transforms.functional import to_pil_image

from compiler.errors import UserError
from fpga_rcnn.images.reading import as_rgb
from fpga_rcnn.images.tiling import LEAST_TILE, Boxes, Tiling

if TYPE_CHECKING:
    from fpga_rcnn.detector import Detections

Find = Callable[[Iterable[Image.Image]], Generator["Detections", None, None]]
"""Gives each picture's detections in order, and may read a few pictures ahead."""


def in_tiles(find: Find, tile: int | None, long_side: int) -> Find:
    """``long_side`` is the most that the detector makes use of. A ``tile`` of 0 is none."""
    if tile and tile < LEAST_TILE:
        raise UserError(f"a tile must be at least {LEAST_TILE} pixels a side, not {tile}")
    return partial(_find_in_tiles, find, tile, long_side) if tile else find


def _find_in_tiles(
    find: Find, tile: int, long_side: int, images: Iterable[Image.Image]
) -> Generator["Detections", None, None]:
    tilings: deque[Tiling] = deque()

    def tiles() -> Iterator[Image.Image]:
        for image in images:
            image = to_pil_image(image) if torch.is_tensor(image) else as_rgb(image)
            tilings.append(tiling := Tiling(image.size, tile))
            yield from tiling.cut(image, long_side)
            del image  # Before the next is decoded.

    with closing(find(tiles())) as results:
        for first in results:
            tiling = tilings.popleft()
            found = [first, *islice(results, len(tiling.windows) - 1)]
            parts = [
                Boxes(x.boxes.numpy(), np.array(x.labels, object), x.scores.numpy()) for x in found
            ]
            corners, labels, scores = tiling.join(parts, long_side)
            yield first._replace(
                boxes=torch.from_numpy(corners).float(),
                labels=labels.tolist(),
                scores=torch.from_numpy(scores),
                cycles=first.cycles and sum(x.cycles or 0 for x in found),
            )
