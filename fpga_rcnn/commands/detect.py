"""``fpga-rcnn detect``: find objects in pictures."""

import argparse
import io
import itertools
import json
import sys
from collections import Counter
from pathlib import Path

from PIL import Image
from tqdm import tqdm

from compiler.errors import UserError
from compiler.files import write_atomically
from fpga_rcnn.commands.options import add_detector, add_device
from fpga_rcnn.detector import Detections
from fpga_rcnn.driver.runner import DEFAULT_DEVICE
from fpga_rcnn.images.drawing import draw_detections
from fpga_rcnn.images.reading import PICTURE_SUFFIXES, read_image, sample_photo, visible_files
from fpga_rcnn.models.loading import load_detector

DEFAULT_OUT = Path("detections")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "images", nargs="*", type=Path, metavar="IMAGE|FOLDER", help="default: a sample photo"
    )
    add_device(parser, DEFAULT_DEVICE)
    add_detector(parser)
    parser.add_argument(
        "--threshold", type=float, default=0.5, help="the score to beat (default: %(default)s)"
    )
    parser.add_argument("--json", action="store_true", help="print one line of JSON a picture")
    parser.add_argument(
        "--out",
        type=Path,
        metavar="DIR",
        help=f"where annotated pictures go (default: {DEFAULT_OUT}, or nowhere with --json)",
    )


def run(args: argparse.Namespace) -> int:
    detector = load_detector(args.model, args.board)
    out = args.out or (None if args.json else DEFAULT_OUT)
    if out and out.exists() and not out.is_dir():
        raise UserError(f"--out {out} is a file, not a folder")
    paths = [path for given in args.images or [sample_photo()] for path in _pictures(given)]
    unreadable = 0
    with tqdm(paths, unit="picture", leave=False, disable=None) as progress:
        for path in progress:
            try:
                image = read_image(path)
            except UserError as error:
                tqdm.write(f"error: {error}", sys.stderr)
                unreadable += 1
                continue
            found = detector.detect(image, args.device, args.threshold)
            report = [f"{path}: {_summary(found)}"]
            if found.cycles is not None:
                where = "simulated RTL" if args.device == "rtl" else f"core on {args.device}"
                report.append(f"the {where} equals golden bit for bit: {found.cycles:,} cycles")
            if out:
                saved = _save(draw_detections(image, found, detector.classes), path, out)
                report.append(f"wrote {saved}")
            tqdm.write("\n  ".join(report), sys.stderr if args.json else sys.stdout)
            if args.json:
                tqdm.write(_as_json(path, found))
            sys.stdout.flush()
    return 1 if unreadable else 0


def _pictures(given: Path) -> list[Path]:
    if not given.is_dir():
        return [given]
    if paths := visible_files(given, PICTURE_SUFFIXES):
        return paths
    raise UserError(f"there are no pictures directly in {given}")


def _summary(found: Detections) -> str:
    counts = Counter(found.labels)
    return ", ".join(f"{count} {name}" for name, count in counts.items()) or "nothing found"


def _as_json(path: Path, found: Detections) -> str:
    return json.dumps(
        {
            "image": str(path),
            "boxes": [[round(corner, 2) for corner in box] for box in found.boxes.tolist()],
            "labels": found.labels,
            "scores": [round(score, 6) for score in found.scores.tolist()],
            "cycles": found.cycles,
        }
    )


def _save(image: Image.Image, source: Path, folder: Path) -> Path:
    """Write under the source's name, numbered if need be so that no file is replaced."""
    suffix, kind = (".jpg", "JPEG") if source.suffix.lower().startswith(".j") else (".png", "PNG")
    numbers = itertools.chain([""], (f"-{number}" for number in itertools.count(2)))
    names = (folder / f"{source.stem}{number}{suffix}" for number in numbers)
    path = next(name for name in names if not name.exists())
    image.save(content := io.BytesIO(), kind, quality=92, compress_level=1)
    write_atomically(path, content.getvalue())
    return path
