"""The ``fpga-rcnn`` command."""

import argparse
import importlib
import sys
from collections.abc import Sequence

from compiler.errors import exit_status

COMMANDS = {
    "detect": "find objects in pictures and video",
    "classify": "name what pictures show",
    "train": "train the detector on a VOC, COCO or YOLO data set",
    "eval": "measure a detector's accuracy",
    "compile": "quantise an ONNX file, or a torchvision or timm model, for the core",
    "bench": "measure cycles and run times",
    "show": "draw anchors or RoI bins from the RTL's output",
    "emulate": "simulate a board at its pins, behind a serial port",
    "selftest": "test a board's memory and engines",
    "pair": "turn a board's Ethernet on, over USB",
    "live": "show a camera's picture, with boxes, on a board's display",
    "image": "write a model's memory image for a bare-metal or PYNQ host",
    "check": "check each hardware module against golden",
    "verilog": "write the hardware as Verilog, for other toolchains",
    "build": "build a board's bitstream",
}
ELSEWHERE = {"verilog": "boards.verilog", "build": "boards.build"}
"""The modules of commands that are not in ``fpga_rcnn.commands``."""


def main(argv: Sequence[str] | None = None) -> int:
    # Names in any script must print on any console.
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    args = parse(list(sys.argv[1:] if argv is None else argv))
    return exit_status(lambda: args.run(args))


def parse(arguments: list[str]) -> argparse.Namespace:
    """Only the command that is named is imported, since torch alone takes seconds."""
    parser = argparse.ArgumentParser(
        prog="fpga-rcnn", description="An INT8 Faster R-CNN accelerator for cheap FPGA boards."
    )
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, summary in COMMANDS.items():
        subparser = subparsers.add_parser(name, help=summary, description=summary)
        if arguments[:1] == [name]:
            command = importlib.import_module(ELSEWHERE.get(name, f"fpga_rcnn.commands.{name}"))
            command.add_arguments(subparser)
            subparser.set_defaults(run=command.run)
    return parser.parse_args(arguments)
