"""``fpga-rcnn eval``: measure a detector's accuracy on a labelled data set."""

import argparse
import json
import sys
from dataclasses import asdict
from functools import partial

from compiler.errors import UserError
from fpga_rcnn.commands.options import add_dataset, add_detector, add_device
from fpga_rcnn.datasets.layouts import HELD_OUT_SPLITS, read_split
from fpga_rcnn.datasets.names import match_names
from fpga_rcnn.measuring.evaluation import evaluate
from fpga_rcnn.measuring.metrics import Accuracy
from fpga_rcnn.models.loading import load_detector


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_dataset(parser, "val, or else test")
    add_detector(parser)
    add_device(parser, "golden")
    parser.add_argument("--json", action="store_true", help="print the results as JSON")


def run(args: argparse.Namespace) -> int:
    detector = load_detector(args.model, args.board)
    split, dataset = read_split(args.dataset, args.split, HELD_OUT_SPLITS)
    matches = match_names(detector.classes, dataset.classes)
    if renamed := [f"{ours} as {theirs}" for ours, theirs in matches.items() if ours != theirs]:
        print(f"scoring the model's {', '.join(renamed)}", file=sys.stderr)
    if unknown := [name for name in dataset.classes if name not in matches.values()]:
        problem = f"{args.model} does not detect {', '.join(unknown)}"
        if unknown == dataset.classes:
            raise UserError(f"{problem}; give --model one that was trained on this data set")
        print(f"warning: {problem}, which will score 0", file=sys.stderr)
    accuracy = evaluate(partial(detector.detect, device=args.device), dataset, matches)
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
