"""``fpga-rcnn emulate``: a board simulated at its pins, behind a serial port."""

import argparse
import sys
from contextlib import closing, suppress
from pathlib import Path

from boards.registry import board_names, find_board
from compiler.job import Segment
from fpga_rcnn.api import load
from fpga_rcnn.models import SHIPPED_DETECTOR
from rtl.config import DEFAULT_TARGET
from rtl.core import Core
from sim.board.emulator import Emulator
from sim.board.top import Fpga


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--board", choices=board_names(), default=DEFAULT_TARGET)
    start = parser.add_mutually_exclusive_group()
    start.add_argument(
        "--model",
        type=Path,
        metavar="FILE",
        help="start with this model in memory, not the shipped one",
    )
    start.add_argument(
        "--cold", action="store_true", help="start with no model, and keep the real bit time (slow)"
    )


def run(args: argparse.Namespace) -> int:
    board = find_board(args.board)
    resident: tuple[Segment, ...] = ()
    if not args.cold:
        model = load(args.model or SHIPPED_DETECTOR, board.target.name)
        resident = model.runner.program(model.input_shapes).resident
    fpga = Fpga.around(Core, board.target, clock_hz=board.clock_hz)
    emulator = Emulator(fpga, resident=resident, real_baud=args.cold)
    with closing(emulator), suppress(KeyboardInterrupt):
        print(emulator.port, flush=True)
        print(f"emulating {args.board}; press Ctrl-C to stop", file=sys.stderr)
        emulator.serve()
    return 0
