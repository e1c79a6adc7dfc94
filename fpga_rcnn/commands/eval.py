"""``fpga-rcnn eval``: measure a detector's accuracy on a labelled data set."""

import argparse
import json
import sys
from dataclasses import asdict
from pathlib import Path

from compiler.errors import UserError
from fpga_rcnn.commands.dataset_options import add_dataset, open_layout
from fpga_rcnn.commands.options import add_detector, add_device
from fpga_rcnn.commands.picture_options import add_out, add_tile, chosen_out
from fpga_rcnn.datasets.holding_out import for_scoring
from fpga_rcnn.datasets.names import match_names
from fpga_rcnn.datasets.samples import Dataset
from fpga_rcnn.detector import Detector
from fpga_rcnn.measuring.evaluation import find_all
from fpga_rcnn.measuring.metrics import Accuracy, has_object, measure
from fpga_rcnn.measuring.plots import save_plots
from fpga_rcnn.models.loading import load_detector
from fpga_rcnn.training.provenance import trained_on

DEFAULT_OUT = Path("evaluation")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_dataset(parser, "val, or else test, or else the pictures that train held out")
    add_detector(parser)
    add_device(parser, "golden")
    add_tile(parser)
    parser.add_argument("--json", action="store_true", help="print the results as JSON")
    add_out(parser, "plots", DEFAULT_OUT)


def run(args: argparse.Namespace) -> int:
    out = chosen_out(args.out or (None if args.json else DEFAULT_OUT))
    detector = load_detector(args.model, args.board)
    seen = trained_on(detector)
    split, dataset = for_scoring(open_layout(args), args.split, seen)
    if not has_object(dataset):
        raise UserError("there is nothing to score: every object is marked difficult or crowd")
    if seen and (count := sum(sample.fingerprint in seen for sample in dataset.samples)):
        print(f"warning: the model was trained on {count} of these pictures", file=sys.stderr)
    names = _match_classes(detector, dataset, args.model)
    find = detector.finder(args.device, tile=args.tile)
    found = find_all(find, dataset.samples, names)
    accuracy = measure(dataset, found)
    if args.json:
        print(json.dumps({"split": split, "pictures": len(dataset.samples)} | asdict(accuracy)))
    else:
        print(f"{len(dataset.samples)} pictures of split {split}, on {args.device}\n")
        print(_table(accuracy))
    if out:
        save_plots(dataset, found, out)
        print(f"plots are in {out}", file=sys.stderr)
    return 0


def _match_classes(detector: Detector, dataset: Dataset, model: Path) -> dict[str, str]:
    matches = match_names(detector.classes, dataset.classes)
    if renamed := [f"{ours} as {theirs}" for ours, theirs in matches.items() if ours != theirs]:
        print(f"scoring the model's {', '.join(renamed)}", file=sys.stderr)
    if unknown := [name for name in dataset.classes if name not in matches.values()]:
        problem = f"{model} does not detect {', '.join(unknown)}"
        if not matches:
            raise UserError(f"{problem}; give --model one that was trained on this data set")
        print(f"warning: {problem}, which will score 0", file=sys.stderr)
    return matches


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
