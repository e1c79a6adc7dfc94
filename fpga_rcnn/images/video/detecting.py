"""A detector's results for a video, a frame at a time."""

from collections import deque
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing
from functools import partial
from os import PathLike
from typing import NamedTuple, Self

import torch
from PIL import Image

from fpga_rcnn.detector import Detections, Detector
from fpga_rcnn.driver.runner import Inputs, Run
from fpga_rcnn.images.video.sources import Shot, open_source
from fpga_rcnn.images.video.tracking import FOLLOW_SCORE, Tracker
from fpga_rcnn.tiled import in_tiles


class Frame(NamedTuple):
    number: int
    """Counted from 1."""
    time: float
    """Seconds since the first frame."""
    image: Image.Image
    boxes: torch.Tensor
    labels: list[str]
    scores: torch.Tensor
    cycles: int | None
    ids: list[int] | None
    """Each box's track, or None without tracking."""

    @property
    def found(self) -> Detections:
        return Detections(self.boxes, self.labels, self.scores, self.cycles)


class Video:
    """An iterator over ``Frame``. Leaving its ``with`` block frees the camera and the device."""

    def __init__(
        self,
        detector: Detector,
        source: str | PathLike[str] | Iterable[Image.Image],
        device: str,
        threshold: float,
        track: bool,
        tile: int,
    ) -> None:
        self._detector, self._device = detector, device
        self._least = min(threshold, FOLLOW_SCORE) if track else threshold
        detector.runner_for(threshold)  # Refuses a bad one.
        find = partial(detector.find_through, self._stream, self._least)
        self._find = in_tiles(find, tile, detector.long_side)
        self.source = open_source(source)
        self.runs = self.checked = 0
        """How many inputs the device ran, and how many of those were compared with golden."""
        self._tracker = Tracker(float(self.source.rate), threshold) if track else None
        self._frames = self._run()

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Frame:
        return next(self._frames)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._frames.close()

    def _run(self) -> Generator[Frame, None, None]:
        waiting: deque[Shot] = deque()

        def images() -> Iterator[Image.Image]:
            with closing(self.source.shots) as shots:
                for shot in shots:
                    waiting.append(shot)
                    yield shot.image

        with closing(self._find(images())) as results:
            for number, found in enumerate(results, start=1):
                (time, image), ids = waiting.popleft(), None
                if self._tracker:
                    found, ids = self._tracker.follow(found, time)
                yield Frame(number, time, image, *found, ids)

    def _stream(self, inputs: Iterable[Inputs]) -> Generator[Run, None, None]:
        stream = self._detector.runner_for(self._least).stream(inputs, self._device)
        try:
            with stream:
                yield from stream
        finally:
            self.runs, self.checked = stream.frames, stream.checked
