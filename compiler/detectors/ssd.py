"""Compiling a torchvision ``SSD``, such as ``ssdlite320_mobilenet_v3_large``."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import torch
from torch import Tensor, nn
from torchvision.models.detection.image_list import ImageList
from torchvision.models.detection.ssd import SSD
from torchvision.models.detection.transform import GeneralizedRCNNTransform
from torchvision.ops import batched_nms, clip_boxes_to_image

from compiler.box_lists import least_score
from compiler.detectors.framing import Framing
from compiler.detectors.head import Head
from compiler.detectors.one_stage import VERIFIED_PICTURES, CompiledDetector, Options, compile_head
from compiler.detectors.recognition import recognise
from compiler.errors import UserError, first_line
from compiler.float_graph.graph import FloatGraph
from compiler.preparation import Preparation
from compiler.readers import for_inference, read_module
from compiler.readers.reading import plain_floats
from rtl.config import Target
from rtl.isa.boxes import MAX_GATHERED

COMPARED_BOXES = 20
CONFIDENT = 0.2
"""So many of the best boxes must agree, and all that score this. Lower ones may be cut off."""
SCORE_TOLERANCE = 2e-3
PIXEL_TOLERANCE = 0.5


class _Decoded(nn.Module):
    """From a normalised picture to every prior's box and scores."""

    def __init__(self, model: SSD) -> None:
        super().__init__()
        self.backbone, self.head = model.backbone, model.head
        self.anchor_generator, self._coder = model.anchor_generator, model.box_coder

    def forward(self, image: Tensor) -> tuple[Tensor, Tensor]:
        features = self.backbone(image)
        maps = [features] if isinstance(features, Tensor) else list(features.values())
        outputs = self.head(maps)
        images = ImageList(image, [(image.shape[2], image.shape[3])])
        (priors,) = self.anchor_generator(images, maps)
        boxes = self._coder.decode_single(outputs["bbox_regression"][0], priors)
        return boxes, outputs["cls_logits"][0].softmax(-1)


@plain_floats()
def compile_ssd(
    model: SSD, pictures: Sequence[Tensor], target: Target, options: Options
) -> CompiledDetector:
    """``pictures`` are bytes. Of the options, only the classes and those to keep apply."""
    if replace(options, classes=None, keep=None) != Options():
        raise UserError("an SSD holds its own size, preparation and priors")
    if not pictures:
        raise UserError("calibration needs at least one picture")
    model = for_inference(model)
    transform, framing = model.transform, Framing.of(model.transform)
    if not framing.fixed_size:
        raise UserError("transform: an SSD must resize every picture to one fixed size")
    reading = read_module(_Decoded(model), (framing.channels, *framing.fixed_size[::-1]))
    if not (head := recognise(reading.cut())):
        raise UserError("anchor_generator, box_coder or head: they do not decode as an SSD's do")
    for picture in pictures[:VERIFIED_PICTURES]:
        _compare(model, reading.cut().graph, head, picture / 255)

    mean, std = ([255 * float(x) for x in xs] for xs in (transform.image_mean, transform.image_std))
    return compile_head(
        reading,
        head,
        pictures,
        framing,
        Preparation(mean, std),
        target,
        options,
        iou=model.nms_thresh,
        limit=model.detections_per_img,
        min_score=least_score(model.score_thresh),
    )


def _compare(model: SSD, graph: FloatGraph, head: Head, picture: Tensor) -> None:
    """Refuse a model whose final boxes are not those of what was read of it, in floats."""
    try:
        (wanted,) = model([picture.clone()])
        best = max(COMPARED_BOXES, int((wanted["scores"] > CONFIDENT).sum()))
        wanted = {key: wanted[key][:best] for key in ("boxes", "scores", "labels")}
    except Exception as error:
        raise UserError(f"cannot run the model on a picture: {first_line(error)}") from error
    boxes, scores = _decode(model, graph, head, picture)
    top = scores.flatten().topk(min(MAX_GATHERED, scores.numel()))
    prior, label = torch.unravel_index(top.indices[top.values > model.score_thresh], scores.shape)
    kept = batched_nms(boxes[prior], scores[prior, label], label, model.nms_thresh)
    ranked = scores[prior, label][kept[: min(best, model.detections_per_img)]]
    if not (_is_among(wanted, boxes, scores) and _are_close(ranked, wanted["scores"])):
        raise UserError(
            "the model's own boxes differ from a stock SSD's on the calibration pictures: its "
            "forward, transform or postprocess_detections does more, or its topk_candidates is low"
        )


def _decode(model: SSD, graph: FloatGraph, head: Head, picture: Tensor) -> tuple[Tensor, Tensor]:
    own = model.transform
    stock = GeneralizedRCNNTransform(1, 1, own.image_mean, own.image_std, 1, own.fixed_size).eval()
    (image,) = stock([picture])[0].tensors
    boxes, scores = head.decode(dict(zip(graph.outputs, graph.run(image), strict=True)))
    scale = torch.tensor(picture.shape[:0:-1]) / torch.tensor(image.shape[:0:-1])
    return clip_boxes_to_image(boxes, image.shape[1:]) * scale.repeat(2), scores


def _is_among(wanted: Mapping[str, Tensor], boxes: Tensor, scores: Tensor) -> bool:
    if not ((wanted["labels"] >= 1) & (wanted["labels"] <= scores.shape[1])).all():
        return False
    near = (boxes[:, None] - wanted["boxes"]).abs().amax(-1) < PIXEL_TOLERANCE + boxes.max() / 500
    alike = (scores[:, wanted["labels"] - 1] - wanted["scores"]).abs() < SCORE_TOLERANCE
    return bool((near & alike).any(0).all())


def _are_close(ours: Tensor, theirs: Tensor) -> bool:
    return ours.shape == theirs.shape and bool(((ours - theirs).abs() < SCORE_TOLERANCE).all())
