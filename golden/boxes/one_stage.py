"""From a YOLO's or an SSD's last maps to detections, in integers.

The units and tables are those of ``golden.boxes.rcnn``.
"""

import heapq
from typing import NamedTuple

import torch

from golden.boxes.rcnn import GROWTH_ONE, MOVE_ONE, SCORE_ONE, Tables, softmax, stretch

RANK = 64
"""Scores are told apart in steps of this many when the best are kept."""


class Grid(NamedTuple):
    """Where a level's anchors lie. Each is centred in its cell, and pairs give x before y."""

    stride: tuple[int, int]
    halves: torch.Tensor
    moves_by_stride: bool
    """Whether a centre moves in strides, and not in its anchor's sizes."""


def sigmoid_scores(logits: torch.Tensor, tables: Tables) -> torch.Tensor:
    return tables.score[255 - logits]


def objectness_scores(logits: torch.Tensor, lead: torch.Tensor, tables: Tables) -> torch.Tensor:
    return sigmoid_scores(logits, tables) * sigmoid_scores(lead, tables) // SCORE_ONE


def softmax_scores(logits: torch.Tensor, lead: torch.Tensor, tables: Tables) -> torch.Tensor:
    """``lead`` is the background's logit."""
    return softmax(torch.cat([lead, logits], dim=1), tables)[:, 1:]


def listed_factors(deltas: torch.Tensor, tables: Tables) -> tuple[torch.Tensor, torch.Tensor]:
    """Moves and growths from bytes dx, dy, dw, dh."""
    return tables.move[deltas[:, :2]], tables.growth[deltas[:, 2:]]


def binned_factors(deltas: torch.Tensor, tables: Tables) -> tuple[torch.Tensor, torch.Tensor]:
    """The same from the bins of the left, right, top and bottom sides, each highest first."""
    logits = deltas.unflatten(1, (2, 2, -1)).flip(-1)
    powers = tables.growth[logits.amax(-1, keepdim=True) - logits]
    moments = (powers * torch.arange(logits.shape[-1])).sum(-1)
    near, far = (moments * GROWTH_ONE // powers.sum(-1)).unbind(-1)
    return (far - near) * MOVE_ONE // (2 * GROWTH_ONE), near + far


def decode(
    grid: Grid,
    cells: torch.Tensor,
    shapes: torch.Tensor,
    moves: torch.Tensor,
    growths: torch.Tensor,
) -> torch.Tensor:
    """Corners, from each box's column and row, its anchor's shape, and its factors."""
    stride, sizes = torch.tensor(grid.stride), 2 * grid.halves[shapes].long()
    steps = stride if grid.moves_by_stride else sizes
    return stretch((2 * cells + 1) * stride, steps * moves, sizes * growths)


def keep_best(scores: torch.Tensor, limit: int) -> torch.Tensor:
    """The indices of the ``limit`` scores of highest rank, of which the earliest win ties.

    They are in the order of a list in which each takes the place of the one that it drives out.
    """
    ranks = (scores // RANK).tolist()
    kept = list(range(min(len(ranks), limit)))
    weakest = sorted((ranks[index], -index, index) for index in kept)
    for index in range(limit, len(ranks)):
        rank, _, slot = weakest[0]
        if ranks[index] > rank:
            heapq.heapreplace(weakest, (ranks[index], -index, slot))
            kept[slot] = index
    return torch.tensor(kept, dtype=torch.long)
