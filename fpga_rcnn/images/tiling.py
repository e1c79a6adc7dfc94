"""Cutting a large picture into overlapping tiles, and joining the boxes found in them.

Tiles come in levels, each with four times the last one's side, up to the whole picture. An object
too large to lie whole in any tile of one level is then whole, and still large enough, on the next.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

LEAST_TILE = 32
OVERLAP = 0.25
"""The least that neighbouring tiles share, of their side."""
LEVEL_STEP = 4
MARGIN = 0.03
"""A box this near a seam, as a share of its tile's side, may be only a piece of its object."""
PADDING = (124, 116, 104)
"""ImageNet's mean colour, which normalises to zero."""


class Boxes(NamedTuple):
    corners: np.ndarray
    labels: np.ndarray
    scores: np.ndarray


class Tiling:
    def __init__(self, picture: tuple[int, int], tile: int) -> None:
        self.picture = picture
        sides = [tile]
        while sides[-1] < max(picture):
            sides.append(min(sides[-1] * LEVEL_STEP, max(picture)))
        self.windows = np.array(
            [
                (x, y, x + side, y + side)
                for side in sides
                for y in _starts(picture[1], side)
                for x in _starts(picture[0], side)
            ]
        )
        """Squares, finest first. They pass the picture's edge only where it is the narrower."""
        self._sides = self.windows[:, 2] - self.windows[:, 0]
        margins = MARGIN * self._sides[:, None] * (1, 1, -1, -1)
        is_seam = np.hstack([self.windows[:, :2] > 0, self.windows[:, 2:] < picture])
        self._interiors = np.where(is_seam, self.windows + margins, np.sign(margins) * -np.inf)

    def cut(self, image: Image.Image, most: int) -> Iterator[Image.Image]:
        """Each window's picture. Those of more than ``most`` pixels a side are shrunk to that."""
        for x, y, right, bottom in self.windows.tolist():
            side, box = right - x, (x, y, min(right, image.width), min(bottom, image.height))
            scale = min(most / side, 1)
            size = max(round((box[2] - x) * scale), 1), max(round((box[3] - y) * scale), 1)
            tile = Image.new("RGB", (min(side, most),) * 2, PADDING)
            tile.paste(image.resize(size, Image.Resampling.BILINEAR, box))
            yield tile

    def join(self, found: Sequence[Boxes], most: int) -> Boxes:
        """One box for each object, best first, from the boxes in each picture that ``cut`` gave."""
        near = [np.flatnonzero(_area(_shared(self.windows, x)) > 0) for x in self.windows]
        kept = [self._place(n, boxes, most, near[n]) for n, boxes in enumerate(found)]
        corners, labels, scores = (np.concatenate(column) for column in zip(*kept, strict=True))
        tiles = np.repeat(np.arange(len(kept)), [len(boxes.scores) for boxes in kept])
        is_piece = ~_contains(self._interiors[tiles], corners)
        starts = np.searchsorted(tiles, np.arange(len(kept) + 1))

        # Only boxes of tiles that overlap are compared, so the time grows as the picture's area.
        links = []
        for tile, others in enumerate(near):
            ours = np.arange(starts[tile], starts[tile + 1])
            ranges = (np.arange(starts[n], starts[n + 1]) for n in others if n < tile)
            theirs = np.concatenate([ours[:0], *ranges])
            a, b = np.nonzero(labels[ours, None] == labels[theirs])
            pairs = np.stack([ours[a], theirs[b]])
            seen = _shared(*self.windows[tiles[pairs]])
            links.append(pairs[:, _agree(_shared(corners[pairs], seen), is_piece[pairs])])
        return _merge(Boxes(corners, labels, scores), is_piece, np.hstack(links))

    def _place(self, tile: int, boxes: Boxes, most: int, near: np.ndarray) -> Boxes:
        """In the picture's pixels, and without the boxes that another tile sees better."""
        side = self._sides[tile]
        corners = boxes.corners * max(side / most, 1) + np.tile(self.windows[tile, :2], 2)
        corners = corners.clip(0, self.picture * 2)
        holds = _contains(self._interiors[near, None], corners)
        is_piece = ~_contains(self._interiors[tile], corners)
        sides = self._sides[near, None]
        is_better = (sides < side) | ((sides == side) & is_piece)
        wanted = ~(holds & is_better).any(axis=0) & (_area(corners) > 0)
        return Boxes(corners[wanted], boxes.labels[wanted], boxes.scores[wanted])


def _starts(length: int, side: int) -> list[int]:
    steps = max(math.ceil((length - side) / (side * (1 - OVERLAP))), 0)
    return np.linspace(0, max(length - side, 0), steps + 1).round().astype(int).tolist()


def _shared(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    start, end = np.maximum(a[..., :2], b[..., :2]), np.minimum(a[..., 2:], b[..., 2:])
    return np.concatenate([start, end], axis=-1)


def _area(boxes: np.ndarray) -> np.ndarray:
    return (boxes[..., 2:] - boxes[..., :2]).clip(0).prod(axis=-1)


def _contains(outer: np.ndarray, inner: np.ndarray) -> np.ndarray:
    return (_shared(outer, inner) == inner).all(axis=-1)


def _agree(pairs: np.ndarray, is_piece: np.ndarray) -> np.ndarray:
    """Whether two boxes, cut to what both tiles saw, are of one object."""
    shared, areas = _area(_shared(*pairs)), _area(pairs)
    union = areas.sum(axis=0) - shared
    return 2 * shared > np.where(is_piece, areas, union).min(axis=0)


def _merge(boxes: Boxes, is_piece: np.ndarray, links: np.ndarray) -> Boxes:
    """Whole boxes suppress the others of their object. Pieces that are left are put together."""
    corners, labels, scores = boxes
    neighbours = defaultdict(list)
    for a, b in np.hstack([links, links[::-1]]).T.tolist():
        neighbours[a].append(b)
    order = np.argsort(-scores, kind="stable")
    alive = np.ones(len(scores), bool)
    for best in order[~is_piece[order]].tolist():
        for other in neighbours[best] if alive[best] else ():
            # A doubtful whole box is no reason to drop a sure piece.
            alive[other] &= scores[other] > 3 * scores[best]
    joined = links[:, (alive & is_piece)[links].all(axis=0)]
    graph = coo_array((np.ones(joined.shape[1]), tuple(joined)), (len(scores),) * 2)
    groups = connected_components(graph, directed=False)[1]
    union = np.tile([np.inf, np.inf, -np.inf, -np.inf], (len(scores), 1))
    np.minimum.at(union[:, :2], groups, corners[:, :2])
    np.maximum.at(union[:, 2:], groups, corners[:, 2:])
    order = order[alive[order]]
    leaders = order[np.sort(np.unique(groups[order], return_index=True)[1])]
    return Boxes(union[groups[leaders]], labels[leaders], scores[leaders])
