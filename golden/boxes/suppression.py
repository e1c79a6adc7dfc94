"""Non-maximum suppression of boxes with integer corners."""

from collections.abc import Iterable
from typing import NamedTuple

import torch


class Threshold(NamedTuple):
    """An IoU above this fraction suppresses; if ``inclusive``, so does one equal to it."""

    numerator: int
    denominator: int
    inclusive: bool


class Boxes(NamedTuple):
    """One row for each box, all int64."""

    corners: torch.Tensor
    scores: torch.Tensor
    labels: torch.Tensor

    @classmethod
    def joined(cls, parts: Iterable["Boxes"]) -> "Boxes":
        return cls(*(torch.cat(columns) for columns in zip(*parts, strict=True)))

    def take(self, which: torch.Tensor) -> "Boxes":
        return Boxes(*(column[which] for column in self))


def best_first(scores: torch.Tensor) -> torch.Tensor:
    """Indices by falling score. Of equal scores, the lower index comes first."""
    return scores.argsort(descending=True, stable=True)


def nms(boxes: Boxes, threshold: Threshold, limit: int) -> Boxes:
    """The best ``limit`` boxes that no better survivor with the same label suppresses."""
    boxes = boxes.take(best_first(boxes.scores))
    waiting = torch.arange(len(boxes.scores))
    kept: list[int] = []
    while len(waiting) and len(kept) < limit:
        best, waiting = int(waiting[0]), waiting[1:]
        kept.append(best)
        close = suppresses(boxes.corners[best], boxes.corners[waiting], threshold)
        waiting = waiting[~(close & (boxes.labels[waiting] == boxes.labels[best]))]
    return boxes.take(torch.tensor(kept, dtype=torch.long))


def suppresses(box: torch.Tensor, others: torch.Tensor, threshold: Threshold) -> torch.Tensor:
    shared = _area(box[:2].maximum(others[:, :2]), box[2:].minimum(others[:, 2:]))
    union = _area(box[:2], box[2:]) + _area(others[:, :2], others[:, 2:]) - shared
    excess = shared * threshold.denominator - union * threshold.numerator
    return (shared > 0) & (excess >= 0 if threshold.inclusive else excess > 0)


def _area(low: torch.Tensor, high: torch.Tensor) -> torch.Tensor:
    return (high - low).clamp(min=0).prod(-1)
