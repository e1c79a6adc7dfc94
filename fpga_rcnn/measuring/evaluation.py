"""Running a detector over a data set."""

from collections.abc import Generator, Iterable, Mapping, Sequence

import torch
from PIL import Image
from torchvision.models.detection import FasterRCNN
from torchvision.transforms.functional import to_tensor
from tqdm import tqdm

from fpga_rcnn.datasets.samples import Sample
from fpga_rcnn.detector import Detections
from fpga_rcnn.images.reading import read_image
from fpga_rcnn.measuring.metrics import Found
from fpga_rcnn.tiled import Find, in_tiles


def find_all(
    find: Find, samples: Sequence[Sample], names: Mapping[str, str], *, quiet: bool = False
) -> list[list[Found]]:
    """Each sample's detections of the classes in ``names``, under the names that it gives them."""
    results = find(read_image(sample.image) for sample in samples)
    progress = tqdm(results, "scoring", len(samples), unit="picture", mininterval=2, disable=quiet)
    return [
        [
            Found(names[label], box, score)
            for label, box, score in zip(x.labels, x.boxes.tolist(), x.scores.tolist(), strict=True)
            if label in names
        ]
        for x in progress
    ]


def float_finder(model: FasterRCNN, classes: Sequence[str], tile: int | None) -> Find:
    """The float model, given pictures as ``Detector.detect`` gives them to the INT8 one."""
    long_side = model.transform.max_size
    device = next(model.parameters()).device

    @torch.no_grad()
    def find(images: Iterable[Image.Image]) -> Generator[Detections, None, None]:
        for image in images:
            scale = min(long_side / max(image.size), 1)
            width, height = (max(int(side * scale + 1e-6), 1) for side in image.size)
            shrunk = image.resize((width, height), Image.Resampling.BILINEAR)
            (found,) = model([to_tensor(shrunk).to(device)])
            gain = torch.tensor([image.width / width, image.height / height] * 2)
            labels = [classes[label - 1] for label in found["labels"].tolist()]
            yield Detections(found["boxes"].cpu() * gain, labels, found["scores"].cpu(), None)

    return in_tiles(find, tile, long_side)
