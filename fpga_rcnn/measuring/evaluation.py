"""Running a detector over a data set."""

from collections.abc import Callable, Mapping, Sequence

import torch
from PIL import Image
from torchvision.models.detection import FasterRCNN
from torchvision.transforms.functional import to_tensor
from tqdm import tqdm

from compiler.errors import UserError
from fpga_rcnn.datasets.samples import Dataset
from fpga_rcnn.detector import Detections
from fpga_rcnn.images.reading import read_image
from fpga_rcnn.measuring.metrics import Accuracy, Found, counts, measure


def evaluate(
    detect: Callable[[Image.Image], Detections],
    dataset: Dataset,
    names: Mapping[str, str] | None = None,
) -> Accuracy:
    """``names`` gives the data set's name for each of the detector's classes that it has."""
    if not any(counts(item) for sample in dataset.samples for item in sample.objects):
        raise UserError("there is nothing to score: every object is marked difficult or crowd")
    found = []
    with tqdm(dataset.samples, "scoring", unit="picture", mininterval=2) as progress:
        for sample in progress:
            boxes, labels, scores, _ = detect(read_image(sample.image))
            labels = [(names or {}).get(label, label) for label in labels]
            found.append(list(map(Found, labels, boxes.tolist(), scores.tolist())))
    return measure(dataset, found)


@torch.no_grad()
def detect_in_float(model: FasterRCNN, classes: Sequence[str], image: Image.Image) -> Detections:
    (found,) = model([to_tensor(image)])
    labels = [classes[label - 1] for label in found["labels"]]
    return Detections(found["boxes"], labels, found["scores"], None)
