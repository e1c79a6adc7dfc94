"""Taking a torchvision ``FasterRCNN`` apart: two modules to trace, and settings to read."""

from collections.abc import Mapping, Sequence
from math import log2
from typing import Any, TypeAlias

from torch import Tensor, nn
from torchvision.models.detection import FasterRCNN
from torchvision.models.detection.anchor_utils import AnchorGenerator
from torchvision.ops import MultiScaleRoIAlign, RoIAlign, RoIPool

from compiler.detectors.framing import IMAGE, IMAGE_SIZE
from compiler.graph import Quantisation
from compiler.ops.boxes import Detect, Level, Propose
from compiler.ops.pool import RoiAlign, RoiOp, RoiPool
from compiler.readers.tracing import Tracer

PROPOSALS = "rpn"
POOLED = "roi_heads.box_roi_pool"
DETECTIONS = "roi_heads"

Pool: TypeAlias = MultiScaleRoIAlign | RoIAlign | RoIPool


class Part(nn.Module):
    """It holds the detector's modules under their own names, so that layers keep their paths."""

    def __init__(self, model: FasterRCNN) -> None:
        super().__init__()
        self.backbone, self.rpn, self.roi_heads = model.backbone, model.rpn, model.roi_heads


class Trunk(Part):
    """From a normalised image to each level's logits and deltas, and the maps to pool."""

    def forward(self, image: Tensor) -> tuple[list[Tensor], list[Tensor], dict[str, Tensor]]:
        features = self.backbone(image)
        if isinstance(features, Tensor):
            features = {"0": features}
        pooler = self.roi_heads.box_roi_pool
        reduce = getattr(pooler, "reduce", lambda x: x)
        names = getattr(pooler, "featmap_names", features)
        logits, deltas = self.rpn.head(list(features.values()))
        return logits, deltas, {name: reduce(x) for name, x in features.items() if name in names}


class Head(Part):
    """From pooled boxes to class logits and deltas."""

    def forward(self, pooled: Tensor) -> tuple[Tensor, Tensor]:
        return self.roi_heads.box_predictor(self.roi_heads.box_head(pooled))


def refuse_unknown_parts(model: FasterRCNN, tracer: Tracer) -> None:
    if not isinstance(model.rpn.anchor_generator, AnchorGenerator):
        tracer.refuse("rpn.anchor_generator", "it is not torchvision's AnchorGenerator")
    for branch in ("mask_head", "keypoint_head"):
        if getattr(model.roi_heads, branch, None) is not None:
            tracer.refuse(f"roi_heads.{branch}", "only boxes are supported")


def find_pool(model: FasterRCNN) -> Pool | None:
    return next((x for x in model.roi_heads.box_roi_pool.modules() if isinstance(x, Pool)), None)


def bins(pool: Pool) -> tuple[int, ...]:
    size = pool.output_size
    return (size, size) if isinstance(size, int) else tuple(size)


def pooling_op(pool: Pool, shrinkage: Mapping[str, float]) -> RoiOp:
    """The op for ``pool``, given how many times smaller than the image each of its maps is."""
    fields: dict[str, Any] = {"name": POOLED, "inputs": (PROPOSALS, *shrinkage), "size": bins(pool)}
    if isinstance(pool, RoIPool):
        return RoiPool(**fields, strides=(round(1 / pool.spatial_scale),))
    fields["sampling_ratio"] = pool.sampling_ratio
    if isinstance(pool, RoIAlign):
        return RoiAlign(**fields, strides=(round(1 / pool.spatial_scale),))
    return RoiAlign(
        **fields,
        strides=tuple(2 ** round(log2(factor)) for factor in shrinkage.values()),
        canonical_scale=pool.canonical_scale,
        canonical_level=pool.canonical_level,
    )


def pool_floats(
    pool: Pool, maps: Mapping[str, Tensor], boxes: Tensor, size: tuple[int, int]
) -> Tensor:
    """What torchvision pools from one image's maps."""
    batches = {name: values[None] for name, values in maps.items()}
    if isinstance(pool, MultiScaleRoIAlign):
        return pool(batches, [boxes], [size])
    return pool(*batches.values(), [boxes])


def proposing_op(
    model: FasterRCNN,
    logits: Sequence[str],
    deltas: Sequence[str],
    quantisation: Mapping[str, Quantisation],
) -> Propose:
    rpn, pairs = model.rpn, list(zip(logits, deltas, strict=True))
    return Propose.create(
        name=PROPOSALS,
        inputs=(IMAGE, IMAGE_SIZE, *(name for pair in pairs for name in pair)),
        levels=[
            Level(anchors, quantisation[scores], quantisation[moves])
            for anchors, (scores, moves) in zip(
                rpn.anchor_generator.cell_anchors, pairs, strict=True
            )
        ],
        top_k=rpn.pre_nms_top_n(),
        limit=rpn.post_nms_top_n(),
        iou=rpn.nms_thresh,
        score_threshold=rpn.score_thresh,
        min_size=rpn.min_size,
        weights=rpn.box_coder.weights,
    )


def detecting_op(
    model: FasterRCNN, logits: str, deltas: str, quantisation: Mapping[str, Quantisation]
) -> Detect:
    heads = model.roi_heads
    return Detect.create(
        name=DETECTIONS,
        inputs=(PROPOSALS, IMAGE_SIZE, logits, deltas),
        logits=quantisation[logits],
        deltas=quantisation[deltas],
        limit=heads.detections_per_img,
        iou=heads.nms_thresh,
        score_threshold=heads.score_thresh,
        weights=heads.box_coder.weights,
    )
