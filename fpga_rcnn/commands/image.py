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
from boards.registry import TARGETS
from compiler.errors import UserError
from compiler.files import require_free, write_atomically
from compiler.graph import Shape
from fpga_rcnn.api import load
from fpga_rcnn.commands.options import add_force
from fpga_rcnn.detector import Detector
from fpga_rcnn.images.reading import read_image, sample_photo
from fpga_rcnn.models import SHIPPED_DETECTOR
from fpga_rcnn.network import Network

Tensors = dict[str, torch.Tensor]
FILES = (
    "image.bin",
    "expected.bin",
    "layout.json",
    "rcnn_model.h",
    "rcnn_registers.h",
    "rcnn_host.py",
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--model", type=Path, metavar="FILE", help="default: the shipped detector")
    parser.add_argument("--board", choices=TARGETS, default="axi", help="default: %(default)s")
    parser.add_argument(
        "--size",
        metavar="WxH",
        help="of a detector's pictures before they are resized, such as 640x480 (default: its own)",
    )
    parser.add_argument("--out", type=Path, metavar="DIR", help="default: build/BOARD/image")
    add_force(parser)


def run(args: argparse.Namespace) -> int:
    size = _parse_size(args.size) if args.size is not None else None
    folder = args.out or Path("build", args.board, "image")
    paths = [folder / name for name in FILES]
    if args.model and args.model.resolve() in map(Path.resolve, paths):
        raise UserError(f"writing to {folder} would overwrite the model")
    require_free(*paths, force=args.force)
    model = load(args.model or SHIPPED_DETECTOR, args.board)
    inputs, details = _frame(model, size) if isinstance(model, Detector) else _noise(model, size)
    program = model.runner.program({name: Shape(*value.shape) for name, value in inputs.items()})
    job, golden = program.job(inputs), model.graph.golden(inputs)
    layout = describe(program, job) | details
    if isinstance(model, Network):
        for tensor in layout["inputs"] + layout["outputs"]:
            meaning = model.graph.quantisation[tensor["name"]]
            tensor |= {"scale": meaning.scales.tolist(), "zero": meaning.zeros.int().tolist()}
        layout["tail"] = model.tail and {"arithmetic": model.tail.arithmetic}

    contents = (
        memory_image(program, job),
        b"".join(golden[name].numpy().tobytes() for name in model.graph.outputs),
        json.dumps(layout, indent=1, ensure_ascii=False).encode(),
        model_header(layout).encode(),
        c_header(job.target).encode(),
        inspect.getsource(host).encode(),
    )
    for path, content in zip(paths, contents, strict=True):
        write_atomically(path, content)
        print(f"wrote {path} ({len(content):,} bytes)")
    if tail := layout.get("tail"):
        work = ", ".join(["rearranging", *tail["arithmetic"]])
        print(f"the outputs are the core's last maps; the model's last steps ({work}) are yours")
    return 0


def _parse_size(text: str) -> tuple[int, int]:
    """Height, then width."""
    if not (found := re.fullmatch(r"([1-9]\d{0,4})[xX]([1-9]\d{0,4})", text.strip())):
        raise UserError(f"--size must be a width and a height, such as 640x480, not {text!r}")
    return int(found[2]), int(found[1])


def _frame(detector: Detector, size: tuple[int, int] | None) -> tuple[Tensors, dict[str, Any]]:
    """The sample photo stretched to that shape, and what a host must know to frame its own."""
    framing = detector.framing
    width, height = framing.frame or framing.fixed_size or (framing.min_size, framing.min_size)
    height, width = size or (height, width)
    rows, columns = framing.resized(height, width)
    picture = {"height": height, "width": width, "rows": rows, "columns": columns}
    framed = {"stretch": bool(framing.fixed_size), "background": list(framing.background)}
    photo = detector.pixels(read_image(sample_photo()))
    inputs = replace(framing, fixed_size=(columns, rows)).inputs(photo, antialias=True)
    return inputs, {"picture": picture | framed, "classes": detector.classes}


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
