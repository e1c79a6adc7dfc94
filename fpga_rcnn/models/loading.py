"""Between INT8 model files and the float detector."""

import math
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torchvision.models.detection import FasterRCNN

from compiler.errors import UserError
from compiler.quantiser.dequantise import real_parameters
from fpga_rcnn.api import load
from fpga_rcnn.datasets.names import match_names
from fpga_rcnn.detector import Detector
from fpga_rcnn.models.faster_rcnn import FINE_CHANNELS, POOLED_SIDE

Norm = nn.BatchNorm1d | nn.BatchNorm2d
CLASSIFIER = "roi_heads.box_predictor.cls_score"
REGRESSOR = "roi_heads.box_predictor.bbox_pred"
FIRST_LINEAR = "roi_heads.box_head.1.0"
DETAIL = "backbone.detail."
OLD_NARROW = "roi_heads.box_roi_pool.reduce.0"
"""Only model files with no fine map have this layer."""

Parameters = dict[str, tuple[Tensor, Tensor]]


def load_detector(path: Path, board: str | None = None) -> Detector:
    model = load(path, board)
    if not isinstance(model, Detector):
        raise UserError(f"{path} holds a network that is not a detector")
    return model


@torch.no_grad()
def copy_weights(source: Detector, model: FasterRCNN, classes: Sequence[str]) -> None:
    """Make the float ``model`` compute what ``source`` does, for the classes that they share."""
    parameters = real_parameters(source.graph)
    if lacks_detail := OLD_NARROW in parameters:
        parameters = _for_a_fine_map(parameters)
    leaves = [(name, m) for name, m in model.named_modules() if hasattr(m, "weight")]
    layer: Any
    following: Any
    for (name, layer), (_, following) in pairwise([*leaves, ("", None)]):
        if isinstance(layer, Norm) or (lacks_detail and name.startswith(DETAIL)):
            continue
        weight, bias = parameters.get(name, (torch.empty(0), torch.empty(0)))
        is_predictor = name in (CLASSIFIER, REGRESSOR)
        if weight.shape[1:2] != layer.weight.shape[1:2] or (
            not is_predictor and weight.numel() != layer.weight.numel()
        ):
            raise UserError(f"cannot train this model: its {name} differs from the shipped one's")
        weight = weight.view(-1, *layer.weight.shape[1:])
        if name == leaves[0][0]:
            weight = weight * torch.tensor(model.transform.image_std).view(3, 1, 1)
        if name == CLASSIFIER:
            known = match_names(classes, source.classes).items()
            rows = {None: 0} | {ours: source.classes.index(theirs) + 1 for ours, theirs in known}
            for row, label in enumerate([None, *classes]):
                if label in rows:
                    layer.weight[row], layer.bias[row] = weight[rows[label]], bias[rows[label]]
        elif name == REGRESSOR:
            layer.weight.copy_(weight[4:8].repeat(len(classes) + 1, 1))
            layer.bias.copy_(bias[4:8].repeat(len(classes) + 1))
        elif isinstance(following, Norm):
            # Rows of unit length all learn at one pace; the norm's gain carries the rest.
            gain = weight.flatten(1).norm(dim=1).clamp(min=1e-8)
            layer.weight.copy_(weight.flatten(1).div(gain[:, None]).view_as(weight))
            following.weight.copy_(gain)
            following.bias.copy_(bias)
            following.running_mean = torch.zeros_like(gain)
            following.running_var = torch.full_like(gain, 1 - following.eps)
        else:
            layer.weight.copy_(weight)
            layer.bias.copy_(bias)


def _for_a_fine_map(parameters: Parameters) -> Parameters:
    """The layers of a model that pools its main map, with its head spread over today's bins."""
    weight, bias = parameters[FIRST_LINEAR]
    side = math.isqrt(weight[0].numel() // FINE_CHANNELS)
    shares = torch.eye(side).repeat_interleave(POOLED_SIDE, 0).view(POOLED_SIDE, side, side).sum(1)
    shares /= POOLED_SIDE
    weight = shares @ weight.view(len(weight), -1, side, side) @ shares.T
    return parameters | {
        FIRST_LINEAR: (weight.flatten(1), bias),
        "backbone.narrow.0": parameters[OLD_NARROW],
    }


@torch.no_grad()
def fit_norms(model: FasterRCNN, pictures: list[Tensor]) -> None:
    """Give each batch norm the pictures' statistics, without changing what it computes.

    Folding lost the statistics, and training normalises by each batch's own.
    """

    def fit(norm: Norm, inputs: tuple[Tensor]) -> None:
        assert norm.running_mean is not None and norm.running_var is not None
        variance, mean = torch.var_mean(inputs[0].transpose(0, 1).flatten(1), dim=1)
        gain = norm.weight / (norm.running_var + norm.eps).sqrt()
        norm.bias.add_(gain * (mean - norm.running_mean))
        norm.weight.copy_(gain * (variance + norm.eps).sqrt())
        norm.running_mean.copy_(mean)
        norm.running_var.copy_(variance)

    hooks = [m.register_forward_pre_hook(fit) for m in model.modules() if isinstance(m, Norm)]
    model.eval()(pictures)
    for hook in hooks:
        hook.remove()
