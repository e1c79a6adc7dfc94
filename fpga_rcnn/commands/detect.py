"""``fpga-rcnn detect``: find objects in pictures and video."""

import argparse
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import groupby
from pathlib import Path

from PIL import Image
from tqdm import tqdm

from compiler.errors import UserError
from compiler.files import require_free
from fpga_rcnn.commands.detect_report import core_of, print_json, say, summary
from fpga_rcnn.commands.detect_video import detect_video, names_a_file
from fpga_rcnn.commands.interruption import interruptible, uninterrupted
from fpga_rcnn.commands.options import add_detector, add_device, add_force
from fpga_rcnn.commands.picture_options import add_out, add_tile, chosen_out
from fpga_rcnn.datasets.writing import WRITERS, LabelWriter
from fpga_rcnn.detector import DEFAULT_THRESHOLD, Detections, Detector
from fpga_rcnn.driver.runner import DEFAULT_DEVICE
from fpga_rcnn.images.drawing import draw_detections
from fpga_rcnn.images.reading import (
    PICTURE_SUFFIXES,
    VIDEO_SUFFIXES,
    list_pictures,
    read_image,
    sample_photo,
    visible_files,
)
from fpga_rcnn.images.saving import save_image
from fpga_rcnn.models.loading import load_detector

DEFAULT_OUT = Path("detections")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "sources",
        nargs="*",
        type=Path,
        metavar="IMAGE|FOLDER|VIDEO|webcam:N",
        help="default: a sample photo",
    )
    add_device(parser, DEFAULT_DEVICE)
    add_detector(parser)
    add(
        "--threshold",
        type=float,
        default=DEFAULT_THRESHOLD,
        help="the score to beat, or with --track, to start a track (default: %(default)s)",
    )
    add_tile(parser)
    add("--track", action="store_true", help="give each object in a video a lasting id")
    add("--json", action="store_true", help="print one line of JSON a picture or frame")
    add("--format", choices=[*WRITERS, "mot"], help="write labels, and not annotated pictures")
    add_out(parser, "the results", DEFAULT_OUT)
    add_force(parser)


def run(args: argparse.Namespace) -> int:
    detector = load_detector(args.model, args.board)
    detector.finder(args.device, args.threshold, args.tile)  # Refuses bad settings.
    as_video = args.track or args.format == "mot"
    paths = [x for given in args.sources or [sample_photo()] for x in _expand(given, as_video)]
    out = _choose_out(args, paths)
    labels = None
    if out and args.format in WRITERS:
        labels = WRITERS[args.format](out, detector.classes, force=args.force)
    progress = tqdm(total=len(paths), unit="file", leave=False, disable=len(paths) == 1 or None)
    done = 0
    try:
        with interruptible(), progress:
            for is_done in _detect_all(detector, paths, args, out, labels, progress.update):
                done += is_done
                progress.update()
    finally:
        if labels and labels.count:
            with uninterrupted():
                labels.close()
            say(args, f"wrote {args.format} labels for {labels.count} pictures in {out}")
    return 0 if done == len(paths) else 1


def _is_video(path: Path) -> bool:
    return str(path).startswith("webcam:") or path.suffix.lower() in VIDEO_SUFFIXES or path.is_dir()


def _expand(given: Path, as_video: bool) -> list[Path]:
    """A folder gives its pictures, which may be the frames of one video, or else its videos."""
    if not given.is_dir():
        if as_video and not _is_video(given):
            raise UserError(f"tracks need a video, a webcam or a folder of frames, not {given}")
        return [given]
    if visible_files(given, PICTURE_SUFFIXES):
        return [given] if as_video else list_pictures([given])
    return visible_files(given, VIDEO_SUFFIXES) or list_pictures([given])


def _choose_out(args: argparse.Namespace, paths: list[Path]) -> Path | None:
    """A folder, or for one video, perhaps the file to write."""
    if not (args.out and names_a_file(args) and any(map(_is_video, paths))):
        return chosen_out(args.out or (DEFAULT_OUT if args.format or not args.json else None))
    if len(paths) > 1:
        raise UserError(f"--out {args.out} names one file; for several sources, name a folder")
    if args.out.resolve() == paths[0].resolve():
        raise UserError(f"cannot write {args.out}: it is the input")
    require_free(args.out, force=args.force)
    return args.out


def _detect_all(
    detector: Detector,
    paths: list[Path],
    args: argparse.Namespace,
    out: Path | None,
    labels: LabelWriter | None,
    skip: Callable[[], object],
) -> Iterator[bool]:
    """Whether each source went well. A picture that cannot be read is reported and left out."""
    waiting: deque[tuple[Path, Image.Image]] = deque()

    def readable(pictures: Iterable[Path]) -> Iterator[Image.Image]:
        for path in pictures:
            try:
                waiting.append((path, read_image(path)))
            except UserError as error:
                tqdm.write(f"error: {error}", sys.stderr)
                skip()
            else:
                yield waiting[-1][1]

    for are_videos, sources in groupby(paths, _is_video):
        if are_videos:
            yield from (detect_video(detector, path, args, out, labels) for path in sources)
            continue
        for found in detector.finder(args.device, args.threshold, args.tile)(readable(sources)):
            _report(*waiting.popleft(), found, detector.classes, args, out, labels)
            yield True


def _report(
    path: Path,
    image: Image.Image,
    found: Detections,
    classes: Sequence[str],
    args: argparse.Namespace,
    out: Path | None,
    labels: LabelWriter | None,
) -> None:
    report = [f"{path}: {summary(found.labels)}"]
    if found.cycles is not None:
        report.append(f"the {core_of(args)} equals golden bit for bit: {found.cycles:,} cycles")
    if labels:
        with uninterrupted():
            labels.add(path, image, found, copy=True)
    elif out:
        suffix = ".jpg" if path.suffix.lower().startswith(".j") else ".png"
        drawn = draw_detections(image, found, classes)
        report.append(f"wrote {save_image(drawn, out / f'{path.stem}{suffix}')}")
    say(args, "\n  ".join(report))
    if args.json:
        print_json(path, found)
