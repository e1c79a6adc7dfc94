"""``fpga-rcnn live``: a board's camera, through a detector, to its display."""

import argparse
import json
import sys
import tempfile
from contextlib import suppress
from itertools import islice
from pathlib import Path

from boards import build
from boards.registry import find_board, identified_as
from compiler.errors import UserError
from compiler.job import Segment
from fpga_rcnn.commands.options import add_detector
from fpga_rcnn.driver import peripherals
from fpga_rcnn.driver.board import Board
from fpga_rcnn.driver.connection import Connection
from fpga_rcnn.live.show import DEFAULT_THRESHOLD, LiveShow
from fpga_rcnn.models.loading import load_detector
from rtl.io.flash import FLASH_BYTES

SMALLEST_FLASH_BYTES = 4 << 20


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--device", required=True, help="the board's serial port, or udp://ADDRESS:PORT")
    add_detector(parser)
    add(
        "--threshold",
        type=float,
        default=DEFAULT_THRESHOLD,
        help="the score to beat (default: %(default)s)",
    )
    action = parser.add_mutually_exclusive_group().add_argument
    action(
        "--flash",
        action="store_true",
        help="store the bitstream and the model, so that the board starts by itself",
    )
    action(
        "--boxes",
        type=int,
        nargs="?",
        const=sys.maxsize,
        metavar="FRAMES",
        help="change nothing, but print the boxes of a board that is already live, as JSON lines",
    )
    build.add_male_headers(parser)


def run(args: argparse.Namespace) -> int:
    if args.device in ("rtl", "golden"):
        raise UserError("live needs a board; `fpga-rcnn emulate --camera PICTURE` simulates one")
    if args.boxes is not None and args.boxes < 1:
        raise UserError(f"--boxes takes a number of frames from 1 up, not {args.boxes}")
    device = Board(args.device)
    name = args.board or identified_as(device.identity.name)
    detector = load_detector(args.model, name)
    if detector.tile:
        print("warning: this model expects tiles, and is given whole frames", file=sys.stderr)
    show = LiveShow(detector, args.threshold)
    with device.watch() as board:
        board.require(show.staging.target)
        if not board.report().has_camera:
            raise UserError(f"the bitstream for {name} has no camera or display")
        if args.boxes:
            _print_boxes(show, board, args.boxes)
        elif not args.flash:
            _start(show, board)
    if args.flash:
        _flash(show.staging.store(), name, male_headers=args.male_headers)
    return 0


def _start(show: LiveShow, board: Connection) -> None:
    board.take_over()
    if not peripherals.has_camera(board.link):
        raise UserError("no OV7670 camera answers; check its wiring, with `fpga-rcnn selftest`")
    show.staging.start(board)
    print("the board is live, and needs this computer only for power")


def _print_boxes(show: LiveShow, board: Connection, frames: int) -> None:
    with suppress(KeyboardInterrupt):
        for number, found in islice(show.results(board), frames):
            lists = {"boxes": found.boxes.tolist(), "labels": found.labels}
            print(
                json.dumps({"frame": number, **lists, "scores": found.scores.tolist()}), flush=True
            )


def _flash(store: Segment, name: str, *, male_headers: bool) -> None:
    board, end = find_board(name), store.address + len(store.content)
    if not board.flash:
        raise UserError(f"the bitstream for {name} cannot start from flash")
    if end > FLASH_BYTES:
        raise UserError(f"this model needs {end / 2**20:.1f} MB of flash, and at most 16 are read")
    build.require_loader("--flash")
    print(
        f"This overwrites the board's flash: the bitstream that it starts with, from 0, and "
        f"everything from {store.address:#x} to {end:#x}.",
        flush=True,
    )
    if end > SMALLEST_FLASH_BYTES:
        print(f"It needs a flash chip of more than {end / 2**20:.1f} MB; some boards have only 4.")
    if sys.stdin.isatty() and not _agreed():
        raise UserError("nothing was written")

    board = build.with_male_headers(board) if male_headers else board
    with tempfile.TemporaryDirectory() as folder:
        bitstream, model = build.build(name, board, Path(folder)), Path(folder, "model.bin")
        model.write_bytes(store.content)
        # The bitstream goes last, since the board restarts after each.
        build.load(board, model, "--write-flash", "--verify", "--offset", str(store.address))
        build.load(board, bitstream, "--write-flash", "--verify")
    print("the board now starts by itself, a few seconds after it is powered")


def _agreed() -> bool:
    with suppress(EOFError):
        return input("Go on? [y/N] ").strip().lower() in ("y", "yes")
    return False
