"""Arguments that several commands share."""

import argparse
from pathlib import Path

from boards.registry import TARGETS
from fpga_rcnn.models import SHIPPED_DETECTOR


def add_device(parser: argparse.ArgumentParser, default: str) -> None:
    parser.add_argument(
        "--device",
        default=default,
        help="rtl, golden, a serial port or udp://ADDRESS:PORT (default: %(default)s)",
    )


def add_detector(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--model",
        type=Path,
        default=SHIPPED_DETECTOR,
        metavar="FILE",
        help="default: the shipped PASCAL VOC detector",
    )
    parser.add_argument("--board", choices=TARGETS, help="default: the model's own")


def add_force(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--force", action="store_true", help="replace what is at --out")
