"""``fpga-rcnn compile``: quantise a model, and show where its cycles and accuracy go."""

import argparse
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from PIL import Image

import fpga_rcnn
from boards.registry import TARGETS
from compiler.detectors.raw_heads import RAW_HEADS
from compiler.errors import UserError
from compiler.files import require_free
from compiler.quantiser.calibration import MAX_SAMPLES, choose_samples
from fpga_rcnn.commands.options import add_force
from fpga_rcnn.images.picture_input import PictureInput
from fpga_rcnn.images.reading import list_pictures, read_image
from fpga_rcnn.network import Compiled, Network
from rtl.config import DEFAULT_TARGET

MAX_SIDE = 2016
FOR_FILES = ("mean", "std", "bgr", "head", "anchors", "scale_xy")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", help="an ONNX file, or a torchvision or timm name (timm/NAME if both have it)")
    add(
        "--calibration",
        type=Path,
        required=True,
        metavar="FOLDER",
        help=f"typical pictures, subfolders included; up to {MAX_SAMPLES} are used",
    )
    add("--checkpoint", type=Path, metavar="FILE", help="a state dict (default: published weights)")
    add("--classes", type=Path, metavar="FILE", help="class names, one a line")
    add("--keep", type=_names, metavar="NAME,...", help="compile only these of a YOLO's classes")
    add(
        "--size",
        type=int,
        nargs="+",
        metavar="PIXELS",
        help="height and width; one number is a YOLO's long side. For a Faster R-CNN, the short "
        "and the longest side",
    )
    add("--board", choices=TARGETS, default=DEFAULT_TARGET, help="default: %(default)s")
    add("--out", type=Path, metavar="FILE", help="default: MODEL.int8.safetensors")
    add_force(parser)
    add = parser.add_argument_group("for an ONNX file").add_argument
    add("--mean", type=float, nargs="+", metavar="V", help="taken from pixels of 0 to 255")
    add("--std", type=float, nargs="+", metavar="V", help="what they are then divided by")
    add("--bgr", action="store_true", help="the model takes blue first")
    add("--head", choices=RAW_HEADS, help="how to decode raw outputs")
    add("--anchors", type=_numbers, metavar="W,H,...", help="in pixels, the finest level first")
    add("--scale-xy", type=float, nargs="+", metavar="V", help="YOLOv4's scale_x_y")


def run(args: argparse.Namespace) -> int:
    if args.size and not (len(args.size) <= 2 and all(0 < n <= MAX_SIDE for n in args.size)):
        raise UserError(f"--size takes one or two numbers from 1 to {MAX_SIDE}")
    if not args.calibration.is_dir():
        raise UserError(f"{args.calibration} is not a folder of calibration pictures")
    pictures = list_pictures([args.calibration], subfolders=True)
    file = Path(args.model)
    is_file = file.suffix.lower() == ".onnx" or file.is_file()
    out = args.out or Path(
        f"{file.stem if is_file else args.model.replace('/', '-')}.int8.safetensors"
    )
    inputs = [file, args.checkpoint, args.classes, *pictures]
    if out.exists() and any(path and path.exists() and out.samefile(path) for path in inputs):
        raise UserError(f"{out} is one of the inputs; choose another --out")
    require_free(out, force=args.force)

    options = {name: getattr(args, name) for name in (*FOR_FILES, "keep")}
    options["classes"] = _class_names(args.classes) if args.classes else None
    chosen = [pictures[index] for index in choose_samples(len(pictures))]
    print(f"compiling {args.model} with {len(chosen)} pictures", file=sys.stderr)
    model: Compiled
    if is_file:
        if args.checkpoint:
            raise UserError("--checkpoint is for named models; an ONNX file holds its own weights")
        model = fpga_rcnn.compile(file, _read(chosen), args.board, size=args.size, **options)
    else:
        model = _compile_named(args, _read(chosen), options)
    model.save(out)
    print(layer_table(model))
    if isinstance(model, Network):
        print(_what_it_is(model))
    print(f"wrote {out}")
    return 0


def _compile_named(
    args: argparse.Namespace, photos: Iterator[Image.Image], options: dict[str, Any]
) -> Compiled:
    # timm takes seconds to import, and an ONNX file has no use for it.
    from fpga_rcnn.models.zoo import load_named

    for name in FOR_FILES:
        if options[name]:
            raise UserError(
                f"--{name.replace('_', '-')} is for ONNX files; {args.model} has its own"
            )
    model, prepare, classes = load_named(args.model, args.checkpoint, args.size)
    options["classes"] = options["classes"] or classes
    pictures = prepare if isinstance(prepare, PictureInput) else None
    return fpga_rcnn.compile(model, photos, args.board, pictures=pictures, **options)


def _read(paths: list[Path]) -> Iterator[Image.Image]:
    """All are held at once, so large photos are shrunk to more than any model takes."""
    for picture in map(read_image, paths):
        picture.thumbnail((MAX_SIDE, MAX_SIDE))
        yield picture


def _what_it_is(model: Network) -> str:
    if model.is_classifier:
        line = "It is a classifier, for `fpga-rcnn classify`."
    else:
        line = (
            "No detection head was recognised, so it is a plain network: `Network.run` gives its "
            "outputs. If they are a YOLO's raw maps, give --head."
        )
    if model.tail and model.tail.arithmetic:
        line += (
            f" After the core's last layer, the host computes: {', '.join(model.tail.arithmetic)}."
        )
    return line


def layer_table(model: Compiled) -> str:
    program = model.runner.program(model.input_shapes)
    width = max(len(layer.name) for layer in program.layers) + 2
    lines = [f"{'layer':{width}}{'engine':10}{'cycles':>12}{'share':>8}{'error':>8}"]
    for layer in program.layers:
        error = f"{model.errors[layer.name]:.1%}" if layer.name in model.errors else "-"
        cost = f"{layer.cycles:>12,}{layer.cycles / program.cycles:>8.1%}"
        lines.append(f"{layer.name:{width}}{layer.engine.name.lower():10}{cost}{error:>8}")
    _, rows, columns = next(iter(model.input_shapes.values()))
    lines.append(f"{'total':{width + 10}}{program.cycles:>12,}")
    lines.append(f"Cycles are estimates for {model.board} at {columns}x{rows}.")
    lines.append("Errors are against float, as a share of each layer's standard deviation.")
    return "\n".join(lines)


def _names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",") if name.strip()]


def _numbers(text: str) -> list[float]:
    return [float(number) for number in text.replace(",", " ").split()]


def _class_names(path: Path) -> list[str]:
    try:
        names = [line.strip() for line in path.read_text("utf-8-sig").splitlines() if line.strip()]
    except UnicodeDecodeError:
        raise UserError(f"{path} is not UTF-8 text") from None
    if not names:
        raise UserError(f"{path} holds no names")
    return names
