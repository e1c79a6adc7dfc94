"""Compiling a torchvision ``SSD``, such as ``ssdlite320_mobilenet_v3_large``."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor, nn
from torchvision.models.detection.image_list import ImageList
from torchvision.models.detection.ssd import SSD
from torchvision.models.detection.transform import GeneralizedRCNNTransform

from compiler.detectors.framing import Framing
from compiler.detectors.heads.guard import Found, float_candidates
from compiler.detectors.heads.head import Head
from compiler.detectors.heads.recognition import recognise
from compiler.detectors.heads.tables import Rules
from compiler.detectors.one_stage import VERIFIED_PICTURES, CompiledDetector, Options, compile_head
from compiler.errors import UserError, first_line
from compiler.float_graph.graph import FloatGraph
from compiler.floats import plain_floats
from compiler.preparation import Preparation
from compiler.readers import for_inference, read_module
from rtl.config import Target

COMPARED_BOXES = 20
CONFIDENT = 0.2
"""So many of the best boxes must agree, and all that score this. Lower ones may be cut off."""
SCORE_TOLERANCE = 2e-3
PLACE_TOLERANCE = 2e-3
"""Of the picture's long side."""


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
    rules = Rules(model.nms_thresh, model.score_thresh, model.detections_per_img)
    for picture in pictures[:VERIFIED_PICTURES]:
        real = picture / 255
        _compare(model, real, _candidates(model, reading.cut().graph, head, real), rules)

    preparation = Preparation.from_shares(transform.image_mean, transform.image_std)
    return compile_head(reading, head, pictures, framing, preparation, target, options, rules)


def _candidates(model: SSD, graph: FloatGraph, head: Head, picture: Tensor) -> Found:
    """What was read of the model gives these, in floats, in the picture's own pixels."""
    own = model.transform
    stock = GeneralizedRCNNTransform(1, 1, own.image_mean, own.image_std, 1, own.fixed_size).eval()
    (image,) = stock([picture])[0].tensors
    maps = dict(zip(graph.outputs, graph.run(image), strict=True))
    found = float_candidates(head, maps, image.shape[1:], model.score_thresh, head.class_count)
    scale = torch.tensor(picture.shape[:0:-1]) / torch.tensor(image.shape[:0:-1])
    return found._replace(boxes=found.boxes * scale.repeat(2))


def _compare(model: SSD, picture: Tensor, candidates: Found, rules: Rules) -> None:
    """Near ties may fall either way, so scores are compared in order and boxes in any."""
    try:
        (result,) = model([picture.clone()])
        count = max(COMPARED_BOXES, int((result["scores"] > CONFIDENT).sum()))
        wanted = Found(*(result[key][:count] for key in Found._fields))
    except Exception as error:
        raise UserError(f"cannot run the model on a picture: {first_line(error)}") from error
    ranked = candidates.suppressed(rules).scores[:count]
    alike = len(ranked) == len(wanted.scores) and _is_close(ranked, wanted.scores).all()
    for box, score, label in zip(*wanted, strict=True):
        others = candidates.take((candidates.labels == label) & _is_close(candidates.scores, score))
        alike &= ((others.boxes - box).abs() < PLACE_TOLERANCE * max(picture.shape)).all(1).any()
    if not alike:
        raise UserError(
            "the model's own boxes differ from a stock SSD's on the calibration pictures: its "
            "forward, transform or postprocess_detections does more, or its topk_candidates is low"
        )


def _is_close(ours: Tensor, theirs: Tensor) -> Tensor:
    return (ours - theirs).abs() < SCORE_TOLERANCE
