"""Starting from a store in the flash."""

import dataclasses
import random
from contextlib import closing
from itertools import count

import pytest

from compiler.job import Segment, Span
from fpga_rcnn.driver.board import Board
from rtl.config import TARGETS
from rtl.io.link.protocol import Store
from rtl.system import DAMAGED_STORE
from sim.board.camera import Camera
from sim.board.monitor import Monitor
from tests.rtl.io.test_live import picture, screen_of, staged
from tests.sim.board import stand_in

WEIGHTS = Segment(0x4000, random.Random(0).randbytes(1200))
SMALL = dataclasses.replace(staged(48, 64), segments=[WEIGHTS])


@pytest.fixture
def store(monkeypatch):
    monkeypatch.setattr("fpga_rcnn.live.staging.camera_requests", list)
    return SMALL.store()


def booted(store):
    """What it found, whether it is live, whether it holds the weights, and its LEDs."""
    board = stand_in.board(flash=[store])
    with board.running() as port, Board(port, patience=60).watch() as connection:
        while (report := connection.report()).store == Store.LOADING:
            pass
        loaded = connection.read(Span(WEIGHTS.address, 1200)) == WEIGHTS.content
        return report.store, connection.report().live, loaded, board.leds.error, board.leds.code


def test_a_sound_store_is_obeyed(store):
    assert booted(store) == (Store.LOADED, 1, True, 0, 0)


def test_an_erased_flash_is_no_error():
    assert booted(Segment(0, b"")) == (Store.EMPTY, 0, False, 0, 0)


@pytest.mark.parametrize("position", [0, 4, 5, 700, -5, -1])
def test_a_damaged_or_half_written_store_does_nothing_but_light_the_leds(store, position):
    damaged = bytearray(store.content)
    damaged[position] ^= 0x10
    for content in damaged, store.content[: position or 1]:
        assert booted(store._replace(content=content)) == (
            Store.DAMAGED,
            0,
            False,
            1,
            DAMAGED_STORE,
        )


def test_a_store_for_another_core_is_not_obeyed(store):
    other = dataclasses.replace(SMALL, target=TARGETS["ulx3s-45f"])
    assert booted(other.store())[:3] == (Store.DAMAGED, 0, False)


@pytest.mark.usefixtures("store")
def test_a_host_that_takes_the_board_while_it_starts_keeps_it():
    # It must be long enough to outlast the memory's own start.
    store = dataclasses.replace(SMALL, segments=[Segment(0x8000, bytes(2048)), WEIGHTS]).store()
    with stand_in.emulated(flash=[store]) as port, Board(port, patience=60).connect() as connection:
        connection.write([Segment(WEIGHTS.address, b"the host")])
        assert connection.report().store == Store.LOADING
        while connection.report().store == Store.LOADING:
            pass
        assert connection.read(Span(WEIGHTS.address, 8)) == b"the host"
        assert not connection.report().live


@pytest.mark.tools
def test_with_no_host_the_board_shows_the_camera_with_boxes():
    staging, screens = staged(240, 320), []
    parts = {"camera": Camera(map(picture, count())), "monitor": Monitor(screens.append)}
    with closing(stand_in.board(flash=[staging.store()], **parts)) as board:
        board.serve(lambda: len(board.stops) > 1)
    assert (screens[-1] == screen_of(0, 0, staging)).all()
