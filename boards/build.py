"""``fpga-rcnn build``: check the RTL, then build a bitstream."""

import argparse
import dataclasses
import json
import shutil
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from boards import closure, flow
from boards.board import BoardDefinition
from boards.registry import board_names, find_board
from boards.wiring import swap_pairs
from compiler.errors import UserError, run_command
from compiler.files import write_atomically
from rtl.config import DEFAULT_TARGET, Target
from sim.check import require_pass

LOADER = "openFPGALoader"
REPORT = "report.json"
SEEDS = 4
"""How many to try, from the board's own, before giving up on its clock."""
CHECKED_PACKAGES = "rtl", "golden", "compiler", "sim"


def _check(target: Target) -> None:
    """Run the checks, unless these very sources have passed them."""
    passed = flow.BUILDS / f"{flow.source_digest(CHECKED_PACKAGES, target)}.passed"
    if passed.exists():
        print("the checks have already passed on these sources")
    else:
        require_pass(target)
        write_atomically(passed, b"")


def _first_to_close(board: BoardDefinition, seeds: int) -> tuple[BoardDefinition, Path]:
    """The board with the seed that met timing, or else the last, and where that was routed."""
    synthesised = flow.synthesise_core(board)
    routed = flow.place_and_route(board, synthesised)
    for seed in range(board.seed + 1, board.seed + seeds):
        if not (faults := closure.faults(board, routed)):
            break
        print(f"seed {board.seed} missed timing: {faults}; trying seed {seed}", file=sys.stderr)
        board = dataclasses.replace(board, seed=seed)
        routed = flow.place_and_route(board, synthesised)
    return board, routed


def build(name: str, board: BoardDefinition, out: Path, *, seeds: int = SEEDS) -> Path:
    """Write the bitstream and its report into ``out``. Returns the bitstream's path."""
    _check(board.target)
    out.mkdir(parents=True, exist_ok=True)
    # If this build fails, nobody must mistake an earlier one's result for it.
    for file in flow.BITSTREAM, REPORT:
        (out / file).unlink(missing_ok=True)

    board, routed = _first_to_close(board, seeds)
    bitstream = flow.pack(board, routed)
    report = {"board": name, **closure.summarise(board, routed)}
    write_atomically(out / REPORT, json.dumps(report, indent=2).encode() + b"\n")
    write_atomically(out / flow.BITSTREAM, bitstream)
    print(
        f"{out / flow.BITSTREAM}: runs at {board.clock_mhz:g} MHz, "
        f"routed for {report['fmax_mhz']:.1f} MHz; logs are in {routed}"
    )
    return out / flow.BITSTREAM


def require_loader(option: str) -> None:
    if not shutil.which(LOADER):
        raise UserError(f"{option} needs {LOADER}, which is not on PATH")


def load(board: BoardDefinition, file: Path, *options: str) -> None:
    command = [LOADER, "--board", board.loader_name, *options, str(file.resolve())]
    if subprocess.run(command, check=False).returncode:
        raise UserError(f"{LOADER} could not load {file}; is the board plugged in?")


def with_male_headers(board: BoardDefinition) -> BoardDefinition:
    ethernet, camera = (part and swap_pairs(part) for part in (board.ethernet, board.camera))
    return dataclasses.replace(board, ethernet=ethernet, camera=camera)


def run(args: argparse.Namespace) -> int:
    """Check the RTL, then build a bitstream."""
    board = find_board(args.board)
    if args.seed is not None:
        board = dataclasses.replace(board, seed=args.seed)
    if args.male_headers:
        board = with_male_headers(board)
    if args.program:
        require_loader("--program")
    out = args.out or Path("build", args.board)
    bitstream = build(args.board, board, out, seeds=SEEDS if args.seed is None else 1)
    if args.program:
        load(board, bitstream)
    return 0


def add_male_headers(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--male-headers",
        action="store_true",
        help="the board has male headers, which swap the two pins of every pair",
    )


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--board", default=DEFAULT_TARGET, help=f"{', '.join(board_names())} (default: %(default)s)"
    )
    parser.add_argument(
        "--out", type=Path, metavar="DIR", help="for top.bit and report.json (default: build/BOARD)"
    )
    parser.add_argument(
        "--seed", type=int, help=f"for placement (default: up to {SEEDS}, until one meets timing)"
    )
    add_male_headers(parser)
    parser.add_argument("--program", action="store_true", help=f"then load it with {LOADER}")


def main(argv: Sequence[str] | None = None) -> int:
    return run_command("boards.build", add_arguments, run, argv)


if __name__ == "__main__":
    sys.exit(main())
