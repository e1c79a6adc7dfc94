"""Compiling a model, and loading one that was saved."""

from collections.abc import Iterable
from os import PathLike
from pathlib import Path
from typing import Any

from torch import nn
from torchvision.models.detection import FasterRCNN
from torchvision.models.detection.ssd import SSD

from compiler.errors import HardwareError, UserError
from compiler.floats import plain_floats
from compiler.model_file import load_model
from compiler.readers.module import unwrapped
from fpga_rcnn.compiling.options import as_options, without_background
from fpga_rcnn.compiling.source import Source
from fpga_rcnn.compiling.torchvision_detectors import compile_rcnn, compile_ssd
from fpga_rcnn.compiling.whole_models import compile_whole
from fpga_rcnn.detector import Detections, Detector
from fpga_rcnn.driver.runner import find_target
from fpga_rcnn.images.picture_input import PictureInput
from fpga_rcnn.network import Classification, Network, Result
from rtl.config import DEFAULT_TARGET

__all__ = [
    "Classification",
    "Detections",
    "Detector",
    "HardwareError",
    "Network",
    "Result",
    "UserError",
    "compile",
    "load",
]


@plain_floats()
def compile(
    model: nn.Module | str | PathLike[str],
    calibration: Iterable[Any],
    board: str = DEFAULT_TARGET,
    *,
    pictures: PictureInput | None = None,
    **options: Any,
) -> Network | Detector:
    """Quantise a module or an ONNX file to INT8, choosing ranges from typical inputs.

    A Faster R-CNN, a YOLO or an SSD gives a ``Detector``. ``options`` are those of the command:
    ``classes`` (without the background), ``size``, ``mean``, ``std``, ``bgr``, ``keep``, ``head``,
    ``anchors`` and ``scale_xy``. ``pictures`` says how a ``Network`` takes pictures.
    """
    chosen = as_options(options)
    find_target(board)  # An unknown board is refused before any work.
    model = unwrapped(model) if isinstance(model, nn.Module) else model
    compiled: Network | Detector
    if isinstance(model, FasterRCNN):
        compiled = compile_rcnn(model, calibration, board, without_background(chosen))
    elif isinstance(model, SSD):
        compiled = compile_ssd(model, calibration, board, without_background(chosen))
    else:
        compiled = compile_whole(Source(model), calibration, board, chosen, pictures)
    # Scheduling has the last word on whether the board can run it.
    compiled.runner.program(compiled.input_shapes)
    return compiled


def load(path: str | PathLike[str], board: str | None = None) -> Network | Detector:
    """Read a saved model, for the board that it was compiled for unless another is named."""
    graph, details = load_model(Path(path))
    kind = Detector if details["kind"] == Detector.kind else Network
    return kind(graph, details["interface"], board or details["board"], details["errors"])
