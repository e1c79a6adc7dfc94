"""Judging a quantised one-stage detector by its boxes.

Most of a head's logits say only that nothing is there, so their error is no measure of it.
"""

import sys
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor
from torchvision.ops import batched_nms, box_iou, clip_boxes_to_image

from compiler.box_lists import in_floats, least_score, pack_image_size
from compiler.detectors.heads.head import Head, Maps
from compiler.detectors.heads.tables import Rules
from compiler.errors import UserError
from compiler.ops.heads import OneStage
from rtl.isa.boxes import MAX_GATHERED

CONFIDENT = 0.5
LEAST_BOXES = 20
"""If fewer boxes than this are confident, the best so many stand in for them."""
SAME_PLACE = 0.5
SAME_SCORE = 0.5
"""A box is found again if one of its class has this IoU with it, and this share of its score."""
LEAST_CONFIDENT_FOUND = 0.8
LEAST_FOUND = 0.4
"""Faint boxes are near the noise even in float."""
SLIVER = 1
"""Pixels. Rounding alone can take the IoU of so thin a box."""


class Found(NamedTuple):
    boxes: Tensor
    scores: Tensor
    labels: Tensor

    def take(self, which: Tensor) -> "Found":
        return Found(*(column[which] for column in self))

    def suppressed(self, rules: Rules) -> "Found":
        """What the box engine would make of these candidates, if it were exact."""
        best = self.take(self.scores.topk(min(MAX_GATHERED, len(self.scores))).indices)
        best = best.take(best.scores > rules.threshold)
        return best.take(batched_nms(*best, rules.iou)[: rules.limit])


def float_candidates(
    head: Head, maps: Maps, size: Sequence[int], threshold: float, classes: int
) -> Found:
    """Of the first ``classes``, clipped to a picture of this height and width."""
    boxes, scores = head.decode(maps)
    anchor, label = (scores[:, :classes] > threshold).nonzero().T
    return Found(clip_boxes_to_image(boxes, tuple(size))[anchor], scores[anchor, label], label + 1)


class Trial(NamedTuple):
    """One calibration frame."""

    size: Sequence[int]
    real: Maps
    """The model's own raw maps."""
    quantised: Sequence[Tensor]
    """The op's inputs after the image size."""


def judge_boxes(
    head: Head, op: OneStage, rules: Rules, trials: Sequence[Trial], errors: Mapping[str, float]
) -> None:
    """Show how well the INT8 and the float model find each other's boxes, or refuse the first."""
    lowest = rules.threshold * SAME_SCORE
    lenient = replace(op, min_score=least_score(lowest))
    real = [float_candidates(head, x.real, x.size, lowest, op.classes) for x in trials]
    ours = [
        Found(*in_floats(lenient.candidates(pack_image_size(*x.size), *x.quantised)))
        for x in trials
    ]
    found, true = _found_again(real, ours, rules), _found_again(ours, real, rules)
    summary = (
        f"on the calibration pictures INT8 finds {int(found.hits.sum())} of the float model's "
        f"{len(found.hits)} best boxes, and float finds {int(true.hits.sum())} of its "
        f"{len(true.hits)}"
    )
    if found.is_poor or true.is_poor:
        worst = max(errors.values())
        lost = next(name for name, error in errors.items() if error >= worst / 2)
        raise UserError(f"the INT8 model does not track float: {summary}; the loss grows at {lost}")
    print(summary, file=sys.stderr)
    if not found.confident.any():
        print(
            f"warning: the float model scores nothing above {CONFIDENT} in those pictures; check "
            "their preparation, and calibrate on pictures that hold its objects",
            file=sys.stderr,
        )


class _Tally(NamedTuple):
    hits: Tensor
    confident: Tensor

    @property
    def is_poor(self) -> bool:
        """One miss is always forgiven, since a few boxes prove little."""
        groups = (self.hits[self.confident], LEAST_CONFIDENT_FOUND), (self.hits, LEAST_FOUND)
        return any(hits.sum() + 1 < least * len(hits) for hits, least in groups)


def _found_again(first: Sequence[Found], second: Sequence[Found], rules: Rules) -> _Tally:
    """For the best of the first's final boxes, whether the second has it as a candidate.

    Near ties in NMS fall either way, which is no fault.
    """
    finals = [candidates.suppressed(rules) for candidates in first]
    finals = [x.take((x.boxes[:, 2:] - x.boxes[:, :2]).amin(1) > SLIVER) for x in finals]
    scores = torch.cat([final.scores for final in finals])
    best = torch.zeros(len(scores), dtype=torch.bool)
    best[scores.argsort(descending=True)[:LEAST_BOXES]] = True
    best |= scores > CONFIDENT
    confident, chosen = scores[best] > CONFIDENT, best.split([len(x.scores) for x in finals])
    hits = []
    for final, which, others in zip(finals, chosen, second, strict=True):
        boxes, scores, labels = final.take(which)
        others = others.take(torch.isin(others.labels, labels))
        alike = (box_iou(boxes, others.boxes) > SAME_PLACE) & (labels[:, None] == others.labels)
        hits.append((alike & (others.scores > SAME_SCORE * scores[:, None])).any(1))
    return _Tally(torch.cat(hits), confident)
