"""``fpga-rcnn detect`` on a video, a webcam or a folder of frames."""

import argparse
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from tqdm import tqdm

from compiler.errors import HardwareError
from fpga_rcnn.commands.detect_report import core_of, print_json, say, summary
from fpga_rcnn.commands.interruption import uninterrupted
from fpga_rcnn.datasets.writing import LabelWriter
from fpga_rcnn.detector import Detector
from fpga_rcnn.images.drawing import draw_detections
from fpga_rcnn.images.reading import UnreadableError
from fpga_rcnn.images.saving import free_name
from fpga_rcnn.images.video.detecting import Frame, Video
from fpga_rcnn.images.video.writing import VIDEO_OUTPUTS, VideoWriter, mot_lines


def names_a_file(args: argparse.Namespace) -> bool:
    suffixes = {None: VIDEO_OUTPUTS, "mot": (".txt",)}.get(args.format, ())
    return args.out is not None and args.out.suffix.lower() in suffixes and not args.out.is_dir()


def detect_video(
    detector: Detector,
    path: Path,
    args: argparse.Namespace,
    out: Path | None,
    labels: LabelWriter | None,
) -> bool:
    """Returns whether all of it could be read. Whatever stops it, what was done is kept."""
    stem = path.resolve().stem.replace(":", "-")
    if out and not names_a_file(args):
        out = free_name(out / f"{stem}{'.txt' if args.format == 'mot' else '.mp4'}")
    try:
        video = detector.detect_video(
            path, args.device, args.threshold, track=args.track, tile=args.tile
        )
        with _reporting(video, path, args, None if labels else out) as count, video:
            with _saver(video, detector, args, None if labels else out) as save:
                for frame in tqdm(
                    video, stem, video.source.length, leave=False, unit="frame", disable=None
                ):
                    with uninterrupted():
                        save(frame)
                        if labels:
                            name = Path(f"{stem}_{frame.number:06}.jpg")
                            labels.add(name, frame.image, frame.found, copy=False)
                        if args.json:
                            ids = {"ids": frame.ids} if args.track else {}
                            time = round(frame.time, 6)
                            print_json(path, frame.found, frame=frame.number, time=time, **ids)
                        count(frame)
    except UnreadableError as error:
        tqdm.write(f"error: {error}", sys.stderr)
        return False
    return True


@contextmanager
def _saver(
    video: Video, detector: Detector, args: argparse.Namespace, path: Path | None
) -> Iterator[Callable[[Frame], object]]:
    if path is None:
        yield lambda _: None
    elif args.format == "mot":
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("w", buffering=1) as file:
            yield lambda frame: file.write(mot_lines(frame))
    else:
        writer = VideoWriter(path, video.source.rate, video.source.pixel_aspect)
        try:
            yield lambda frame: writer.write(
                draw_detections(frame.image, frame.found, detector.classes, frame.ids), frame.time
            )
        finally:
            with uninterrupted():
                writer.close()


@contextmanager
def _reporting(
    video: Video, path: Path, args: argparse.Namespace, saved: Path | None
) -> Iterator[Callable[[Frame], None]]:
    """Counts tracks, or without them boxes, and prints the totals at the end."""
    totals: Counter[str] = Counter()
    frames = last_id = 0

    def count(frame: Frame) -> None:
        nonlocal frames, last_id
        ids = frame.ids or [last_id + 1] * len(frame.labels)
        totals.update(name for name, n in zip(frame.labels, ids, strict=True) if n > last_id)
        frames, last_id = frame.number, max([last_id, *(frame.ids or ())])

    try:
        yield count
    finally:
        kind = "tracks" if args.track else "boxes"
        if frames:
            say(args, f"{path}: {frames} frames; {kind}: {summary(totals)}")
        if frames and video.checked and not isinstance(sys.exception(), HardwareError):
            checked = f"{video.checked} of {video.runs} runs were checked"
            say(args, f"  the {core_of(args)} equals golden bit for bit: {checked}")
        if frames and saved:
            say(args, f"  wrote {saved}")
