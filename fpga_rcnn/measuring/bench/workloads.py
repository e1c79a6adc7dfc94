"""The networks that are measured, each with one input."""

import math
import re
import tempfile
import warnings
from collections.abc import Mapping
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import timm
import torch
from PIL import Image
from torchvision.models import get_model

import fpga_rcnn
from compiler.errors import UserError
from compiler.graph import Graph, Shape
from compiler.readers.reading import INPUT
from fpga_rcnn.detector import Detector, as_pixels
from fpga_rcnn.images.reading import read_image, sample_photo
from fpga_rcnn.measuring.bench.footprint import footprint
from fpga_rcnn.measuring.bench.yolo import Yolo
from fpga_rcnn.models import SHIPPED_DETECTOR
from fpga_rcnn.network import Network

DETECTOR = "detector"
MOBILENET = "mobilenetv2_100:224"
FASTER_RCNN = "fasterrcnn_mobilenet_v3_large_320_fpn"
YOLO_CLASSES = {"yolov8n": 80, "yolov8n_one_class": 1}
HEADLINE = (
    (MOBILENET, "axi"),
    (MOBILENET, "ulx3s-85f"),
    (DETECTOR, "ulx3s-85f"),
    ("yolov8n_one_class:320", "ulx3s-85f"),
)
OTHERS = (
    "mobilenetv2_050:160",
    "mobilenetv3_small_100:224",
    "mobilenetv3_large_100:224",
    "mobilenetv4_conv_small:224",
    "efficientnet_b0:224",
    "regnety_004:224",
    "ghostnet_100:224",
    "resnet18:224",
    "semnasnet_075:256",
    "lcnet_100:320",
    "rexnet_100:192",
    "tinynet_d:288",
)
CALIBRATION_INPUTS = 4


class Workload(NamedTuple):
    graph: Graph
    inputs: Mapping[str, torch.Tensor]
    notes: Mapping[str, str] = {}
    """What was measured while it was made."""

    @property
    def input_shapes(self) -> dict[str, Shape]:
        return {name: Shape(*value.shape) for name, value in self.inputs.items()}


@cache
def workload(name: str) -> Workload:
    """``detector``, a compiled file, ``FASTER_RCNN``, an ONNX detector, a YOLO or a timm model.

    The last three may end in ``:SIDE`` or ``:WIDTHxHEIGHT``.
    """
    if name == DETECTOR or name.lower().endswith(".safetensors"):
        return compiled_workload(fpga_rcnn.load(SHIPPED_DETECTOR if name == DETECTOR else name))
    if name == FASTER_RCNN:
        return compiled_workload(fpga_rcnn.compile(_untrained_rcnn(), _pictures()[:1]))
    model, size = _parse(name)
    if model in YOLO_CLASSES or model.lower().endswith(".onnx"):
        return _onnx_workload(model, size)
    return compiled_workload(fpga_rcnn.compile(*untrained(name), board="axi"))


def compiled_workload(model: Network | Detector) -> Workload:
    if isinstance(model, Detector):
        pixels = as_pixels(read_image(sample_photo()), model.framing.channels)
        return Workload(model.graph, model.inputs(pixels))
    noise = torch.Generator().manual_seed(0)
    pixels = torch.randint(256, model.input_shapes[INPUT], generator=noise, dtype=torch.uint8)
    return Workload(model.graph, {INPUT: pixels})


def _parse(name: str) -> tuple[str, tuple[int, int] | None]:
    """The model, and its height and width if they are given."""
    found = re.fullmatch(r"(.*?)(?::([0-9]{1,9})(?:x([0-9]{1,9}))?)?", name, re.DOTALL)
    assert found
    model, size = found[1], (int(found[3] or found[2]), int(found[2])) if found[2] else None
    known = model in YOLO_CLASSES or model.lower().endswith(".onnx") or timm.is_model(model)
    if not known or ":" in Path(model).name or not all(32 <= side <= 2048 for side in size or ()):
        raise UserError(
            f"{name} is not {DETECTOR}, {FASTER_RCNN}, a .safetensors file, or NAME:SIDE with a "
            f"side from 32 to 2048, where NAME is an .onnx file, {', '.join(YOLO_CLASSES)} or a "
            "timm model"
        )
    return model, size


def _onnx_workload(model: str, size: tuple[int, int] | None) -> Workload:
    with tempfile.TemporaryDirectory() as folder:
        source, compiled = Path(model), Path(folder, "model.safetensors")
        if model in YOLO_CLASSES:
            source = Path(folder, "model.onnx")
            _export_yolo(YOLO_CLASSES[model], size or (320, 320), source)
        cost = footprint(partial(_compile_onnx, source, size, compiled))
        work = compiled_workload(fpga_rcnn.load(compiled))
    return work._replace(notes={"compiling from ONNX": f"{cost}, on {CALIBRATION_INPUTS} pictures"})


def _pictures() -> list[Image.Image]:
    photo = read_image(sample_photo())
    return [photo.rotate(90 * turns) for turns in range(CALIBRATION_INPUTS)]


def _compile_onnx(source: Path, size: tuple[int, int] | None, target: Path) -> None:
    """Pixels are taken from 0 to 1, as a YOLO's are. Another preparation costs the same cycles."""
    fpga_rcnn.compile(source, _pictures(), size=size, std=255).save(target)


def _export_yolo(classes: int, size: tuple[int, int], path: Path) -> None:
    torch.manual_seed(0)
    batch = torch.stack([as_pixels(picture.resize(size[::-1])) for picture in _pictures()]) / 255
    model = _settled(Yolo(classes), batch)
    with torch.no_grad():
        for tower in model.scores:
            # As in a real picture, a few cells in a hundred are candidates.
            tower[-1].weight *= 8
            tower[-1].bias.copy_(-7 - math.log(classes) - tower[-1].weight.sum((1, 2, 3)) * 0.75)
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(model, (batch[:1],), path, dynamo=False)


def _untrained_rcnn() -> torch.nn.Module:
    """With torchvision's settings, for 20 classes."""
    torch.manual_seed(0)
    model = get_model(FASTER_RCNN, weights_backbone=None, num_classes=21)
    batch = torch.stack([as_pixels(picture.resize((320, 320))) for picture in _pictures()]) / 255
    _settled(model.backbone, model.transform.normalize(batch))
    return model.eval()


def untrained(name: str) -> tuple[torch.nn.Module, torch.Tensor]:
    """A timm model and a batch for it. Cycles do not depend on weights, so none are fetched."""
    architecture, size = _parse(name)
    torch.manual_seed(0)
    model = timm.create_model(architecture)
    batch = torch.randn(CALIBRATION_INPUTS, 3, *(size or (224, 224)))
    # Noise alone averages to the same everywhere, which would leave a classifier only its errors.
    batch += 2 * torch.randn(CALIBRATION_INPUTS, 3, 1, 1)
    return _settled(model, batch), batch


def _settled(model: Any, batch: torch.Tensor) -> Any:
    """An untrained network blows up rounding errors, unless its activations are mostly open."""
    for layer in model.modules():
        if isinstance(layer, torch.nn.BatchNorm2d) and layer.affine:
            torch.nn.init.constant_(layer.weight, 0.5)
            torch.nn.init.constant_(layer.bias, 1)
    torch.optim.swa_utils.update_bn([batch], model)
    return model.eval()
