"""Modules and ONNX files that are read whole: a detector if its head is known, else a network."""

import sys
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import torch
from PIL import Image

from compiler.detectors.exporters import choose_preparation, known_names
from compiler.detectors.one_stage import Options, compile_detector
from compiler.errors import UserError
from compiler.network import quantise_network
from compiler.readers import Reading
from fpga_rcnn.compiling.calibration import as_batch, pictures_of, samples_of
from fpga_rcnn.compiling.options import allow_only, without_background
from fpga_rcnn.compiling.source import Source
from fpga_rcnn.detector import Detector
from fpga_rcnn.driver.runner import find_target
from fpga_rcnn.images.picture_input import PictureInput
from fpga_rcnn.network import Network


def compile_whole(
    source: Source,
    calibration: Any,
    board: str,
    options: Options,
    pictures: PictureInput | None,
) -> Network | Detector:
    """A model whose whole work is read from it, boxes and all."""
    samples = calibration if hasattr(calibration, "ndim") else samples_of(calibration)
    are_photos = isinstance(samples, list) and samples and isinstance(samples[0], Image.Image)
    inputs: list[torch.Tensor] | torch.Tensor
    if are_photos and not pictures:
        inputs, sizes = pictures_of(samples), source.sizes_for_pictures(options.size)
    else:
        inputs = batch = as_batch([*map(pictures, samples)] if are_photos and pictures else samples)
        sizes = tuple(batch.shape[1:])
    reading = source.read(source.own_sizes or sizes)
    if detector := compile_detector(
        reading, inputs, find_target(board), without_background(options)
    ):
        return Detector(detector.graph, detector.interface, board, detector.errors)

    allow_only(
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
    return _compile_network(reading, batch, board, options.classes, pictures)


def _picture_input(reading: Reading, options: Options) -> PictureInput | None:
    preparation = choose_preparation(reading.metadata, options.mean, options.std, options.bgr)
    channels, *size = reading.input_shape
    if not preparation:
        return None
    if channels not in (1, 3):
        raise UserError(f"the model takes {channels} channels, which are not a picture's")
    # Maps are found all over the picture; a class is told from its middle.
    has_maps = any(sum(n > 1 for n in sizes) > 1 for sizes in reading.output_sizes)
    rows, columns = size
    return PictureInput(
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
