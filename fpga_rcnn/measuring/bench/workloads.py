"""The networks that are measured, each with one input."""

from collections.abc import Mapping
from functools import cache
from typing import NamedTuple

import timm
import torch

import fpga_rcnn
from compiler.errors import UserError
from compiler.graph import Graph, Shape
from compiler.network import INPUT
from fpga_rcnn.detector import Detector, as_pixels
from fpga_rcnn.images.reading import read_image, sample_photo
from fpga_rcnn.models import SHIPPED_DETECTOR
from fpga_rcnn.network import Network

DETECTOR = "detector"
MOBILENET = "mobilenetv2_100:224"
HEADLINE = ((MOBILENET, "axi"), (MOBILENET, "ulx3s-85f"), (DETECTOR, "ulx3s-85f"))
OTHERS = (
    "mobilenetv2_050:160",
    "mobilenetv2_140:288",
    "mobilenetv3_large_100:224",
    "mnasnet_100:224",
    "efficientnet_lite0:224",
    "resnet18:224",
)
CALIBRATION_INPUTS = 4


class Workload(NamedTuple):
    graph: Graph
    inputs: Mapping[str, torch.Tensor]

    @property
    def input_shapes(self) -> dict[str, Shape]:
        return {name: Shape(*value.shape) for name, value in self.inputs.items()}


@cache
def workload(name: str) -> Workload:
    """``detector``, a compiled model's file, or a timm model as ``NAME`` or ``NAME:SIDE``."""
    if name == DETECTOR or name.lower().endswith(".safetensors"):
        return compiled_workload(fpga_rcnn.load(SHIPPED_DETECTOR if name == DETECTOR else name))
    return compiled_workload(fpga_rcnn.compile(*untrained(name), board="axi"))


def compiled_workload(model: Network | Detector) -> Workload:
    if isinstance(model, Detector):
        return Workload(model.graph, model.framing.inputs(as_pixels(read_image(sample_photo()))))
    noise = torch.Generator().manual_seed(0)
    pixels = torch.randint(256, model.input_shapes[INPUT], generator=noise, dtype=torch.uint8)
    return Workload(model.graph, {INPUT: pixels})


def untrained(name: str) -> tuple[torch.nn.Module, torch.Tensor]:
    """A timm model and a batch for it. Cycles do not depend on weights, so none are fetched."""
    architecture, _, side = name.partition(":")
    side = side or "224"
    if not timm.is_model(architecture) or not side.isdecimal() or not 32 <= int(side) <= 2048:
        raise UserError(
            f"{name} is not {DETECTOR}, a .safetensors file, or a timm model's NAME:SIDE "
            "with a side from 32 to 2048"
        )
    torch.manual_seed(0)
    model = timm.create_model(architecture)
    batch = torch.randn(CALIBRATION_INPUTS, 3, int(side), int(side))
    # An untrained network blows up rounding errors, unless its activations are mostly open and its
    # statistics are real.
    for layer in model.modules():
        if isinstance(layer, torch.nn.BatchNorm2d) and layer.affine:
            torch.nn.init.constant_(layer.weight, 0.5)
            torch.nn.init.constant_(layer.bias, 1)
    torch.optim.swa_utils.update_bn([batch], model)
    return model.eval(), batch
