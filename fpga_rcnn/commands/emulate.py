"""``fpga-rcnn emulate``: a board simulated at its pins, behind a serial port and a socket."""

import argparse
import io
import signal
import sys
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from itertools import repeat
from pathlib import Path

import numpy as np
from PIL import Image

from boards.registry import board_names, find_board
from compiler.errors import UserError
from compiler.files import require_free, write_atomically
from compiler.job import Segment
from fpga_rcnn.api import load
from fpga_rcnn.driver.emulated import as_seen, emulator_of, paired
from fpga_rcnn.images.reading import read_image
from fpga_rcnn.live import LiveShow
from fpga_rcnn.models import SHIPPED_DETECTOR
from fpga_rcnn.models.loading import load_detector
from rtl.config import DEFAULT_TARGET
from rtl.io.link.protocol import UDP_PORT
from sim.board.camera import Camera
from sim.board.clocking import SLOW_MEMORY
from sim.board.loopback import Loopback
from sim.board.monitor import Monitor


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--board", choices=board_names(), default=DEFAULT_TARGET)
    start = parser.add_mutually_exclusive_group().add_argument
    start(
        "--model",
        type=Path,
        metavar="FILE",
        help="start with this model in memory, not the shipped one",
    )
    start(
        "--cold", action="store_true", help="start with no model, and keep the real bit time (slow)"
    )
    add("--slow-memory", action="store_true", help="fit an SDRAM that is too slow for 125 MHz")
    add("--ethernet", action="store_true", help="also print a paired --device on this computer")
    add("--camera", type=Path, metavar="PICTURE", help="plug in a camera that sees this")
    add("--screen", type=Path, metavar="PNG", help="plug in a monitor, and keep its picture here")
    add("--force", action="store_true", help="replace what is at --screen")


def run(args: argparse.Namespace) -> int:
    board = find_board(args.board)
    if (args.ethernet and not board.ethernet) or (
        (args.camera or args.screen) and not board.camera
    ):
        raise UserError(f"{args.board} has no {'Ethernet' if not board.ethernet else 'camera'}")
    if args.screen:
        require_free(args.screen, force=args.force)

    def show(picture: np.ndarray) -> None:
        Image.fromarray(picture).save(content := io.BytesIO(), "PNG")
        write_atomically(args.screen, content.getvalue())

    loopback = Loopback(UDP_PORT) if args.ethernet else None
    emulator = emulator_of(
        board,
        camera=Camera(repeat(as_seen(read_image(args.camera)))) if args.camera else None,
        resident=_resident(args),
        real_baud=args.cold,
        delays=SLOW_MEMORY if args.slow_memory else None,
        ethernet=loopback,
        monitor=Monitor(show) if args.screen else None,
    )
    stack = ExitStack()

    def terminate(number: int, _: object) -> None:
        stack.close()  # Forgets the token.
        signal.signal(number, signal.SIG_DFL)
        signal.raise_signal(number)

    with suppress(KeyboardInterrupt), emulator.running() as port, stack:
        if loopback:
            signal.signal(signal.SIGTERM, terminate)
        devices = [port, *([stack.enter_context(paired(port, loopback))] if loopback else [])]
        print(*devices, sep="\n", flush=True)
        print(f"emulating {args.board}; press Ctrl-C to stop", file=sys.stderr)
        emulator.served.result()
    return 0


def _resident(args: argparse.Namespace) -> Sequence[Segment]:
    path = args.model or SHIPPED_DETECTOR
    if args.cold:
        return ()
    if args.camera:
        return LiveShow(load_detector(path, args.board)).staging.segments
    model = load(path, args.board)
    return model.runner.program(model.input_shapes).resident
