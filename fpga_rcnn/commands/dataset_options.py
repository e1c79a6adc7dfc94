"""The arguments with which ``train`` and ``eval`` name a data set."""

import argparse
from pathlib import Path

from fpga_rcnn.datasets.fitting import BOX_UNITS
from fpga_rcnn.datasets.layouts import Layout


def add_dataset(parser: argparse.ArgumentParser, default_split: str) -> None:
    add = parser.add_argument
    add("dataset", type=Path, help="a folder in VOC, COCO or YOLO layout, or its JSON or YAML file")
    add("--images", type=Path, metavar="DIR", help="the pictures, if apart from their labels")
    add("--split", help=f"default: {default_split}")
    meanings = "; ".join(f"{name}: {meaning}" for name, meaning in BOX_UNITS.items())
    add("--boxes", choices=BOX_UNITS, help=f"how to read labels that leave doubt. {meanings}")


def open_layout(args: argparse.Namespace) -> Layout:
    return Layout(args.dataset, args.images, args.boxes)
