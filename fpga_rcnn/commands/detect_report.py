"""What ``fpga-rcnn detect`` prints."""

import argparse
import json
import sys
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

from tqdm import tqdm

from fpga_rcnn.detector import Detections


def say(args: argparse.Namespace, text: str) -> None:
    tqdm.write(text, sys.stderr if args.json else sys.stdout)
    sys.stdout.flush()


def summary(labels: Iterable[str] | Counter[str]) -> str:
    counts = Counter(labels)
    return ", ".join(f"{count} {name}" for name, count in counts.items()) or "nothing found"


def core_of(args: argparse.Namespace) -> str:
    return "simulated RTL" if args.device == "rtl" else f"core on {args.device}"


def print_json(path: Path, found: Detections, **more: object) -> None:
    fields = {
        "boxes": [[round(corner, 2) for corner in box] for box in found.boxes.tolist()],
        "labels": found.labels,
        "scores": [round(score, 6) for score in found.scores.tolist()],
        "cycles": found.cycles,
    }
    tqdm.write(json.dumps({"image": str(path), **fields, **more}))
    sys.stdout.flush()
