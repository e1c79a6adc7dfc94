"""Faster R-CNN's losses over a whole batch at once.

torchvision matches and samples one image at a time, which leaves a GPU idle. These also teach both
stages to score a box by how well it fits, which matters when so few proposals are kept.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor
from torchvision.models.detection import FasterRCNN
from torchvision.models.detection.image_list import ImageList
from torchvision.models.detection.rpn import concat_box_prediction_layers
from torchvision.ops import batched_nms, generalized_box_iou_loss

ANCHORS_PER_OBJECT = 10
NEAREST_CELLS = 25
"""An object's best anchors are sought in this many cells."""
CANDIDATES_PER_PROPOSAL = 5
LEAST_PROPOSALS, MOST_PROPOSALS = 104, 400
JITTERED_OBJECTS = 24


class Outcome(NamedTuple):
    """A batch's loss, and what the model made of the batch on the way."""

    loss: Tensor
    main: Tensor
    rois: Tensor
    embeddings: Tensor


def detection_loss(model: FasterRCNN, images: Tensor, objects: Tensor) -> Outcome:
    """``images`` are normalised; ``objects`` are each image's rows of box and label, 0-padded."""
    features = model.backbone(images)
    main, sizes = features["main"], [tuple(images.shape[-2:])] * len(images)
    logits, deltas = concat_box_prediction_layers(*model.rpn.head([main]))
    logits, deltas = logits.float().view(len(images), -1), deltas.float()
    [anchors] = model.rpn.anchor_generator(ImageList(images, sizes[:1]), [main[:1, :1].float()])

    def decode(chosen: Tensor) -> Tensor:
        return model.rpn.box_coder.decode_single(deltas[chosen], anchors[chosen % len(anchors)])

    [shapes] = model.rpn.anchor_generator.num_anchors_per_location()
    with torch.autocast(logits.device.type, enabled=False):
        assigned, targets = assign_anchors(anchors, shapes, objects)
    loss = _proposal_loss(logits.flatten(), assigned, decode(assigned), targets)
    # Deltas that no object pins down would drift, and widen the 8-bit range of them all.
    loss = loss + 0.1 * deltas.square().mean()

    with torch.no_grad():
        count = min(max(2 * objects.shape[1], LEAST_PROPOSALS), MOST_PROPOSALS)
        proposals = _propose(logits, decode, model.rpn.nms_thresh, count)
        rois = torch.cat([proposals, _jitter(objects)], dim=1).clamp(0, images.shape[-1])
    heads = model.roi_heads
    embeddings = heads.box_head(heads.box_roi_pool(features, list(rois), sizes))
    logits, deltas = heads.box_predictor(embeddings)
    shared_deltas = deltas.float().unflatten(1, (-1, 4)).mean(dim=1)
    refined = heads.box_coder.decode_single(shared_deltas, rois.flatten(0, 1))
    loss = loss + _head_loss(logits.float(), refined, rois, objects)
    return Outcome(loss, main, rois, embeddings)


def _overlap(a: Tensor, b: Tensor) -> Tensor:
    """IoU of boxes that broadcast against each other."""
    ax1, ay1, ax2, ay2 = a.unbind(-1)
    bx1, by1, bx2, by2 = b.unbind(-1)
    width = (ax2.minimum(bx2) - ax1.maximum(bx1)).clamp_(min=0)
    shared = width * (ay2.minimum(by2) - ay1.maximum(by1)).clamp_(min=0)
    return shared / ((ax2 - ax1) * (ay2 - ay1) + 1e-6 + (bx2 - bx1) * (by2 - by1) - shared)


def _rows(table: Tensor, indices: Tensor) -> Tensor:
    return table.take_along_dim(indices[..., None], dim=1)


def _box_loss(boxes: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
    losses = generalized_box_iou_loss(boxes, targets)
    return 2 * (losses * weights).sum() / weights.sum().clamp(min=1)


@torch.no_grad()
def assign_anchors(anchors: Tensor, shapes: int, objects: Tensor) -> tuple[Tensor, Tensor]:
    """The anchors that have an object, numbered through the whole batch, and those objects' boxes.

    Every object takes the same number of anchors, so that small ones weigh as much as large ones.
    Each cell's ``shapes`` anchors are together.
    """
    image, row = objects[..., 4].nonzero(as_tuple=True)
    boxes = objects[image, row, :4]
    cells = anchors.view(-1, shapes, 4)
    distance = torch.cdist(boxes[:, :2] + boxes[:, 2:], cells[:, 0, :2] + cells[:, 0, 2:])
    distance, near = distance.topk(min(NEAREST_CELLS, len(cells)), largest=False)
    # Anchors that lie wholly in or around an object tie on IoU; the better centred wins.
    diagonal = (boxes[:, 2:] - boxes[:, :2]).norm(dim=-1, keepdim=True)
    fit = _overlap(boxes[:, None, None], cells[near]) / (1 + distance / (diagonal + 1))[..., None]
    fit, best = fit.flatten(1).topk(ANCHORS_PER_OBJECT)
    fit *= fit >= 0.4 * fit[:, :1]
    best = near.gather(1, best // shapes) * shapes + best % shapes + image[:, None] * len(anchors)
    claims = fit.new_zeros(len(objects) * len(anchors))
    claims.scatter_reduce_(0, best.flatten(), fit.flatten(), "amax")
    owner, rank = ((fit > 0) & (fit == claims[best])).nonzero(as_tuple=True)
    return best[owner, rank], boxes[owner]


def _proposal_loss(logits: Tensor, assigned: Tensor, boxes: Tensor, targets: Tensor) -> Tensor:
    quality = torch.zeros_like(logits).index_put_((assigned,), _overlap(boxes.detach(), targets))
    # Quality focal loss: anchors that are already scored well count for little.
    errors = F.binary_cross_entropy_with_logits(logits, quality, reduction="none")
    focal = (errors * (logits.sigmoid() - quality).square()).sum() / max(len(assigned), 1)
    return 2 * focal + _box_loss(boxes, targets, torch.ones_like(boxes[:, 0]))


def _propose(
    logits: Tensor, decode: Callable[[Tensor], Tensor], nms_threshold: float, count: int
) -> Tensor:
    """Each image's best boxes after NMS, made up to ``count`` with suppressed ones."""
    anchors = logits.shape[1]
    logits, best = logits.topk(min(CANDIDATES_PER_PROPOSAL * count, anchors))
    image = torch.arange(len(best), device=best.device).repeat_interleave(best.shape[1])
    boxes = decode(image * anchors + best.flatten())
    kept = batched_nms(boxes, logits.flatten(), image, nms_threshold)
    ranks = logits.sigmoid()
    ranks.view(-1)[kept] += 1
    return _rows(boxes.view(*best.shape, 4), ranks.topk(count).indices)


def _jitter(objects: Tensor) -> Tensor:
    """Boxes near the true ones, which give the head something to learn before the RPN has."""
    counts = (objects[..., 4] > 0).sum(dim=1, keepdim=True)
    chosen = torch.rand(len(objects), JITTERED_OBJECTS, device=objects.device) * counts
    boxes = _rows(objects[..., :4], chosen.long())
    sides = (boxes[..., 2:] - boxes[..., :2]).repeat(1, 1, 2)
    return boxes + sides * (torch.rand_like(boxes) - 0.5) * 0.5


def _head_loss(logits: Tensor, refined: Tensor, rois: Tensor, objects: Tensor) -> Tensor:
    overlap, nearest = _overlap(rois[:, :, None], objects[:, None, :, :4]).max(dim=2)
    targets = _rows(objects, nearest).flatten(0, 1)
    overlap = overlap.flatten()
    # A RoI counts as its object from none at an IoU of 0.35 to wholly at 0.65.
    share = ((overlap - 0.35) / 0.3).clamp(0, 1)
    log_scores = logits.log_softmax(dim=1)
    own = log_scores.gather(1, targets[:, 4:].long())[:, 0]
    classification = -(share * own + (1 - share) * log_scores[:, 0]).mean()
    # Small logits keep their 8-bit steps fine.
    classification += 1e-3 * logits.square().mean()
    return 2 * classification + _box_loss(refined, targets[:, :4], (overlap > 0.35).float())
