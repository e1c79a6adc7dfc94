"""``fpga-rcnn image``: a model's memory image and layout, for a bare-metal or PYNQ host."""

import argparse
import inspect
import json
import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from boards.export import host
from boards.export.c_host import model_header
from boards.export.image import describe, memory_image
from boards.export.register_map import c_header
from compiler.errors import UserError
from compiler.files import write_atomically
from compiler.graph import Shape
from fpga_rcnn.api import load
from fpga_rcnn.detector import Detector, as_pixels
from fpga_rcnn.images.reading import read_image, sample_photo
from fpga_rcnn.models import SHIPPED_DETECTOR
from fpga_rcnn.network import Network
from rtl.config import TARGETS

Tensors = dict[str, torch.Tensor]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--model", type=Path, metavar="FILE", help="default: the shipped detector")
    parser.add_argument("--board", choices=TARGETS, default="axi", help="default: %(default)s")
    parser.add_argument(
        "--size",
        metavar="WxH",
        help="of a detector's pictures before they are resized, such as 640x480 (default: square)",
    )
    parser.add_argument("--out", type=Path, metavar="DIR", help="default: build/BOARD/image")


def run(args: argparse.Namespace) -> int:
    size = _parse_size(args.size) if args.size is not None else None
    model = load(args.model or SHIPPED_DETECTOR, args.board)
    inputs, details = _frame(model, size) if isinstance(model, Detector) else _noise(model, size)
    program = model.runner.program({name: Shape(*value.shape) for name, value in inputs.items()})
    job, golden = program.job(inputs), model.graph.golden(inputs)
    layout = describe(program, job) | details
    if isinstance(model, Network):
        for tensor in layout["inputs"] + layout["outputs"]:
            meaning = model.graph.quantisation[tensor["name"]]
            tensor |= {"scale": meaning.scales.tolist(), "zero": meaning.zeros.int().tolist()}

    files = {
        "image.bin": memory_image(program, job),
        "expected.bin": b"".join(golden[name].numpy().tobytes() for name in model.graph.outputs),
        "layout.json": json.dumps(layout, indent=1, ensure_ascii=False).encode(),
        "rcnn_model.h": model_header(layout).encode(),
        "rcnn_registers.h": c_header(job.target).encode(),
        "rcnn_host.py": inspect.getsource(host).encode(),
    }
    folder = args.out or Path("build", args.board, "image")
    if args.model and args.model.resolve() in {(folder / name).resolve() for name in files}:
        raise UserError(f"writing to {folder} would overwrite the model")
    for name, content in files.items():
        write_atomically(folder / name, content)
        print(f"wrote {folder / name} ({len(content):,} bytes)")
    return 0


def _parse_size(text: str) -> tuple[int, int]:
    """Height, then width."""
    if not (found := re.fullmatch(r"([1-9]\d{0,4})[xX]([1-9]\d{0,4})", text.strip())):
        raise UserError(f"--size must be a width and a height, such as 640x480, not {text!r}")
    return int(found[2]), int(found[1])


def _frame(detector: Detector, size: tuple[int, int] | None) -> tuple[Tensors, dict[str, Any]]:
    """The sample photo stretched to that shape, and what a host must know to frame its own."""
    framing = detector.framing
    height, width = size or (framing.min_size, framing.min_size)
    rows, columns = framing.resized(height, width)
    photo = as_pixels(read_image(sample_photo()))[: len(framing.background)]
    picture = {"rows": rows, "columns": columns, "background": list(framing.background)}
    inputs = replace(framing, fixed_size=(columns, rows)).inputs(photo)
    return inputs, {"picture": picture, "classes": detector.classes}


def _noise(network: Network, size: tuple[int, int] | None) -> tuple[Tensors, dict[str, Any]]:
    if size:
        raise UserError(
            "--size is for detectors: a network keeps the size that it was compiled for"
        )
    generator = torch.Generator().manual_seed(0)
    return {
        name: torch.randint(256, shape, dtype=torch.uint8, generator=generator)
        for name, shape in network.input_shapes.items()
    }, {}
