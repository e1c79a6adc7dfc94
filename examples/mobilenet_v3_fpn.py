"""torchvision's ``fasterrcnn_mobilenet_v3_large_320_fpn`` on the core, without its COCO weights.

    python examples/mobilenet_v3_fpn.py DATASET v3_fpn.safetensors

It takes timm's ImageNet backbone, trains the rest briefly on a VOC or COCO data set, compiles the
result, and compares INT8 with float.
"""

import argparse
import sys
from pathlib import Path

import timm
import torch
from torch import Tensor
from torch.nn import functional
from torchvision.models.detection import FasterRCNN, fasterrcnn_mobilenet_v3_large_320_fpn
from torchvision.models.detection.image_list import ImageList
from tqdm import tqdm

import fpga_rcnn
from compiler.errors import exit_status
from fpga_rcnn.datasets.layouts import read_split
from fpga_rcnn.datasets.samples import Dataset, Sample
from fpga_rcnn.images.reading import read_image
from fpga_rcnn.measuring.metrics import Found, measure
from fpga_rcnn.models.zoo import TO_FLOATS

BATCH = 8
SIDE = 320
CALIBRATION_PICTURES = 32

Tensors = dict[str, Tensor]


def build_model(class_count: int) -> FasterRCNN:
    model = fasterrcnn_mobilenet_v3_large_320_fpn(
        weights_backbone=None,
        num_classes=class_count + 1,
        rpn_pre_nms_top_n_train=150,
        box_batch_size_per_image=24,
    )
    # The two libraries name the layers differently, and list them in the same order.
    weights = timm.create_model("mobilenetv3_large_100.ra_in1k", pretrained=True).state_dict()
    body = model.backbone.body
    body.load_state_dict(dict(zip(body.state_dict(), weights.values(), strict=False)))
    body.requires_grad_(False)
    return model.eval()


@torch.no_grad()
def prepare(model: FasterRCNN, sample: Sample, classes: list[str]) -> tuple[Tensors, Tensors]:
    """The frozen body's maps of a picture squeezed to a square, and its targets."""
    picture = read_image(sample.image)
    pixels = functional.interpolate(TO_FLOATS(picture)[None], (SIDE, SIDE), mode="bilinear")
    maps = model.backbone.body(model.transform.normalize(pixels[0])[None])
    boxes = torch.tensor([item.box for item in sample.objects]).view(-1, 4)
    labels = torch.tensor([classes.index(item.name) + 1 for item in sample.objects]).long()
    targets = {"boxes": boxes * SIDE / torch.tensor(picture.size * 2), "labels": labels}
    return {name: x.half() for name, x in maps.items()}, targets


def fit(model: FasterRCNN, dataset: Dataset, epochs: int) -> None:
    cached = [prepare(model, x, dataset.classes) for x in tqdm(dataset.samples, desc="features")]
    batches = [batch for _ in range(epochs) for batch in torch.randperm(len(cached)).split(BATCH)]
    optimiser = torch.optim.AdamW([p for p in model.parameters() if p.requires_grad], fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 4e-4, total_steps=len(batches))
    model.train()
    for batch in tqdm(batches, desc="training"):
        maps, targets = zip(*(cached[index] for index in batch), strict=True)
        sizes = [(SIDE, SIDE)] * len(batch)
        images = ImageList(torch.empty(len(batch), 0, SIDE, SIDE), sizes)
        features = model.backbone.fpn({k: torch.cat([x[k] for x in maps]).float() for k in maps[0]})
        proposals, rpn_losses = model.rpn(images, features, targets)
        _, head_losses = model.roi_heads(features, proposals, sizes, targets)
        optimiser.zero_grad()
        sum((rpn_losses | head_losses).values()).backward()
        optimiser.step()
        schedule.step()
    model.eval().zero_grad()


def as_found(result: Tensors, classes: list[str]) -> list[Found]:
    rows = zip(*(result[key].tolist() for key in ("labels", "scores", "boxes")), strict=True)
    return [Found(classes[n - 1], tuple(box), score) for n, score, box in rows]


def run(args: argparse.Namespace) -> int:
    torch.manual_seed(0)
    _, training = read_split(args.dataset, None, ["train"])
    _, validation = read_split(args.dataset, None, ["val", "test"])
    model = build_model(len(training.classes))
    fit(model, Dataset(training.classes, training.samples[: args.train_on]), args.epochs)
    calibration = [read_image(x.image) for x in training.samples[:CALIBRATION_PICTURES]]
    detector = fpga_rcnn.compile(model, calibration, classes=training.classes)
    detector.save(args.model)

    validation = Dataset(validation.classes, validation.samples[: args.test_on])
    real, quantised = [], []
    for sample in tqdm(validation.samples, desc="testing"):
        x = [TO_FLOATS(read_image(sample.image))]
        with torch.no_grad():
            real.append(as_found(model(x)[0], training.classes))
        quantised.append(as_found(detector.run(x, "golden").output[0], training.classes))
    for kind, found in (("float", real), ("INT8", quantised)):
        print(f"{kind}: {measure(validation, found).voc07_map:.1f} mAP on {len(found)} pictures")
    return 0


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("dataset", type=Path)
    parser.add_argument("model", type=Path, help="the INT8 file to write")
    parser.add_argument("--epochs", type=int, default=2)
    parser.add_argument("--train-on", type=int, default=2000, metavar="PICTURES")
    parser.add_argument("--test-on", type=int, default=300, metavar="PICTURES")
    arguments = parser.parse_args()
    sys.exit(exit_status(lambda: run(arguments)))
