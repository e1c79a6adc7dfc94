"""``fpga-rcnn compile``: quantise a named model, and show where its cycles and accuracy go."""

import argparse
import sys
from pathlib import Path

import fpga_rcnn
from compiler.errors import UserError
from compiler.quantiser.calibration import MAX_SAMPLES, choose_samples
from fpga_rcnn.images.reading import PICTURE_SUFFIXES, read_image, visible_files
from fpga_rcnn.models.zoo import load_named
from fpga_rcnn.network import Compiled
from rtl.config import DEFAULT_TARGET, TARGETS

MAX_SIDE = 2016


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", help="a torchvision or timm name; write timm/NAME for one that both have")
    add(
        "--calibration",
        type=Path,
        required=True,
        metavar="FOLDER",
        help=f"typical pictures, subfolders included; up to {MAX_SAMPLES} are used",
    )
    add("--checkpoint", type=Path, metavar="FILE", help="a state dict (default: published weights)")
    add("--classes", type=Path, metavar="FILE", help="a detector's class names, one a line")
    add(
        "--size",
        type=int,
        nargs="+",
        metavar="PIXELS",
        help="a classifier's height and width, or a detector's short and longest side",
    )
    add("--board", choices=TARGETS, default=DEFAULT_TARGET, help="default: %(default)s")
    add("--out", type=Path, metavar="FILE", help="default: MODEL.int8.safetensors")


def run(args: argparse.Namespace) -> int:
    if args.size and not (len(args.size) <= 2 and all(0 < n <= MAX_SIDE for n in args.size)):
        raise UserError(f"--size takes one or two numbers from 1 to {MAX_SIDE}")
    pictures = _pictures(args.calibration)
    out = args.out or Path(f"{args.model.replace('/', '-')}.int8.safetensors")
    if out.is_dir():
        raise UserError(f"--out takes a file's name, and {out} is a folder")
    inputs = [args.checkpoint, args.classes, *pictures]
    if out.exists() and any(path and out.samefile(path) for path in inputs):
        raise UserError(f"{out} is one of the inputs; choose another --out")
    names = _class_names(args.classes) if args.classes else None

    named = load_named(args.model, args.checkpoint, args.size)
    chosen = [pictures[index] for index in choose_samples(len(pictures))]
    print(f"compiling {args.model} with {len(chosen)} pictures", file=sys.stderr)
    calibration = [named.prepare(read_image(path)) for path in chosen]
    model = fpga_rcnn.compile(named.model, calibration, args.board, classes=names or named.classes)
    model.save(out)
    print(layer_table(model))
    print(f"wrote {out}")
    return 0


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


def _pictures(folder: Path) -> list[Path]:
    if not folder.is_dir():
        raise UserError(f"{folder} is not a folder of calibration pictures")
    pictures = visible_files(folder, PICTURE_SUFFIXES)
    for inner in sorted(folder.rglob("*/")):
        if not any(part.startswith(".") for part in inner.relative_to(folder).parts):
            pictures += visible_files(inner, PICTURE_SUFFIXES)
    if not pictures:
        raise UserError(f"{folder} holds no pictures")
    return pictures


def _class_names(path: Path) -> list[str]:
    try:
        names = [line.strip() for line in path.read_text("utf-8-sig").splitlines()]
    except UnicodeDecodeError:
        raise UserError(f"{path} is not UTF-8 text") from None
    return [name for name in names if name.strip("_").lower() not in ("", "background")]
