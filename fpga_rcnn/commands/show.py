"""``fpga-rcnn show``: draw what an engine computes on a photo."""

import argparse
import io
from pathlib import Path

from boards.registry import TARGETS
from compiler.errors import UserError
from compiler.files import write_atomically
from fpga_rcnn.commands.options import add_device
from fpga_rcnn.driver.runner import DEFAULT_DEVICE
from fpga_rcnn.images.reading import read_image, sample_photo
from fpga_rcnn.images.show import anchors, bins
from rtl.config import DEFAULT_TARGET

SUBJECTS = {"anchors": anchors, "bins": bins}
SUFFIXES = (".png", ".jpg", ".jpeg", ".webp", ".svg", ".pdf")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    subparsers = parser.add_subparsers(required=True, metavar="SUBJECT", dest="subject")
    for name, subject in SUBJECTS.items():
        options = subparsers.add_parser(name, help=subject.__doc__, description=subject.__doc__)
        options.add_argument("image", nargs="?", type=Path, help="default: a sample photo")
        add_device(options, DEFAULT_DEVICE)
        options.add_argument("--board", default=DEFAULT_TARGET, choices=TARGETS)
        options.add_argument(
            "--out", type=Path, default=f"{name}.png", help="a picture file, or a folder for one"
        )
        subject.add_arguments(options)


def run(args: argparse.Namespace) -> int:
    source = args.image or sample_photo()
    photo = read_image(source)
    out = args.out
    if out.is_dir() or not out.suffix:
        out /= f"{args.subject}.png"
    if out.suffix.lower() not in SUFFIXES:
        raise UserError(f"cannot write {out}: its name must end in one of {', '.join(SUFFIXES)}")
    if out.exists() and out.samefile(source):
        raise UserError(f"{out} is the input picture; choose another --out")
    content = io.BytesIO()
    SUBJECTS[args.subject].draw(photo, args).savefig(content, format=out.suffix[1:].lower())
    write_atomically(out, content.getvalue())
    print(f"wrote {out}")
    return 0
