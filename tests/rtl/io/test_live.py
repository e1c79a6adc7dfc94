"""From the camera's pins to the monitor's, with a stand-in core and box lists that are given."""

import dataclasses
from itertools import count, groupby

import numpy as np
import pytest
from amaranth.sim import Simulator

from compiler.job import Segment, Span
from fpga_rcnn.driver import parts_test
from fpga_rcnn.driver.board import Board
from fpga_rcnn.live.labels import labels
from fpga_rcnn.live.staging import Place, Staging
from rtl.clocks import SEARCHING
from rtl.io.live.camera import Capture
from rtl.io.live.scene import MOST_BOXES, SLOTS
from sim.board.camera import Camera
from sim.board.monitor import Monitor
from sim.board.phy import Phy
from tests.sim.board import stand_in
from tests.sim.board.screen import painted, scaled

CLASSES = ["person", "traffic light", "自行车", "a name far too long to fit on any label"]
LIST_SLOTS = 40


def picture(number):
    return np.random.default_rng(number).integers(256, size=(480, 640, 3), dtype=np.uint8)


def boxes_in(slot, rows, columns):
    """Corners in sixteenths, scores and labels. Each slot has its own, and slot 2 too many."""
    rng, size = np.random.default_rng(slot), 16 * np.array([columns, rows])
    corners = np.sort(rng.integers(-40, size + 40, (LIST_SLOTS, 2, 2)), axis=1).reshape(-1, 4)
    corners[0] = 0, 0, *size
    corners[1, 2:] = corners[1, :2]
    scores = np.linspace(65535, 40000 if slot == 2 else 1, LIST_SLOTS).astype(int)
    return corners, scores, rng.integers(1, len(CLASSES) + 1, LIST_SLOTS)


def staged(rows, columns, *, grey=False, row_bytes=None):
    places, segments = [], [labels(CLASSES)]
    for slot in range(SLOTS):
        corners, scores, numbers = boxes_in(slot, rows, columns)
        notes = np.stack([scores, numbers, scores > 0, 0 * scores], axis=1)
        content = np.stack([corners, notes]).astype("<u2").tobytes()
        segments.append(Segment(0x8008 + 0x1000 * slot, content))
        places.append(
            Place(0x100 * slot, (slot + 1 << 20) + 8, Span(segments[-1].address, len(content)))
        )
    return Staging(
        target=stand_in.TARGET,
        segments=segments,
        places=places,
        rows=rows,
        columns=columns,
        row_bytes=row_bytes or -(-columns * (1 if grey else 3) // 8) * 8,
        grey=grey,
        least_score=40000,
    )


def model_input(board, staging, slot):
    channels = 1 if staging.grey else 3
    lines = board.memory[staging.places[slot].input :][: staging.rows * staging.row_bytes]
    lines = lines.reshape(staging.rows, -1)[:, : staging.columns * channels]
    return lines.reshape(staging.rows, staging.columns, channels)


def screen_of(number, slot, staging):
    corners, scores, numbers = boxes_in(slot, staging.rows, staging.columns)
    drawn = slice(min((scores >= staging.least_score).sum(), MOST_BOXES))
    size = staging.rows, staging.columns
    return painted(picture(number), corners[drawn], numbers[drawn], CLASSES, size)


@pytest.mark.tools
def test_each_frame_is_scaled_run_and_shown_whole_with_its_own_boxes():
    staging, screens = staged(231, 301), []
    parts = {"camera": Camera(map(picture, count())), "monitor": Monitor(screens.append)}
    board = stand_in.board(resident=staging.segments, **parts)
    with board.running() as port, Board(port, patience=60).connect() as connection:
        staging.start(connection)
        wanted = []
        for number in range(2):
            board.wait(lambda: len(board.stops) > number)  # noqa: B023
            while (report := connection.report()).results <= number:
                pass
            found = model_input(board, staging, report.slot)
            assert (found == scaled(picture(number), staging.rows, staging.columns)).all()
            wanted.append(screen_of(number, report.slot, staging))
        board.wait(lambda: (screens[-1] == wanted[-1]).all() or len(board.stops) > 3)

    blue = np.broadcast_to(screens[0][0, 0], screens[0].shape)
    matches = [[(screen == one).all() for one in (blue, *wanted)] for screen in screens]
    order = [match.index(True) if any(match) else None for match in matches]
    assert [*dict.fromkeys(order)][:3] == [0, 1, 2]


@pytest.mark.tools
@pytest.mark.parametrize(
    ("rows", "columns", "options"), [(480, 640, {}), (33, 40, {"grey": True, "row_bytes": 64})]
)
def test_the_largest_and_a_small_grey_input_and_then_a_host_takes_over(rows, columns, options):
    staging = staged(rows, columns, **options)
    board = stand_in.board(resident=staging.segments, camera=Camera(map(picture, count())))
    with board.running() as port:
        with Board(port, patience=60).connect() as connection:
            board.wait(lambda: board.leds.memory_ready)
            before = board.memory.copy()  # The phase search has made its trial writes by now.
            staging.start(connection)
            board.wait(lambda: board.stops)
            while not (report := connection.report()).results:
                pass
        board.wait(lambda: board.cycles > board.stops[0] + 400_000)
        with Board(port, patience=60).connect():
            stopped, at = board.memory.copy(), board.cycles
        board.wait(lambda: board.cycles > at + 100_000)
    wanted = scaled(picture(0), rows, columns).astype(int)
    if staging.grey:
        assert (
            np.abs(model_input(board, staging, report.slot)[..., 0] - wanted @ [1, 2, 1] / 4).max()
            < 2
        )
    else:
        assert (model_input(board, staging, report.slot) == wanted).all()
    assert (board.memory == stopped).all()
    for slot in range(SLOTS):
        model_input(board, staging, slot)[:] = 0
    outside = board.memory[1 << 20 : 30 << 20] != before[1 << 20 : 30 << 20]
    assert not board.memory[1 << 20 : 30 << 20][outside].any()


@pytest.mark.tools
def test_a_slow_model_skips_frames_and_never_has_its_input_changed():
    staging = staged(48, 64)
    places = [place._replace(entry=stand_in.CRAWLS_AT) for place in staging.places]
    staging = dataclasses.replace(staging, places=places)
    board = stand_in.board(resident=staging.segments, camera=Camera(map(picture, count())))
    inputs, numbers = [scaled(picture(n), 48, 64) for n in range(5)], []
    with board.running() as port, Board(port, patience=60).connect() as connection:
        staging.start(connection)
        for result in range(1, 3):
            board.wait(lambda: len(board.stops) >= result)  # noqa: B023
            while (report := connection.report()).results < result:
                pass
            found = model_input(board, staging, report.slot)
            numbers.append([(found == one).all() for one in inputs].index(True))
    # A run lasts 2.6 of the camera's frames, and the next takes the newest.
    assert numbers == [0, 2]


class ShortLine(Camera):
    """HREF rises a pixel late, halfway down the first frame of RGB565."""

    spoiled = False

    def next_samples(self):
        samples = super().next_samples()
        if not self.spoiled and len(np.unique(samples[:1000])) > 10:
            self.spoiled = True
            samples[250 * 784 * 4 :][:4] &= 0x1FF
        return samples


@pytest.mark.tools
def test_a_frame_with_a_faulty_line_is_never_run():
    staging = staged(48, 64)
    board = stand_in.board(resident=staging.segments, camera=ShortLine(map(picture, count())))
    with board.running() as port, Board(port, patience=60).connect() as connection:
        staging.start(connection)
        board.wait(lambda: board.stops)
        while not (report := connection.report()).results:
            pass
        assert (model_input(board, staging, report.slot) == scaled(picture(1), 48, 64)).all()


def found_parts(**parts):
    with stand_in.emulated(**parts) as port, Board(port, patience=60).connect() as connection:
        return dict(parts_test.parts(connection))


def test_missing_parts_are_reported():
    missing = dict.fromkeys(("ethernet", "camera", "monitor"), "not found")
    assert found_parts() == missing | {"flash": "holds no model"}
    assert "clock does not arrive" in found_parts(ethernet=Phy(clock_hz=0))["ethernet"]


@pytest.mark.tools
def test_parts_that_are_there_are_found():
    found = found_parts(ethernet=Phy(), camera=Camera([]), monitor=Monitor(lambda _: None))
    assert [found[part] for part in ("ethernet", "camera", "monitor")] == ["ok"] * 3


@pytest.mark.parametrize(("slow", "mhz"), [(0, 125), (1, 100)])
def test_the_cameras_clock_is_square_and_25_mhz_on_either_clock(slow, mhz):
    capture, halves = Capture(SEARCHING), []

    async def bench(ctx):
        ctx.set(capture.slow, slow)
        for _ in range(50):
            halves.extend(ctx.get(half) for half in capture.pins.xclk)
            await ctx.tick()

    simulator = Simulator(capture)
    simulator.add_clock(1e-6 / mhz)
    simulator.add_testbench(bench)
    simulator.run()
    lengths = [len([*run]) for _, run in groupby(halves)][3:-1]
    assert {length * 500 / mhz for length in lengths} == {20}
