"""Taking a torchvision ``FasterRCNN`` apart: two modules to trace, and settings to read."""

from collections.abc import Mapping, Sequence
from math import log2
from typing import Any, TypeAlias

from torch import Tensor, nn
from torch.utils._pytree import tree_map
from torchvision.models.detection import FasterRCNN
from torchvision.models.detection.anchor_utils import AnchorGenerator
from torchvision.ops import MultiScaleRoIAlign, RoIAlign, RoIPool, roi_pool
from torchvision.ops.poolers import LevelMapper

from compiler.detectors.framing import IMAGE, IMAGE_SIZE
from compiler.errors import UserError
from compiler.graph import Quantisation
from compiler.ops.boxes import Detect, Level, Propose
from compiler.ops.pool import RoiAlign, RoiOp, RoiPool
from compiler.preparation import Preparation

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
        logits, deltas = self.rpn.head(list(maps_for(self.rpn, features).values()))
        return _on_core((logits, deltas, maps_to_pool(self.roi_heads.box_roi_pool, features)))


class Head(Part):
    """From pooled boxes to class logits and deltas."""

    def forward(self, pooled: Tensor) -> tuple[Tensor, Tensor]:
        return _on_core(self.roi_heads.box_predictor(self.roi_heads.box_head(pooled)))


def _on_core(results: Any) -> Any:
    """Arithmetic has the core do any last concatenation, which would else be left to the host."""
    return tree_map(lambda x: x * 1, results)


class StockPooler:
    """What an op pools, in floating point, by torchvision."""

    def __init__(self, op: RoiOp) -> None:
        self._op = op

    def __call__(self, maps: Sequence[Tensor], boxes: list[Tensor]) -> Tensor:
        op, scales = self._op, [1 / stride for stride in self._op.strides]
        if not isinstance(op, RoiAlign):
            return roi_pool(maps[0], boxes, op.size, scales[0])
        named = {str(level): values for level, values in enumerate(maps)}
        pool = MultiScaleRoIAlign(list(named), op.size, op.sampling_ratio)
        finest, coarsest = (round(log2(op.strides[end])) for end in (0, -1))
        pool.scales = scales
        pool.map_levels = LevelMapper(finest, coarsest, op.canonical_scale, op.canonical_level)
        return pool(named, boxes, [])


def maps_for(part: nn.Module, features: Mapping[str, Tensor]) -> dict[str, Tensor]:
    names = getattr(part, "featmap_names", features)
    return {name: x for name, x in features.items() if name in names}


def maps_to_pool(pooler: nn.Module, features: Mapping[str, Tensor]) -> dict[str, Tensor]:
    reduce = getattr(pooler, "reduce", lambda x: x)
    return {name: reduce(x) for name, x in maps_for(pooler, features).items()}


def preparation(model: FasterRCNN) -> Preparation:
    """With an entry for each channel, which torchvision would broadcast from a single one."""
    first = next((x for x in model.backbone.modules() if isinstance(x, nn.Conv2d)), None)
    given = model.transform.image_mean, model.transform.image_std
    channels = max(*map(len, given), first.in_channels if first and first.in_channels <= 4 else 0)
    mean, std = ([*xs] * (channels // len(xs)) for xs in given)
    return Preparation.from_shares(mean, std)


def unknown_parts(model: FasterRCNN) -> dict[str, str]:
    """Why each part that the core has no unit for is unsupported, by its path."""
    complaints = {}
    if not isinstance(model.rpn.anchor_generator, AnchorGenerator):
        complaints["rpn.anchor_generator"] = "it is not torchvision's AnchorGenerator"
    for branch in ("mask_head", "keypoint_head"):
        if getattr(model.roi_heads, branch, None) is not None:
            complaints[f"roi_heads.{branch}"] = "only boxes are supported"
    if (pool := _find_pool(model)) is None or getattr(pool, "aligned", False):
        complaints[POOLED] = "it must hold a RoIPool, or a RoIAlign that is not aligned"
    return complaints


def _find_pool(model: FasterRCNN) -> Any:
    return next((x for x in model.roi_heads.box_roi_pool.modules() if isinstance(x, Pool)), None)


def bins(model: FasterRCNN) -> tuple[int, ...]:
    size = _find_pool(model).output_size
    return (size, size) if isinstance(size, int) else tuple(size)


def pooling_op(model: FasterRCNN, shrinkage: Sequence[float]) -> RoiOp:
    """The op, but for its inputs, given how many times smaller than the image each map is."""
    pool = _find_pool(model)
    fields: dict[str, Any] = {"name": POOLED, "inputs": (), "size": bins(model)}
    if not isinstance(pool, MultiScaleRoIAlign) and len(shrinkage) > 1:
        raise UserError("it pools one map, and its featmap_names must say which")
    if isinstance(pool, RoIPool):
        return RoiPool(**fields, strides=(round(1 / pool.spatial_scale),))
    fields["sampling_ratio"] = pool.sampling_ratio
    if isinstance(pool, RoIAlign):
        return RoiAlign(**fields, strides=(round(1 / pool.spatial_scale),))
    return RoiAlign(
        **fields,
        strides=tuple(2 ** round(log2(factor)) for factor in shrinkage),
        canonical_scale=pool.canonical_scale,
        canonical_level=pool.canonical_level,
    )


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
