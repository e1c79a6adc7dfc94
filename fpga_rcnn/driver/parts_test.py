"""What is plugged into a board. A part that is missing is no failure, since all are optional."""

import math
from collections.abc import Iterator

from fpga_rcnn.driver import peripherals
from fpga_rcnn.driver.connection import Connection
from rtl.io.link.protocol import Store

CAMERA_SECONDS = 0.15
"""Enough for a whole frame after a broken one, at the slowest clock."""
STORES = {
    Store.EMPTY: "holds no model",
    Store.LOADING: "is being read",
    Store.LOADED: "ok",
    Store.DAMAGED: "DAMAGED, or for another bitstream; run `fpga-rcnn live --flash` again",
}


def parts(board: Connection) -> Iterator[tuple[str, str]]:
    """Each part that the bitstream can use, and what was found."""
    report = board.report()
    if report.has_ethernet:
        yield "ethernet", _ethernet(board)
    if report.has_camera:
        yield "camera", _camera(board)
        yield "monitor", "ok" if peripherals.has_monitor(board.link) else "not found"
    if report.has_flash:
        yield "flash", STORES[report.store]


def _ethernet(board: Connection) -> str:
    phy, clocked = peripherals.Phy.find(board.link), board.report().phy_clock
    if not phy:
        return "has a clock, but does not answer on MDC and MDIO" if clocked else "not found"
    if not clocked:
        return "answers, but its 50 MHz clock does not arrive"
    return "ok" if phy.has_cable else "found, but has no link; check its cable"


def _camera(board: Connection) -> str:
    if not peripherals.has_camera(board.link):
        return "not found"
    before = board.report().camera_frames
    for _ in range(math.ceil(CAMERA_SECONDS / peripherals.PAUSE_SECONDS)):
        board.link.ask(peripherals.pause())
        if board.report().camera_frames != before:
            return "ok"
    return "answers, but sends no whole frame; check PCLK, HREF and VSYNC"
