"""Frames a second through each path, in simulated time at the board's pins."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image

from boards.board import BoardDefinition
from compiler.detectors.framing import IMAGE
from compiler.errors import HardwareError
from compiler.job import Segment
from fpga_rcnn.detector import Detector
from fpga_rcnn.driver.board import Board
from fpga_rcnn.driver.connection import Connection
from fpga_rcnn.driver.emulated import PATIENCE, as_seen, emulator_of, paired
from fpga_rcnn.driver.link import Request
from fpga_rcnn.images.reading import read_image, sample_photo
from fpga_rcnn.live import LiveShow
from fpga_rcnn.measuring.live.host import host_seconds
from rtl.io.link.protocol import UDP_PORT, Page
from rtl.io.live.scene import MODE
from sim.board.camera import Camera
from sim.board.emulator import Emulator
from sim.board.loopback import Loopback
from sim.board.monitor import Monitor

FRAMES = 3
"""Whole periods, from the end of one run to the end of the next."""
SERIAL_BYTES = 6 * 1024
SHIFT_PIXELS = 4


class Rate(NamedTuple):
    path: str
    frames_per_second: float
    core_frames_per_second: float
    host_seconds_per_frame: float | None
    """Of this computer's processor, without golden's checks."""
    method: str


def rates(detector: Detector, board: BoardDefinition) -> Iterator[Rate]:
    """For each path that the board has. Every frame is the sample photo, moved a little."""
    core = _core_rate(detector, board, next(_inputs(detector)))
    yield _serial(detector, board, core)
    if board.ethernet:
        yield _ethernet(detector, board, core)
    if board.camera:
        yield camera(detector, board, (_moved(as_seen(_photo()), n) for n in count()))[0]


def _photo() -> Image.Image:
    return read_image(sample_photo())


def _moved(picture: np.ndarray, frame: int) -> np.ndarray:
    return np.roll(picture, SHIFT_PIXELS * frame, axis=1)


def _inputs(detector: Detector) -> Iterator[dict[str, torch.Tensor]]:
    photo = np.array(_photo())
    for frame in count():
        yield detector.inputs(detector.pixels(Image.fromarray(_moved(photo, frame))))


def _core_rate(
    detector: Detector, board: BoardDefinition, inputs: dict[str, torch.Tensor]
) -> float:
    """With the memory all to itself."""
    cycles = detector.runner.run(inputs, "rtl").cycles
    assert cycles
    return board.clock_hz / cycles


def _rate_of_runs(emulator: Emulator) -> float:
    return FRAMES * emulator.clocking.hz / (emulator.stops[FRAMES] - emulator.stops[0])


def _serial(detector: Detector, board: BoardDefinition, core: float) -> Rate:
    """A whole frame at the real bit time would take a hundred million cycles."""
    job = detector.runner.program(detector.input_shapes).job(next(_inputs(detector)))
    frame = b"".join(content for _, content in job.inputs)
    sample = frame[len(frame) // 16 * 8 :][:SERIAL_BYTES]
    emulator = emulator_of(board, real_baud=True)
    with emulator.running() as port, Board(port, patience=PATIENCE).connect() as connection:
        began = emulator.cycles
        connection.write([Segment(0, sample)])
        seconds = (emulator.cycles - began) / emulator.clocking.hz * len(frame) / len(sample)
    method = f"scaled from the time of {len(sample):,} of a frame's {len(frame):,} bytes"
    return Rate("serial", min(1 / seconds, core), core, None, method)


class _WithDisplay(Board):
    """Keeps the display reading memory, as it otherwise does only while the camera is on."""

    @contextmanager
    def connect(self) -> Iterator[Connection]:
        with super().connect() as board:
            board.link.ask(Request.to_set(Page.MODE, MODE, display=True))
            yield board


def _ethernet(detector: Detector, board: BoardDefinition, core: float) -> Rate:
    runner, loopback = detector.runner, Loopback(UDP_PORT)
    resident = runner.streaming_program(detector.input_shapes).resident
    monitor = Monitor(lambda _: None) if board.camera else None
    emulator = emulator_of(board, resident=resident, ethernet=loopback, monitor=monitor)
    with emulator.running() as port, paired(port, loopback) as device:
        runner.attach(device, _WithDisplay(device, patience=PATIENCE))
        with runner.stream(_inputs(detector), device) as stream:
            for _ in range(FRAMES + 1):
                next(stream)
    method = f"{FRAMES} frames; golden agreed with {stream.checked} of {stream.frames}"
    host = host_seconds(detector, board, _photo())
    return Rate("ethernet", _rate_of_runs(emulator), core, host, method)


def camera(
    detector: Detector, board: BoardDefinition, pictures: Iterator[np.ndarray]
) -> tuple[Rate, list[np.ndarray]]:
    """Also gives each picture that the monitor showed. Golden checks every frame's boxes."""
    show, screens = LiveShow(detector), list[np.ndarray]()

    def keep(screen: np.ndarray) -> None:
        if not screens or (screen != screens[-1]).any():
            screens.append(screen)

    emulator = emulator_of(
        board, resident=show.staging.segments, camera=Camera(pictures), monitor=Monitor(keep)
    )
    frames: list[tuple[dict[str, torch.Tensor], dict[str, torch.Tensor]]] = []
    with emulator.running() as port, Board(port, patience=PATIENCE).connect() as connection:
        show.staging.start(connection)
        while len(frames) <= FRAMES:
            emulator.wait(lambda: len(emulator.stops) > len(frames))
            while (report := connection.report()).results <= len(frames):
                if emulator.leds.error:
                    raise HardwareError(f"the core stopped with status {emulator.leds.code}")
            frames.append(_read_back(show, emulator.memory, report.slot))
        # The first screen is the blue one.
        emulator.wait(lambda: len(screens) > FRAMES + 1 or len(emulator.stops) > FRAMES + 2)
    if len(screens) <= FRAMES + 1:
        raise HardwareError("the monitor did not show every frame that the core finished")
    for inputs, outputs in frames:
        show.graph.verify(inputs, outputs)
    _, rows, columns = frames[0][0][IMAGE].shape
    method = f"{FRAMES} frames at {columns}x{rows}, each shown; golden agreed with all"
    core = _core_rate(detector, board, frames[0][0])
    return Rate("camera", _rate_of_runs(emulator), core, None, method), screens[1:]


def _read_back(
    show: LiveShow, memory: np.ndarray, slot: int
) -> tuple[dict[str, torch.Tensor], dict[str, torch.Tensor]]:
    """What the camera gave the core, and what the core made of it."""
    (_, address, boxes), staging = show.staging.places[slot], show.staging
    channels, rows, columns = show.blank[IMAGE].shape
    lines = memory[address : address + rows * staging.row_bytes].reshape(rows, -1)
    pixels = torch.tensor(lines[:, : columns * channels]).view(rows, columns, channels)
    outputs = show.program.read([memory[boxes.address :][: boxes.length].tobytes()])
    return show.blank | {IMAGE: pixels.permute(2, 0, 1)}, outputs
