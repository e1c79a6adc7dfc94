"""A detector as a board's camera runs it."""

import time
from collections.abc import Iterator

import torch

from compiler.box_lists import pack_image_size, read_boxes
from compiler.detectors.framing import IMAGE, IMAGE_SIZE
from compiler.errors import HardwareError, UserError
from compiler.job import Segment
from fpga_rcnn.detector import Detections, Detector
from fpga_rcnn.driver.connection import POLL_SECONDS, Connection
from fpga_rcnn.live.labels import labels
from fpga_rcnn.live.staging import Place, Staging
from golden.boxes.rcnn import SCORE_ONE
from rtl.io.link.protocol import REPORT
from rtl.io.live import scene
from rtl.isa.transfer import BEAT_BYTES

DEFAULT_THRESHOLD = 0.5
SMALLEST_SIDE = 32
MOST_POLLS = 10_000
"""They last longer than a frame of the camera, even on the emulator, where seconds do not."""
RESULTS = 1 << REPORT["results"].width


class LiveShow:
    """The boxes that score above ``threshold`` are drawn, and given by ``results``."""

    def __init__(self, detector: Detector, threshold: float = DEFAULT_THRESHOLD) -> None:
        self._classes, self._threshold, framing = detector.classes, threshold, detector.framing
        runner, size = detector.runner_for(threshold), (scene.CAMERA_ROWS, scene.CAMERA_COLUMNS)
        shapes = framing.input_shapes(*size)
        rows, columns = map(min, framing.resized(*size), size)
        whole_width = columns == shapes[IMAGE].columns
        if not whole_width:
            # The camera writes whole beats, and must not spoil the padding.
            columns -= columns % BEAT_BYTES
        if framing.channels not in (1, 3) or min(rows, columns) < SMALLEST_SIDE:
            raise UserError(
                f"the camera feeds grey or colour models of at least {SMALLEST_SIDE} pixels a side"
            )
        self.graph, self.program = runner.graph, runner.program(shapes, scene.SLOTS)
        if self.program.memory_bytes > (room := scene.DISPLAY_MEMORY * BEAT_BYTES):
            raise UserError(
                f"with the camera's {scene.SLOTS} frames the model needs "
                f"{self.program.memory_bytes / 2**20:.1f} MB, and there are {room >> 20}"
            )

        background = torch.tensor(framing.background, dtype=torch.uint8).view(-1, 1, 1)
        self.blank = {
            IMAGE: background.expand(shapes[IMAGE]).clone(),
            IMAGE_SIZE: pack_image_size(rows, columns),
        }
        """The graph's inputs before the camera has written its part."""
        row_bytes = self.program.pictures[IMAGE].row_bytes
        segments, places = [*self.program.resident, labels(detector.classes)], []
        for number, slot in enumerate(self.program.slots):
            picture = slot.inputs[IMAGE].address
            places.append(Place(slot.entry, picture, *slot.outputs))
            for address, content in self.program.job(self.blank, number).inputs:
                filled = rows * row_bytes if whole_width and address == picture else 0
                segments.append(Segment(address + filled, content[filled:]))
        self.staging = Staging(
            target=runner.target,
            segments=segments,
            places=places,
            rows=rows,
            columns=columns,
            row_bytes=row_bytes,
            grey=framing.channels == 1,
            least_score=min(int(threshold * SCORE_ONE) + 1, SCORE_ONE - 1),
        )

    def results(self, board: Connection) -> Iterator[tuple[int, Detections]]:
        """Each frame's number and its boxes in the camera's pixels. A slow link skips frames."""
        board.require(self.staging.target)
        if not board.report().live or board.missing(self.program.resident):
            raise UserError(f"the board on {board.link.port} is not running this model live")
        number, polls, captured = 0, 0, None
        while (report := board.report()).live:
            polls = polls + 1 if report.camera_frames == captured else 0
            captured = report.camera_frames
            if polls > MOST_POLLS:
                raise HardwareError("no frame has come from the camera; run `fpga-rcnn selftest`")
            if (report.results - number) % RESULTS == 0:
                time.sleep(POLL_SECONDS)
                continue
            content = board.read(self.staging.places[report.slot].boxes)
            # That slot cannot be run again until two more frames have finished.
            if (after := board.report()).live and (after.results - report.results) % RESULTS < 2:
                number += (report.results - number) % RESULTS
                yield number, self.detections(*self.program.read([content]).values())

    def detections(self, box_list: torch.Tensor) -> Detections:
        boxes, scores, numbers = read_boxes(box_list)
        staging, kept = self.staging, scores > self._threshold
        scales = scene.CAMERA_COLUMNS / staging.columns, scene.CAMERA_ROWS / staging.rows
        names = [self._classes[label - 1] for label in numbers[kept].tolist()]
        return Detections(boxes[kept] * torch.tensor(scales * 2), names, scores[kept], None)
