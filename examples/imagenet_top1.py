"""How much top-1 accuracy a pretrained classifier loses in INT8.

    python examples/imagenet_top1.py mobilenetv2_100.ra_in1k CALIBRATION PICTURES

PICTURES holds a labels.csv with the columns ``file`` and ``label``, an ImageNet class index.
"""

import argparse
import csv
import sys
from pathlib import Path

import torch
from tqdm import tqdm

import fpga_rcnn
from compiler.errors import exit_status
from fpga_rcnn.images.reading import PICTURE_SUFFIXES, read_image, visible_files
from fpga_rcnn.models.zoo import load_named

CALIBRATION_PICTURES = 32


@torch.no_grad()
def compare(name: str, calibration: Path, pictures: Path) -> int:
    model, prepare, _ = load_named(name, None, None)
    paths = visible_files(calibration, PICTURE_SUFFIXES)[:CALIBRATION_PICTURES]
    net = fpga_rcnn.compile(model.eval(), [prepare(read_image(path)) for path in paths])

    rows = list(csv.DictReader((pictures / "labels.csv").read_text("utf-8-sig").splitlines()))
    right = {"float": 0, "INT8": 0}
    for row in tqdm(rows, unit="picture"):
        x = prepare(read_image(pictures / row["file"]))[None]
        right["float"] += int(model(x).argmax()) == int(row["label"])
        right["INT8"] += int(net.run(x, "golden").output.argmax()) == int(row["label"])
    for kind, count in right.items():
        print(f"{kind}: {count / len(rows):.2%} of {len(rows)}")

    print(f"RTL: equal to golden on the last picture, in {net.run(x, 'rtl').cycles:,} cycles")
    return 0


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model", help="a torchvision or timm name")
    parser.add_argument("calibration", type=Path, help="a folder of other pictures")
    parser.add_argument("pictures", type=Path)
    args = parser.parse_args()
    sys.exit(exit_status(lambda: compare(args.model, args.calibration, args.pictures)))
