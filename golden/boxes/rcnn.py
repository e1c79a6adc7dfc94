"""From a network's logits and deltas to proposals and detections, in integers.

Corners count sixteenths of a pixel, and scores 65,536ths. All that is not linear is a table with a
row for each byte.
"""

import math
from typing import NamedTuple

import torch

from golden.anchors import clip
from golden.boxes.suppression import Boxes, Threshold, best_first, nms

SCORE_ONE = 1 << 16
MOVE_ONE = 1 << 13
GROWTH_ONE = 1 << 11
LARGEST_GROWTH = 62.5
_GUARD = 4
"""Decoding works in units this much finer than a corner's, and rounds once at the end."""


class Tables(NamedTuple):
    score: torch.Tensor
    """By how far a logit lies below the top: 255 in the RPN, its box's largest in the head."""
    move: torch.Tensor
    """By delta: how far a centre moves, as a part of the box's size."""
    growth: torch.Tensor
    """By delta: the new size over the old."""


class Rules(NamedTuple):
    bounds: tuple[int, int]
    min_score: int
    min_size: int
    threshold: Threshold
    limit: int


def make_tables(scores: torch.Tensor, moves: torch.Tensor, log_growths: torch.Tensor) -> Tables:
    growths = log_growths.clamp(max=math.log(LARGEST_GROWTH)).exp()
    return Tables(
        (scores * SCORE_ONE).round().clamp(max=SCORE_ONE - 1).long(),
        (moves * MOVE_ONE).round().clamp(-16 * MOVE_ONE, 16 * MOVE_ONE - 1).long(),
        (growths * GROWTH_ONE).round().long(),
    )


def decode(references: torch.Tensor, deltas: torch.Tensor, tables: Tables) -> torch.Tensor:
    """Apply bytes dx, dy, dw, dh to boxes."""
    low, high = references[:, :2], references[:, 2:]
    moves, growths = tables.move[deltas[:, :2]], tables.growth[deltas[:, 2:]]
    return stretch(low + high, (high - low) * moves, (high - low) * growths)


def stretch(
    doubled_centres: torch.Tensor, moves: torch.Tensor, sizes: torch.Tensor
) -> torch.Tensor:
    """Corners, from moves and sizes that have the fraction bits of their tables."""
    half = sizes * _GUARD // (2 * GROWTH_ONE)
    centre = doubled_centres * _GUARD // 2 + moves * _GUARD // MOVE_ONE
    return (torch.cat([centre - half, centre + half], dim=1) + _GUARD // 2) // _GUARD


def softmax(logits: torch.Tensor, tables: Tables) -> torch.Tensor:
    powers = tables.score[logits.amax(1, keepdim=True) - logits]
    return (powers * SCORE_ONE // powers.sum(1, keepdim=True)).clamp(max=SCORE_ONE - 1)


def propose(
    logits: torch.Tensor,
    deltas: torch.Tensor,
    anchors: torch.Tensor,
    tables: Tables,
    top_k: int,
    rules: Rules,
) -> Boxes:
    """One level's proposals, from a logit and four deltas for each anchor."""
    top = best_first(logits)[:top_k]
    corners = decode(anchors[top], deltas[top], tables)
    return _select(Boxes(corners, tables.score[255 - logits[top]], torch.zeros_like(top)), rules)


def merge(levels: list[Boxes], limit: int) -> Boxes:
    """The best of all levels' proposals."""
    boxes = Boxes.joined(levels)
    return boxes.take(best_first(boxes.scores)[:limit])


def detect(
    logits: torch.Tensor,
    deltas: torch.Tensor,
    proposals: torch.Tensor,
    tables: Tables,
    top_k: int,
    rules: Rules,
) -> Boxes:
    """Detections, from a logit and four deltas for each proposal and class. Class 0 is dropped.

    Only the ``top_k`` candidates are weighed, judged by the upper byte of their scores.
    """
    scores = softmax(logits, tables)[:, 1:]
    candidates = (scores >= rules.min_score).nonzero()
    box, column = candidates[best_first(scores[*candidates.T] // 256)[:top_k]].T
    corners = decode(proposals[box], deltas[box, column + 1], tables)
    return _select(Boxes(corners, scores[box, column], column + 1), rules)


def visible(boxes: Boxes, bounds: tuple[int, int], min_size: int) -> Boxes:
    """The boxes that are large enough once they are clipped."""
    corners = clip(boxes.corners, bounds)
    large = (corners[:, 2:] - corners[:, :2] >= min_size).all(1)
    return boxes._replace(corners=corners).take(large)


def _select(boxes: Boxes, rules: Rules) -> Boxes:
    scored = boxes.take(boxes.scores >= rules.min_score)
    return nms(visible(scored, rules.bounds, rules.min_size), rules.threshold, rules.limit)
