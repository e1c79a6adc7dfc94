"""A compiled detector: a Faster R-CNN, a YOLO or an SSD."""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from os import PathLike
from typing import TYPE_CHECKING, Any, NamedTuple

import torch
from PIL import Image
from torchvision.transforms.v2.functional import pil_to_tensor

from compiler.box_lists import least_score, read_boxes
from compiler.detectors.framing import Framing
from compiler.detectors.prepared import Prepared
from compiler.errors import UserError
from compiler.graph import Graph, Shape
from compiler.ops.boxes import Detect
from compiler.ops.heads import OneStage
from fpga_rcnn.driver.runner import DEFAULT_DEVICE, Inputs, Run, Runner
from fpga_rcnn.images.reading import as_rgb
from fpga_rcnn.network import Compiled, Result, as_floats, total_cycles
from fpga_rcnn.tiled import Find, in_tiles

if TYPE_CHECKING:
    from fpga_rcnn.images.video.detecting import Video

DEFAULT_THRESHOLD = 0.5
"""The score above which a box is worth showing."""


class Detections(NamedTuple):
    boxes: torch.Tensor
    """(n, 4) of x1, y1, x2, y2 in the picture's own pixels, best first."""
    labels: list[str]
    scores: torch.Tensor
    cycles: int | None
    """The core's count from start to done; None on golden."""


class Detector(Compiled):
    kind = "detector"

    def __init__(
        self, graph: Graph, interface: Mapping[str, Any], board: str, errors: Mapping[str, float]
    ) -> None:
        super().__init__(graph, interface, board, errors)
        self.classes: list[str] = list(interface["classes"])
        """Their names, without the background."""
        self.framing = Framing(**interface["framing"])
        self._prepared = interface.get("prepared") and Prepared.loaded(**interface["prepared"])
        self._other_runners: dict[int, Runner] = {}

    @property
    def input_shapes(self) -> dict[str, Shape]:
        """Those of a square picture; ``framing.input_shapes`` gives any other's."""
        return self.framing.input_shapes(self.framing.min_size, self.framing.min_size)

    @property
    def interface(self) -> Mapping[str, Any]:
        """All that is saved beside the graph, with any keys that only other code knows."""
        return self._interface

    def with_interface(self, **entries: Any) -> "Detector":
        """The same detector, remembering these JSON values too."""
        return Detector(self.graph, {**self.interface, **entries}, self.board, self.errors)

    @property
    def long_side(self) -> int:
        """The most pixels that a resized picture has along a side."""
        return max(self.framing.fixed_size or self.framing.frame or [self.framing.max_size])

    @property
    def tile(self) -> int:
        """The side of the tiles that it was trained on, in a picture's own pixels, or else 0."""
        return self.interface.get("tile") or 0

    def detect(
        self,
        image: Image.Image,
        device: str = DEFAULT_DEVICE,
        threshold: float | None = None,
        *,
        tile: int | None = None,
    ) -> Detections:
        """The objects that score above ``threshold``. It and ``tile`` default to the model's."""
        (found,) = self.finder(device, threshold, tile)([image])
        return found

    def detect_video(
        self,
        source: str | PathLike[str] | Iterable[Image.Image],
        device: str = DEFAULT_DEVICE,
        threshold: float = DEFAULT_THRESHOLD,
        *,
        track: bool = False,
        tile: int | None = None,
    ) -> "Video":
        """An iterator over the frames of a video file, "webcam:N", a folder or any pictures."""
        from fpga_rcnn.images.video.detecting import Video

        return Video(self, source, device, threshold, track, self.tile if tile is None else tile)

    def finder(self, device: str, threshold: float | None = None, tile: int | None = None) -> Find:
        """``detect``, as a function of many pictures."""
        run_all = partial(self.runner_for(threshold).run_all, device=device)
        find = partial(self.find_through, run_all, threshold)
        return in_tiles(find, self.tile if tile is None else tile, self.long_side)

    def find_through(
        self,
        run_all: Callable[[Iterator[Inputs]], Any],
        threshold: float | None,
        images: Iterable[Image.Image],
    ) -> Generator[Detections, None, None]:
        """``run_all`` gives a run for each input, may read ahead, and is closed at the end."""
        sizes: deque[torch.Size] = deque()

        def inputs() -> Iterator[Inputs]:
            for pixels in map(self.pixels, images):
                sizes.append(pixels.shape[1:])
                yield self.inputs(pixels)

        with closing(run_all(inputs())) as runs:
            for run in runs:
                yield self.detections(run, sizes.popleft(), threshold)

    def run(self, x: Iterable[torch.Tensor], device: str = DEFAULT_DEVICE) -> Result:
        """As the float model: float pictures in; a dict of boxes, labels and scores for each.

        A detector that was calibrated on prepared inputs takes those. Labels count from 1.
        """
        found = []
        if self._prepared:
            inputs = x if isinstance(x, list | tuple) else [x]
            pictures = [p for y in inputs for p in self._prepared.pixels(as_floats(y, "the input"))]
        else:
            pictures = as_pictures(x, self.framing.channels)
        runs = list(self.runner.run_all(map(self.framing.inputs, pictures), device))
        for pixels, run in zip(pictures, runs, strict=True):
            boxes, scores, labels = self._read(run, pixels.shape[1:])
            found.append({"boxes": boxes, "labels": labels, "scores": scores})
        return Result(found, total_cycles(runs))

    def pixels(self, image: Image.Image | torch.Tensor) -> torch.Tensor:
        """The picture upright, as bytes of (channels, height, width)."""
        if self._prepared and not self._prepared.is_known:
            raise UserError(
                "this detector was compiled from prepared inputs and only `run` takes those; "
                "compile it with mean and std for it to take pictures"
            )
        return as_pixels(image, self.framing.channels)

    def inputs(self, pixels: torch.Tensor) -> dict[str, torch.Tensor]:
        """The graph's inputs."""
        return self.framing.inputs(pixels, antialias=True)

    def detections(
        self, run: Run, size: Sequence[int], threshold: float | None = None
    ) -> Detections:
        """What the graph found in a picture of this height and width."""
        boxes, scores, labels = self._read(run, size)
        kept = scores > (-1 if threshold is None else threshold)
        names = [self.classes[label - 1] for label in labels[kept].tolist()]
        return Detections(boxes[kept], names, scores[kept], run.cycles)

    def _read(self, run: Run, size: Sequence[int]) -> tuple[torch.Tensor, ...]:
        boxes, scores, labels = read_boxes(*run.outputs.values())
        height, width = size
        rows, columns = self.framing.resized(height, width)
        boxes = boxes / torch.tensor([columns, rows] * 2) * torch.tensor([width, height] * 2)
        return boxes, scores, labels

    def runner_for(self, threshold: float | None) -> Runner:
        """The runner whose graph gives every box that scores above ``threshold``."""
        if threshold is not None and not 0 <= threshold <= 1:
            raise UserError(f"the threshold must be from 0 to 1, not {threshold}")
        *earlier, last = self.graph.ops
        assert isinstance(last, Detect | OneStage)
        least = last.min_score if threshold is None else least_score(threshold)
        # A higher threshold saves a Faster R-CNN too little to be worth another program.
        if least == last.min_score or (least > last.min_score and isinstance(last, Detect)):
            return self.runner
        if least not in self._other_runners:
            graph = replace(self.graph, ops=(*earlier, replace(last, min_score=least)))
            self._other_runners = {least: self.runner.with_graph(graph)}
        return self._other_runners[least]


def as_pixels(picture: Image.Image | torch.Tensor, channels: int = 3) -> torch.Tensor:
    """Bytes of (channels, height, width), from floats from 0 to 1 or a PIL image.

    A PIL image is turned as its file would be, and becomes grey if ``channels`` is 1.
    """
    if isinstance(picture, Image.Image):
        upright = as_rgb(picture)
        return pil_to_tensor(upright.convert("L") if channels == 1 else upright)
    real = as_floats(picture, "a picture")
    if real.dim() != 3 or not real.numel():
        raise UserError(f"a picture must be (channels, height, width), not {tuple(real.shape)}")
    # Resampling overshoots a little; normalising goes much further.
    if real.min() < -0.5 or real.max() > 1.5:
        raise UserError("a picture's values must be from 0 to 1: the detector normalises them")
    return (real * 255).round().clamp(0, 255).to(torch.uint8)


def as_pictures(pictures: Any, channels: int = 3) -> list[torch.Tensor]:
    is_single = isinstance(pictures, Image.Image) or getattr(pictures, "ndim", None) == 3
    return [as_pixels(picture, channels) for picture in ([pictures] if is_single else pictures)]
