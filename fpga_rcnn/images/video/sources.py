"""The frames of a video file, a webcam or a row of pictures: upright, each with its time."""

import re
import struct
from collections.abc import Generator, Iterable, Iterator
from dataclasses import dataclass
from fractions import Fraction
from os import PathLike
from pathlib import Path
from time import sleep
from typing import Any, NamedTuple

import av
from PIL import Image

from fpga_rcnn.images.reading import UnreadableError, as_rgb, list_pictures, read_image
from fpga_rcnn.images.video.webcam import latest, open_webcam

USUAL_RATE = Fraction(30)
SLACK_SECONDS = 0.5
"""How much shorter than it says a sound file may be."""


class Shot(NamedTuple):
    time: float
    """Seconds since the first frame. It always increases."""
    image: Image.Image


@dataclass
class Source:
    shots: Generator[Shot, None, None]
    """A damaged stream gives all that it can, and then raises ``UnreadableError``."""
    rate: Fraction = USUAL_RATE
    length: int | None = None
    pixel_aspect: Fraction | None = None


def open_source(given: str | PathLike[str] | Iterable[Image.Image]) -> Source:
    if not isinstance(given, str | PathLike):
        return Source(_in_a_row(map(as_rgb, given)))
    if str(given).startswith("webcam:"):
        container = open_webcam(str(given))
    elif (path := Path(given)).is_dir():
        pictures = sorted(list_pictures([path]), key=_by_number)
        return Source(_in_a_row(map(read_image, pictures)), length=len(pictures))
    else:
        container = _open_file(path)
    stream = container.streams.best("video")
    if stream is None:
        container.close()
        raise UnreadableError(f"cannot read {given}: it holds no video")
    # A raw stream has no duration to take an average over.
    rate = (container.duration and stream.average_rate) or stream.guessed_rate or USUAL_RATE
    length = stream.frames or round((container.duration or 0) / av.time_base * rate) or None
    frames = _decode(container, stream, str(given))
    if str(given).startswith("webcam:"):
        frames, length = latest(frames), None
    return Source(_as_shots(frames, rate), rate, length, stream.sample_aspect_ratio)


def _open_file(path: Path) -> Any:
    try:
        # A file's name, or a playlist inside it, must not reach the network.
        options = {"protocol_whitelist": "file"}
        return av.open(f"file:{path.absolute()}", options=options)
    except av.FFmpegError as error:
        raise UnreadableError(f"cannot read {path}: {error.strerror}") from None


def _by_number(path: Path) -> list[str]:
    """frame_9 comes before frame_10."""
    return [part.zfill(20) if part.isdigit() else part for part in re.split(r"(\d+)", path.name)]


def _in_a_row(images: Iterable[Image.Image]) -> Generator[Shot, None, None]:
    for index, image in enumerate(images):
        yield Shot(float(index / USUAL_RATE), image)


def _decode(container: Any, stream: Any, name: str) -> Generator[av.VideoFrame, None, None]:
    count, end, problem = 0, 0.0, None
    with container:
        for packet in _packets(container):
            if isinstance(packet, av.FFmpegError):
                problem, packet = packet.strerror, None
            elif packet.pts is not None or packet.dts is not None:
                stamp = packet.dts if packet.pts is None else packet.pts
                end = max(end, float((stamp + (packet.duration or 0)) * packet.time_base))
            if packet is not None and packet.stream_index != stream.index:
                continue
            try:
                frames = stream.decode(packet)
            except av.FFmpegError as error:
                problem, frames = problem or error.strerror, []
            for frame in frames:
                count += 1
                problem = problem or (f"frame {count} is corrupt" if frame.is_corrupt else None)
                yield frame
        stated = _stated_seconds(container, stream)
    if end and end < stated - SLACK_SECONDS:
        problem = f"it ends after {end:.1f} of its {stated:.1f} seconds"
    if problem or not count:
        raise UnreadableError(
            f"{name} is damaged ({problem or 'it is empty'}); {count} frames were read"
        )


def _packets(container: Any) -> Iterator[Any]:
    """Every stream's, and last the error that ended them, if one did."""
    while True:
        try:
            yield from container.demux()
        except BlockingIOError:
            sleep(0.005)  # Some cameras say so while they have no new frame.
            continue
        except av.FFmpegError as error:
            yield error
        return


def _stated_seconds(container: Any, stream: Any) -> float:
    """By the file's own header. Other formats' durations are guessed from their size."""
    kinds = set(container.format.name.split(","))
    if "avi" in kinds:
        return float(stream.frames * stream.time_base)
    return (container.duration or 0) / av.time_base if kinds & {"mp4", "matroska", "flv"} else 0


def _as_shots(
    frames: Generator[av.VideoFrame, None, None], rate: Fraction
) -> Generator[Shot, None, None]:
    turns, start, time = None, 0.0, -1 / float(rate)
    try:
        for frame in frames:
            is_first = turns is None
            turns = _turns(frame) if turns is None else turns
            # Joined recordings start their clocks again, and raw streams have none.
            if frame.time is None or is_first or frame.time - start <= time:
                time += 1 / float(rate)
                start = (frame.time or 0) - time
            else:
                time = frame.time - start
            image = frame.to_image()
            for turn in turns:
                image = image.transpose(turn)
            yield Shot(time, image)
    finally:
        frames.close()


def _turns(frame: av.VideoFrame) -> list[Image.Transpose]:
    """What the display matrix asks for. Phones use it to turn and to mirror."""
    if (matrix := frame.side_data.get("DISPLAYMATRIX")) is None:
        return []
    xx, xy, _, yx, yy, *_ = struct.unpack("9i", bytes(matrix))
    is_sideways = abs(xy) > abs(xx)
    wanted = {
        Image.Transpose.TRANSPOSE: is_sideways,
        Image.Transpose.FLIP_LEFT_RIGHT: (yx if is_sideways else xx) < 0,
        Image.Transpose.FLIP_TOP_BOTTOM: (xy if is_sideways else yy) < 0,
    }
    return [turn for turn, is_wanted in wanted.items() if is_wanted]
