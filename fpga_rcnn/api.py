"""Compiling a model, and loading one that was saved."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict
from os import PathLike
from pathlib import Path
from typing import Any

from torch import nn
from torchvision.models.detection import FasterRCNN

from compiler.detectors.rcnn import Rcnn
from compiler.errors import HardwareError, UserError
from compiler.model_file import load_model
from compiler.network import quantise_network
from compiler.readers.module import for_inference, read_module, unwrapped
from fpga_rcnn.calibration import as_batch, samples_of
from fpga_rcnn.detector import Detections, Detector, as_pictures
from fpga_rcnn.driver.runner import find_target
from fpga_rcnn.network import Network, Result
from rtl.config import DEFAULT_TARGET

__all__ = [
    "Detections",
    "Detector",
    "HardwareError",
    "Network",
    "Result",
    "UserError",
    "compile",
    "load",
]


def compile(
    model: nn.Module,
    calibration: Iterable[Any],
    board: str = DEFAULT_TARGET,
    *,
    classes: Sequence[str] | None = None,
) -> Network | Detector:
    """Quantise ``model`` to INT8, choosing ranges from a batch or list of typical float inputs.

    A torchvision ``FasterRCNN`` gives a ``Detector``, whose ``classes`` leave out the background.
    """
    if not isinstance(model, nn.Module):
        raise UserError(f"the model must be an nn.Module, not a {type(model).__name__}")
    model = unwrapped(model)
    compiled: Network | Detector
    if isinstance(model, FasterRCNN):
        compiled = _compile_detector(model, calibration, board, classes)
    elif classes is None:
        compiled = _compile_network(model, calibration, board)
    else:
        raise UserError("only a FasterRCNN takes class names")
    # Scheduling has the last word on whether the board can run it.
    compiled.runner.program(compiled.input_shapes)
    return compiled


def load(path: str | PathLike[str], board: str | None = None) -> Network | Detector:
    """Read a saved model, for the board that it was compiled for unless another is named."""
    graph, details = load_model(Path(path))
    kind = Detector if details["kind"] == Detector.kind else Network
    return kind(graph, details["interface"], board or details["board"], details["errors"])


def _compile_network(model: nn.Module, calibration: Iterable[Any], board: str) -> Network:
    target, batch = find_target(board), as_batch(calibration)
    reading = read_module(for_inference(model), tuple(batch.shape[1:]))
    graph, signature, errors = quantise_network(reading, batch, target)
    return Network(graph, asdict(signature), board, errors)


def _compile_detector(
    model: FasterRCNN, calibration: Iterable[Any], board: str, classes: Sequence[str] | None
) -> Detector:
    rcnn = Rcnn(model, find_target(board))
    names = [str(name) for name in classes or range(1, rcnn.class_count + 1)]
    if len(names) != rcnn.class_count:
        raise UserError(
            f"the model has {rcnn.class_count} classes besides the background, "
            f"but {len(names)} names were given"
        )
    pictures = as_pictures(samples_of(calibration), rcnn.framing.channels)
    if not pictures:
        raise UserError("calibration needs at least one picture")
    graph, errors = rcnn.quantise(pictures)
    return Detector(graph, {"classes": names, "framing": asdict(rcnn.framing)}, board, errors)
