"""``fpga-rcnn classify``: name what pictures show."""

import argparse
import json
import sys
from pathlib import Path

import fpga_rcnn
from boards.registry import TARGETS
from compiler.errors import UserError
from fpga_rcnn.commands.options import add_device
from fpga_rcnn.driver.runner import DEFAULT_DEVICE
from fpga_rcnn.images.reading import list_pictures, read_image
from fpga_rcnn.network import Classification, Network


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("images", nargs="+", type=Path, metavar="IMAGE", help="pictures, or folders of them")
    add("--model", type=Path, required=True, metavar="FILE", help="a file from `compile`")
    add("--board", choices=TARGETS, help="default: the model's own")
    add_device(parser, DEFAULT_DEVICE)
    add("--top", type=int, default=5, metavar="N", help="classes to list (default: %(default)s)")
    add("--json", action="store_true", help="one line a picture")


def run(args: argparse.Namespace) -> int:
    model = fpga_rcnn.load(args.model, args.board)
    if not isinstance(model, Network):
        raise UserError(f"{args.model} holds a detector; use `fpga-rcnn detect`")
    status = 0
    for path in list_pictures(args.images):
        try:
            picture = read_image(path)
        except UserError as error:
            print(f"error: {error}", file=sys.stderr)
            status = 1
            continue
        found = model.classify(picture, args.device, args.top)
        print(_as_json(path, found) if args.json else _as_text(path, found), flush=True)
    return status


def _as_json(path: Path, found: Classification) -> str:
    scores = [round(score, 6) for score in found.scores.tolist()]
    fields = {"labels": found.labels, "indices": found.indices.tolist(), "scores": scores}
    return json.dumps({"image": str(path), **fields, "cycles": found.cycles})


def _as_text(path: Path, found: Classification) -> str:
    checked = f": {found.cycles:,} cycles, equal to golden" if found.cycles else ""
    lines = (
        f"  {score:6.1%}  {label}" for label, score in zip(found.labels, found.scores, strict=True)
    )
    return "\n".join([f"{path}{checked}", *lines])
