"""Setting up an emulated board, for ``emulate`` and for the benchmark."""

from collections.abc import Iterator
from contextlib import contextmanager
from ipaddress import IPv4Address
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from boards.board import BoardDefinition
from fpga_rcnn.driver.board import Board
from fpga_rcnn.driver.pairing import pair
from fpga_rcnn.driver.tokens import Endpoint
from rtl.core import Core
from sim.board import camera
from sim.board.emulator import Emulator
from sim.board.loopback import BOARD_ADDRESS, LOOPBACK, Loopback
from sim.board.top import Fpga

PATIENCE = 600
"""Seconds. The simulation is hundreds of times slower than a board."""


def emulator_of(board: BoardDefinition, **parts: Any) -> Emulator:
    return Emulator(Fpga.around(Core, board.target, board.fitted, board.clocks), **parts)


def as_seen(picture: Image.Image) -> np.ndarray:
    """The picture, cropped and scaled to fill the camera's frame."""
    return np.array(ImageOps.fit(picture, (camera.COLUMNS, camera.ROWS)))


@contextmanager
def paired(port: str, loopback: Loopback) -> Iterator[str]:
    """Pair a running emulator as a user would, give its ``--device``, and then forget the token."""
    endpoint = Endpoint(IPv4Address(LOOPBACK), loopback.port)
    with Board(port, patience=PATIENCE).watch() as board:
        pair(board, BOARD_ADDRESS, endpoint)
    try:
        yield str(endpoint)
    finally:
        endpoint.token_file.unlink(missing_ok=True)
