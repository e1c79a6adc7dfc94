"""Arguments that several commands share."""

import argparse
from pathlib import Path

from fpga_rcnn.models import SHIPPED_DETECTOR
from rtl.config import TARGETS


def add_device(parser: argparse.ArgumentParser, default: str) -> None:
    parser.add_argument(
        "--device", default=default, help="rtl, golden or a serial port (default: %(default)s)"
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


def add_dataset(parser: argparse.ArgumentParser, default_split: str) -> None:
    parser.add_argument(
        "dataset", type=Path, help="a folder in VOC or COCO layout, or a COCO JSON file"
    )
    parser.add_argument("--split", help=f"default: {default_split}, or the only one")


def add_force(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--force", action="store_true", help="replace what is at --out")
