"""All that a board must be told before it can run from its camera, now or from its flash."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from compiler.job import Segment, Span
from fpga_rcnn.driver.connection import Connection, write_requests
from fpga_rcnn.driver.link import Request
from fpga_rcnn.driver.peripherals import camera_requests
from fpga_rcnn.driver.wires import seal
from rtl.config import Target
from rtl.io import flash
from rtl.io.link.protocol import Page
from rtl.io.live import scene
from rtl.isa.boxes import CORNER_FRACTION_BITS
from rtl.isa.transfer import BEAT_BYTES
from rtl.lib.ports import BURST_BEATS


class Place(NamedTuple):
    """One slot's program, picture and box list, by their bytes' addresses."""

    entry: int
    input: int
    boxes: Span


@dataclass(frozen=True, kw_only=True)
class Staging:
    target: Target
    segments: Sequence[Segment]
    places: Sequence[Place]
    rows: int
    columns: int
    """The camera's frame is scaled to these, at the top left of the model's input."""
    row_bytes: int
    grey: bool
    least_score: int

    def requests(self) -> list[Request]:
        """What follows the memory's contents, in order."""
        half = self.places[0].boxes.length // 2
        one = 1 << scene.SCALE_FRACTION_BITS - CORNER_FRACTION_BITS
        scales = scene.PICTURE_COLUMNS / self.columns, scene.PICTURE_ROWS / self.rows
        slots = (
            {
                "entry": entry // (BEAT_BYTES * BURST_BEATS),
                "input": picture // BEAT_BYTES,
                "boxes": boxes.address // BEAT_BYTES,
            }
            for entry, picture, boxes in self.places
        )
        settings = Request.to_set(
            Page.SCENE,
            scene.SCENE,
            slots=dict(enumerate(slots)),
            columns=self.columns,
            rows=self.rows,
            row_beats=self.row_bytes // BEAT_BYTES,
            grey=self.grey,
            scales={axis: round(scale * one) for axis, scale in enumerate(scales)},
            boxes=min(half // self.target.core.lanes, scene.MOST_BOXES),
            notes=half // BEAT_BYTES,
            least_score=self.least_score,
        )
        begin = Request.to_set(Page.MODE, scene.MODE, camera=True, display=True)
        return [*camera_requests(), settings, begin]

    def start(self, board: Connection) -> None:
        board.require(self.target)
        board.upload(board.missing(self.segments))
        for request in self.requests():
            board.link.ask(request)

    def store(self) -> Segment:
        """The same requests, as the flash holds them."""
        requests = [*write_requests(self.segments), *self.requests()]
        frames = [request.header(tag) + request.content for tag, request in enumerate(requests, 1)]
        records = (len(frame).to_bytes(flash.LENGTH_BYTES, "little") + frame for frame in frames)
        content = flash.store_key(self.target) + b"".join(records) + bytes(flash.LENGTH_BYTES)
        return Segment(flash.STORE_ADDRESS, seal(content))
