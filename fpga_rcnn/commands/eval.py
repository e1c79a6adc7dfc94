"""``fpga-rcnn eval``: measure a detector's accuracy on a labelled data set."""

import argparse
import json
import sys
from dataclasses import asdict
from functools import partial
from pathlib import Path

from compiler.errors import UserError
from fpga_rcnn.datasets.layouts import HELD_OUT_SPLITS, read_split
from fpga_rcnn.evaluation import evaluate
from fpga_rcnn.metrics import Accuracy
from fpga_rcnn.models import SHIPPED_DETECTOR
from fpga_rcnn.models.loading import load_detector
from rtl.config import TARGETS


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "dataset", type=Path, help="a folder in VOC or COCO layout, or a COCO JSON file"
    )
    parser.add_argument("--split", help="default: val, or else test, or the only one")
    parser.add_argument(
        "--model",
        type=Path,
        default=SHIPPED_DETECTOR,
        metavar="FILE",
        help="default: the shipped PASCAL VOC detector",
    )
    parser.add_argument(
        "--device", default="golden", help="golden (the default), rtl or a serial port"
    )
    parser.add_argument("--board", choices=TARGETS, help="default: the model's own")
    parser.add_argument("--json", action="store_true", help="print the results as JSON")


def run(args: argparse.Namespace) -> int:
    detector = load_detector(args.model, args.board)
    split, dataset = read_split(args.dataset, args.split, HELD_OUT_SPLITS)
    if unknown := [name for name in dataset.classes if name not in detector.classes]:
        problem = f"{args.model} does not detect {', '.join(unknown)}"
        if unknown == dataset.classes:
            raise UserError(f"{problem}; give --model one that was trained on this data set")
        print(f"warning: {problem}, which will score 0", file=sys.stderr)
    accuracy = evaluate(partial(detector.detect, device=args.device), dataset)
    if args.json:
        print(json.dumps({"split": split, "pictures": len(dataset.samples)} | asdict(accuracy)))
    else:
        print(f"{len(dataset.samples)} pictures of split {split}, on {args.device}\n")
        print(_table(accuracy))
    return 0


def _table(accuracy: Accuracy) -> str:
    mean = {"voc07": accuracy.voc07_map} | accuracy.coco
    # Names go last, where wide characters cannot push the columns about.
    rows = [
        f"{row['voc07']:6.1f} {row['AP50']:6.1f} {row['AP']:6.1f}  {name}"
        for name, row in (*accuracy.classes.items(), ("(mean)", mean))
    ]
    coco = "  ".join(f"{metric} {value:.1f}" for metric, value in accuracy.coco.items())
    summary = [f"VOC07 11-point mAP: {accuracy.voc07_map:.1f}", f"COCO: {coco}"]
    return "\n".join([" VOC07   AP50     AP  class", *rows, "", *summary])
