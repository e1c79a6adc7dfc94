"""Compiling a model, and loading one that was saved."""

import sys
from collections.abc import Iterable, Sequence
from dataclasses import asdict, fields, replace
from os import PathLike
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from torch import nn
from torchvision.models.detection import FasterRCNN
from torchvision.models.detection.ssd import SSD

from compiler.detectors.exporters import choose_preparation, known_names
from compiler.detectors.one_stage import Options, compile_detector
from compiler.detectors.rcnn import Rcnn
from compiler.detectors.ssd import compile_ssd
from compiler.errors import HardwareError, UserError
from compiler.model_file import load_model
from compiler.network import quantise_network
from compiler.readers import Reading
from compiler.readers.module import unwrapped
from compiler.readers.reading import plain_floats
from fpga_rcnn.calibration import as_batch, samples_of
from fpga_rcnn.classifying import Classification, PictureInput
from fpga_rcnn.detector import Detections, Detector, as_pictures
from fpga_rcnn.driver.runner import find_target
from fpga_rcnn.network import Network, Result
from fpga_rcnn.source import Source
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
    given, target = _options(options), find_target(board)
    # Lists of names often start with the background, which a detector does not count.
    names = [x for x in given.classes or () if str(x).strip("_").lower() != "background"]
    chosen = replace(given, classes=names or None)
    model = unwrapped(model) if isinstance(model, nn.Module) else model
    compiled: Network | Detector
    if isinstance(model, FasterRCNN):
        _allow(chosen, ["classes"], "a Faster R-CNN, which holds its own settings")
        compiled = _compile_rcnn(model, calibration, board, chosen.classes)
    elif isinstance(model, SSD):
        _allow(chosen, ["classes", "keep"], "torchvision's SSD, which holds its own settings")
        graph, interface, errors = compile_ssd(model, _pictures(calibration), target, chosen)
        compiled = Detector(graph, interface, board, errors)
    else:
        compiled = _compile_read(Source(model), calibration, board, chosen, given.classes, pictures)
    # Scheduling has the last word on whether the board can run it.
    compiled.runner.program(compiled.input_shapes)
    return compiled


def load(path: str | PathLike[str], board: str | None = None) -> Network | Detector:
    """Read a saved model, for the board that it was compiled for unless another is named."""
    graph, details = load_model(Path(path))
    kind = Detector if details["kind"] == Detector.kind else Network
    return kind(graph, details["interface"], board or details["board"], details["errors"])


def _options(given: dict[str, Any]) -> Options:
    """One number or name stands for a list of one."""
    single = (int, float, str)
    lists = {k: [v] for k, v in given.items() if isinstance(v, single) and k not in ("bgr", "head")}
    return Options(**given | lists)


def _allow(options: Options, allowed: Sequence[str], what: str) -> None:
    for name in (field.name for field in fields(options)):
        if getattr(options, name) and name not in allowed:
            raise UserError(f"--{name.replace('_', '-')} does not apply to {what}")


def _pictures(calibration: Any, channels: int = 3) -> list[torch.Tensor]:
    if not (pictures := as_pictures(samples_of(calibration), channels)):
        raise UserError("calibration needs at least one picture")
    return pictures


def _compile_rcnn(
    model: FasterRCNN, calibration: Any, board: str, classes: Sequence[str] | None
) -> Detector:
    rcnn = Rcnn(model, find_target(board))
    names = [str(name) for name in classes or range(1, rcnn.class_count + 1)]
    if len(names) != rcnn.class_count:
        raise UserError(
            f"the model has {rcnn.class_count} classes besides the background, "
            f"but {len(names)} names were given"
        )
    graph, errors = rcnn.quantise(_pictures(calibration, rcnn.framing.channels))
    return Detector(graph, {"classes": names, "framing": asdict(rcnn.framing)}, board, errors)


def _compile_read(
    source: Source,
    calibration: Any,
    board: str,
    options: Options,
    classes: Sequence[str] | None,
    pictures: PictureInput | None,
) -> Network | Detector:
    """A model whose whole work is read from it, boxes and all."""
    samples = calibration if hasattr(calibration, "ndim") else samples_of(calibration)
    are_photos = isinstance(samples, list) and samples and isinstance(samples[0], Image.Image)
    if are_photos and not pictures:
        inputs, sizes = _pictures(samples), source.sizes_for_pictures(options.size)
    else:
        inputs = batch = as_batch([*map(pictures, samples)] if are_photos and pictures else samples)
        sizes = tuple(batch.shape[1:])
    reading = source.read(source.own_sizes or sizes)
    if detector := compile_detector(reading, inputs, find_target(board), options):
        return Detector(detector.graph, detector.interface, board, detector.errors)

    _allow(
        options, ["classes", "size", "mean", "std", "bgr"], "a network whose head is not recognised"
    )
    reading = reading if reading.sizes == sizes else source.read(sizes)
    pictures = pictures or _picture_input(reading, options)
    if isinstance(inputs, list):
        if not pictures:
            raise UserError(
                "the model does not say how its pictures are prepared: give --std, and --mean and "
                "--bgr if they apply"
            )
        batch = as_batch(torch.cat([reading.from_map(pictures(photo)) for photo in samples]))
    if pictures:
        print(pictures, file=sys.stderr)
    return _compile_network(reading, batch, board, classes, pictures)


def _picture_input(reading: Reading, options: Options) -> PictureInput | None:
    preparation = choose_preparation(reading.metadata, options.mean, options.std, options.bgr)
    channels, *size = reading.input_shape
    if preparation and channels not in (1, 3):
        raise UserError(f"the model takes {channels} channels, which are not a picture's")
    # Maps are found all over the picture; a class is told from its middle.
    has_maps = any(sum(n > 1 for n in sizes) > 1 for sizes in reading.output_sizes)
    rows, columns = size
    return preparation and PictureInput(
        size=(rows, columns),
        covered=(rows, columns),
        preparation=preparation,
        channels=channels,
        stretch=has_maps,
    )


def _compile_network(
    reading: Reading,
    batch: torch.Tensor,
    board: str,
    classes: Sequence[str] | None,
    pictures: PictureInput | None,
) -> Network:
    count = torch.Size(reading.output_sizes[0]).numel()
    if classes and len(classes) != count:
        raise UserError(f"the model gives {count} values, but {len(classes)} names were given")
    names = [str(name) for name in classes or known_names(reading.metadata) or ()]
    graph, signature, errors = quantise_network(reading, batch, find_target(board))
    extras = {"classes": names * (len(names) == count), "pictures": pictures and asdict(pictures)}
    return Network(graph, asdict(signature) | extras, board, errors)
