"""Writing a video, or its tracks, as the frames arrive."""

from fractions import Fraction
from pathlib import Path
from typing import Any

import av
from av.video.reformatter import ColorRange, Colorspace
from PIL import Image

from fpga_rcnn.images.video.detecting import Frame

TICK = Fraction(1, 90_000)
VIDEO_OUTPUTS = {".mp4": "mp4", ".mov": "mov", ".mkv": "matroska"}


class VideoWriter:
    """H.264 with each frame at its own time. The file is made at the first frame."""

    def __init__(self, path: Path, rate: Fraction, pixel_aspect: Fraction | None = None) -> None:
        self._path, self._rate, self._pixel_aspect = path, rate, pixel_aspect
        self._container: Any = None
        self._last = -1

    def write(self, image: Image.Image, time: float) -> None:
        if self._container is None:
            self._open(image.size)
        # A stream may change its size on the way.
        canvas = image if image.size == self._size else image.resize(self._size)
        if self._size != (self._stream.cctx.width, self._stream.cctx.height):
            canvas = canvas.crop((0, 0, self._stream.cctx.width, self._stream.cctx.height))
        frame = av.VideoFrame.from_image(canvas).reformat(
            format="yuv420p", dst_colorspace=Colorspace.ITU601, dst_color_range=ColorRange.MPEG
        )
        frame.pts = self._last = max(round(time / TICK), self._last + 1)
        frame.time_base = TICK
        self._mux(frame)

    def close(self) -> None:
        if self._container is not None:
            with self._container:
                self._mux(None)

    def _open(self, size: tuple[int, int]) -> None:
        self._path.parent.mkdir(parents=True, exist_ok=True)
        kind, options = VIDEO_OUTPUTS[self._path.suffix.lower()], {"flush_packets": "1"}
        if kind != "matroska":
            # In fragments until it is closed, so that even a killed run leaves a file that plays.
            options |= {"movflags": "hybrid_fragmented", "frag_duration": "1000000"}
        self._container = av.open(f"file:{self._path.absolute()}", "w", kind, options)
        options = {"preset": "superfast", "tune": "zerolatency", "colorspace": "smpte170m"}
        stream = self._container.add_stream("libx264", self._rate, options)
        # Players want colour at half the resolution, and so even sides.
        stream.cctx.width, stream.cctx.height = (side + side % 2 for side in size)
        stream.cctx.pix_fmt, stream.time_base, stream.cctx.time_base = "yuv420p", TICK, TICK
        if self._pixel_aspect:
            stream.cctx.sample_aspect_ratio = self._pixel_aspect
        self._stream, self._size = stream, size

    def _mux(self, frame: av.VideoFrame | None) -> None:
        for packet in self._stream.encode(frame):
            packet.duration = round(1 / self._rate / packet.time_base)
            self._container.mux(packet)


def mot_lines(frame: Frame) -> str:
    """MOTChallenge's text: frame, id, left, top, width, height and score, with pixels from 1."""
    ids = frame.ids or [-1] * len(frame.labels)
    rows = zip(ids, frame.boxes.tolist(), frame.scores.tolist(), strict=True)
    return "".join(
        f"{frame.number},{track},{x1 + 1:.2f},{y1 + 1:.2f},{x2 - x1:.2f},{y2 - y1:.2f},"
        f"{score:.4f},-1,-1,-1\n"
        for track, (x1, y1, x2, y2), score in rows
    )
