"""Checking that a Faster R-CNN acts as the settings that were read from it say.

The compiler reads layers by running them, but takes the rest from attributes. So it builds a twin
of stock classes from those attributes, and compares the two at every stage up to the final boxes.
"""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.utils._pytree import tree_leaves
from torchvision.models.detection import FasterRCNN
from torchvision.models.detection.anchor_utils import AnchorGenerator
from torchvision.models.detection.generalized_rcnn import GeneralizedRCNN
from torchvision.models.detection.roi_heads import RoIHeads
from torchvision.models.detection.rpn import RegionProposalNetwork
from torchvision.models.detection.transform import GeneralizedRCNNTransform

from compiler.detectors.rcnn_parts import POOLED, StockPooler, maps_for, maps_to_pool
from compiler.errors import UserError, first_line
from compiler.ops.pool import RoiOp

STAGES = {
    "transform": lambda result: (result[0].tensors, torch.tensor(result[0].image_sizes)),
    "rpn.anchor_generator": lambda anchors: anchors,
    "rpn": lambda result: result[0],
    POOLED: lambda pooled: pooled,
    "roi_heads": lambda result: _detections(result[0]),
    "": lambda detections: _detections(detections),
}
"""The parts in the order that they finish, and what to compare of each one's result."""


def require_stock(model: FasterRCNN, pooling: RoiOp, pictures: Sequence[Tensor]) -> None:
    """Raise, naming the first part that differs, unless the model gives its twin's boxes."""
    twin = _twin(model, pooling)
    for picture in pictures:
        _compare(model, twin, picture / 255)
    # Calibration may show no resizing and no box, so one more run is sure of both.
    _, height, width = pictures[0].shape
    other = functional.interpolate(pictures[0][None] / 255, (height * 5 // 4 + 1, width * 3 // 2))
    with _lenient(model), _lenient(twin):
        _compare(model, twin, other[0])


def _compare(model: nn.Module, twin: nn.Module, picture: Tensor) -> None:
    try:
        theirs = _stages(model, picture)
    except Exception as error:
        raise UserError(f"the model fails on a calibration picture: {first_line(error)}") from error
    for path, ours in _stages(twin, picture).items():
        # A part may be skipped, or return something else, so long as what follows is the same.
        if path in theirs and not _alike(ours, theirs[path]):
            part = model.get_submodule(path)
            raise UserError(
                f"{path or 'the model'} ({type(part).__name__}) gives other results than "
                "torchvision's own with the same settings, and the core runs only those"
            )


def _stages(model: nn.Module, picture: Tensor) -> dict[str, list[Tensor]]:
    results: dict[str, list[Tensor]] = {}

    def keep(path: str, _: nn.Module, __: Any, result: Any) -> None:
        results[path] = [x.clone() for x in tree_leaves(STAGES[path](result))]

    with ExitStack() as hooks:
        for path in STAGES:
            hooks.enter_context(
                model.get_submodule(path).register_forward_hook(partial(keep, path))
            )
        model([picture])
    return results


def _detections(found: Sequence[dict[str, Tensor]]) -> list[Tensor]:
    return [found[0][key] for key in ("boxes", "scores", "labels")]


def _alike(ours: Sequence[Tensor], theirs: Sequence[Tensor]) -> bool:
    return [x.shape for x in ours] == [x.shape for x in theirs] and all(
        torch.allclose(x.float(), y.float(), 1e-4, 1e-3) for x, y in zip(ours, theirs, strict=True)
    )


@contextmanager
def _lenient(model: GeneralizedRCNN) -> Iterator[None]:
    before, model.roi_heads.score_thresh = model.roi_heads.score_thresh, 0
    yield
    model.roi_heads.score_thresh = before


class _Pooler(nn.Module):
    def __init__(self, theirs: nn.Module, op: RoiOp) -> None:
        super().__init__()
        self._maps, self._pool = partial(maps_to_pool, theirs), StockPooler(op)

    def forward(self, features: dict[str, Tensor], boxes: list[Tensor], _: Any) -> Tensor:
        return self._pool([*self._maps(features).values()], boxes)


def _twin(model: FasterRCNN, pooling: RoiOp) -> GeneralizedRCNN:
    """It shares the model's layers. Settings that only training uses are left at anything."""
    given, rpn, heads = model.transform, model.rpn, model.roi_heads
    transform = GeneralizedRCNNTransform(
        given.min_size[-1],
        given.max_size,
        given.image_mean,
        given.image_std,
        given.size_divisible,
        given.fixed_size,
    )
    anchors = AnchorGenerator()
    anchors.cell_anchors = list(rpn.anchor_generator.cell_anchors)
    sampling = (0.5, 0.5, 1, 0.5)
    counts = ({"testing": count} for count in (rpn.pre_nms_top_n(), rpn.post_nms_top_n()))
    proposer = RegionProposalNetwork(
        anchors, rpn.head, *sampling, *counts, rpn.nms_thresh, rpn.score_thresh
    )
    proposer.min_size, proposer.box_coder.weights = rpn.min_size, rpn.box_coder.weights
    proposer.register_forward_pre_hook(lambda _, given: (given[0], maps_for(rpn, given[1])))
    detector = RoIHeads(
        _Pooler(heads.box_roi_pool, pooling),
        heads.box_head,
        heads.box_predictor,
        *sampling,
        heads.box_coder.weights,
        heads.score_thresh,
        heads.nms_thresh,
        heads.detections_per_img,
    )
    return GeneralizedRCNN(model.backbone, proposer, detector, transform).eval()
