"""``fpga-rcnn bench``: cycles on the RTL beside bounds and peers, and the time that calls take."""

import argparse
import json
import re
from collections.abc import Mapping
from pathlib import Path

from boards.registry import TARGETS, find_board
from compiler.errors import UserError
from fpga_rcnn.measuring.bench import vela
from fpga_rcnn.measuring.bench.calls import GROWTH, call_times, growth
from fpga_rcnn.measuring.bench.cycles import describe, measure, routed_clock
from fpga_rcnn.measuring.bench.timeline import draw_timeline
from fpga_rcnn.measuring.bench.workloads import (
    DETECTOR,
    FASTER_RCNN,
    HEADLINE,
    MOBILENET,
    OTHERS,
    workload,
)
from fpga_rcnn.models import SHIPPED_DETECTOR
from fpga_rcnn.models.loading import load_detector
from rtl.config import DEFAULT_TARGET


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "networks",
        nargs="*",
        metavar="NETWORK",
        help=f"detector, {FASTER_RCNN}, a compiled .safetensors file, or a timm model as NAME or "
        "NAME:SIDE (default: MobileNetV2 and the detector, and then the time of each call)",
    )
    parser.add_argument(
        "--board",
        action="append",
        choices=TARGETS,
        help=f"may be repeated (default: {DEFAULT_TARGET}, and axi too for MobileNetV2)",
    )
    parser.add_argument("--others", action="store_true", help=f"measure {', '.join(OTHERS)}")
    parser.add_argument("--calls", action="store_true", help="time each call")
    parser.add_argument(
        "--growth",
        action="store_true",
        help=f"time {GROWTH} times the pixels, proposals and images",
    )
    parser.add_argument(
        "--live", action="store_true", help="measure a detector through each link, and the camera"
    )
    parser.add_argument("--json", action="store_true", help="with --live, a line of JSON a path")
    parser.add_argument("--tflite", type=Path, metavar="FILE", help="run Arm's Vela on this model")
    parser.add_argument(
        "--builds",
        type=Path,
        default=Path("build"),
        metavar="DIR",
        help="where BOARD/report.json gives the clock (default: %(default)s)",
    )
    parser.add_argument(
        "--out",
        type=Path,
        default=Path("build", "bench"),
        metavar="DIR",
        help="for the timelines (default: %(default)s)",
    )


def run(args: argparse.Namespace) -> int:
    if args.live:
        return _live(args)
    if args.json:
        raise UserError("--json goes with --live")
    everything = not (args.networks or args.others or args.calls or args.growth)
    live = vela.estimates(args.tflite) if args.tflite else None
    rows = _rows(args, everything)
    clocks = {board: routed_clock(args.builds, board) for _, board in rows}
    for name, _ in rows:
        # A bad name is reported before minutes of simulation.
        workload(name)
    for index, (name, board) in enumerate(rows, 1):
        title = f"{name} on {board}"
        measured = measure(workload(name), board)
        stem = re.sub(r"\W+", "-", f"{index} {Path(name).name} {board}")
        picture = args.out / f"{stem}.png"
        draw_timeline(measured.program, measured.counters.cycles, title, picture)
        _show(title, describe(measured, clocks[board]) | {"timeline": str(picture)})
    if live or any(name == MOBILENET for name, _ in rows):
        source = (
            f"{args.tflite}, run now"
            if live
            else f"MobileNetV2, as recorded from {vela.RECORDED_VERSION}"
        )
        cycles = {mode: f"{count:,}" for mode, count in (live or vela.RECORDED).items()}
        _show(f"Ethos-U65-256 cycles, Vela's estimate for {source}", cycles)
    if everything or args.calls:
        _show("seconds on this computer", {call: f"{taken:.2f}" for call, taken in call_times()})
    if args.growth:
        ratios = {name: f"{t:.1f}x the time, {m:.1f}x the peak memory" for name, t, m in growth()}
        _show(f"scheduling and golden, with {GROWTH} times the", ratios)
    return 0


def _live(args: argparse.Namespace) -> int:
    # The emulator needs pseudo-terminals, which Windows has not.
    from fpga_rcnn.measuring.live.paths import rates

    boards = {name: find_board(name) for name in args.board or [DEFAULT_TARGET]}
    for name in args.networks or [DETECTOR]:
        for board_name, board in boards.items():
            path = SHIPPED_DETECTOR if name == DETECTOR else Path(name)
            for rate in rates(load_detector(path, board_name), board):
                if args.json:
                    print(json.dumps({**rate._asdict(), "board": board_name}), flush=True)
                    continue
                lines = {
                    "frames a second": f"{rate.frames_per_second:.2f}, simulated",
                    "the core alone": f"{rate.core_frames_per_second:.2f}",
                    "method": rate.method,
                }
                if rate.host_seconds_per_frame:
                    lines["this computer, a frame"] = f"{1e3 * rate.host_seconds_per_frame:.1f} ms"
                _show(f"{name} on {board_name}, by {rate.path}", lines)
    return 0


def _rows(args: argparse.Namespace, everything: bool) -> list[tuple[str, str]]:
    if everything and not args.board:
        return list(HEADLINE)
    names = dict(HEADLINE) if everything else [*args.networks, *(OTHERS if args.others else ())]
    return [(name, board) for name in names for board in args.board or [DEFAULT_TARGET]]


def _show(title: str, lines: Mapping[str, str]) -> None:
    print(
        title, *(f"  {label:26}{text}" for label, text in lines.items()), "", sep="\n", flush=True
    )
