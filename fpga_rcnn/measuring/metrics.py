"""Average precision, by VOC 2007's rule and by COCO's."""

import contextlib
import io
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from torchvision.ops import box_iou

from fpga_rcnn.datasets.samples import Annotation, Box, Dataset


class Found(NamedTuple):
    """One detection."""

    name: str
    box: Box
    score: float


@dataclass(frozen=True)
class Accuracy:
    """In percent. Classes and sizes that have no object to find are left out."""

    voc07_map: float
    coco: dict[str, float]
    classes: dict[str, dict[str, float]]
    """Each class's "voc07", "AP50" and "AP"."""


class Curve(NamedTuple):
    """One class's precision against its recall."""

    hits: np.ndarray
    """How many of the best n detections are right, for each n."""
    wanted: int

    @property
    def precision(self) -> np.ndarray:
        return self.hits / np.arange(1, len(self.hits) + 1)

    def eleven_point_mean(self) -> float:
        reached = (10 * self.hits >= tenths * self.wanted for tenths in range(11))
        return float(np.mean([self.precision[mask].max(initial=0) for mask in reached]))

    def outline(self) -> tuple[np.ndarray, np.ndarray]:
        """Recalls, and the best precision at or past each."""
        best = np.maximum.accumulate([0, *self.precision[::-1]])[::-1]
        recall = np.append(0, self.hits / self.wanted)
        return np.append(recall, recall[-1]), np.append(best[0], best)

    def area(self) -> float:
        recall, precision = self.outline()
        return float(np.diff(recall) @ precision[1:])


def measure(dataset: Dataset, found: Sequence[Sequence[Found]]) -> Accuracy:
    """Score each sample's detections. The data set must hold an object that counts."""
    evaluation = _evaluate_coco(dataset, found)
    classes = {}
    for index, name in enumerate(dataset.classes):
        # By IoU, recall, class, size range and detection limit; -1 where there is no object.
        precision = evaluation.eval["precision"][:, :, index, 0, -1]
        if precision.min() >= 0:
            classes[name] = {
                "voc07": 100 * precision_and_recall(name, dataset, found).eleven_point_mean(),
                "AP50": 100 * float(precision[0].mean()),
                "AP": 100 * float(precision.mean()),
            }
    return Accuracy(
        voc07_map=float(np.mean([row["voc07"] for row in classes.values()])),
        coco=_summarise(evaluation),
        classes=classes,
    )


def counts(item: Annotation) -> bool:
    """Whether a detector loses by missing this object."""
    return not (item.difficult or item.crowd)


def has_object(dataset: Dataset) -> bool:
    return any(counts(item) for sample in dataset.samples for item in sample.objects)


def precision_and_recall(name: str, dataset: Dataset, found: Sequence[Sequence[Found]]) -> Curve:
    outcomes: list[tuple[float, bool]] = []
    wanted = 0
    for sample, detections in zip(dataset.samples, found, strict=True):
        objects = [item for item in sample.objects if item.name == name]
        wanted += sum(map(counts, objects))
        outcomes += _match([item for item in detections if item.name == name], objects)
    ranked = sorted(outcomes, key=lambda outcome: -outcome[0])
    return Curve(np.cumsum([hit for _, hit in ranked]), wanted)


def _match(detections: list[Found], objects: list[Annotation]) -> list[tuple[float, bool]]:
    """Each detection's score and whether it is the first on an object, by VOC's rule."""
    if not (detections and objects):
        return [(item.score, False) for item in detections]
    detections = sorted(detections, key=lambda item: -item.score)
    overlaps, nearest = box_iou(
        torch.tensor([item.box for item in detections], dtype=torch.float64),
        torch.tensor([item.box for item in objects], dtype=torch.float64),
    ).max(dim=1)
    outcomes, taken = [], set()
    for item, overlap, index in zip(detections, overlaps.tolist(), nearest.tolist(), strict=True):
        if overlap < 0.5:
            outcomes.append((item.score, False))
        elif counts(objects[index]):
            outcomes.append((item.score, index not in taken))
            taken.add(index)
    return outcomes


def _evaluate_coco(dataset: Dataset, found: Sequence[Sequence[Found]]) -> COCOeval:
    categories = {name: index for index, name in enumerate(dataset.classes)}

    def record(image: int, item: Annotation | Found, **fields: float | None) -> dict[str, Any]:
        x1, y1, x2, y2 = item.box
        place = {"image_id": image, "bbox": [x1, y1, x2 - x1, y2 - y1]}
        area = fields.get("area") or (x2 - x1) * (y2 - y1)
        return {**fields, **place, "category_id": categories[item.name], "area": area}

    def index(records: list[dict[str, Any]]) -> COCO:
        coco = COCO()
        coco.dataset = {
            "images": [{"id": image} for image in range(len(dataset.samples))],
            "categories": [{"id": category} for category in categories.values()],
            "annotations": [{**entry, "id": n} for n, entry in enumerate(records, start=1)],
        }
        coco.createIndex()
        return coco

    # An area outside every size range makes pycocotools ignore an object, as VOC does.
    truth = [
        record(image, item, iscrowd=item.crowd, area=-1 if item.difficult else item.mask_area)
        for image, sample in enumerate(dataset.samples)
        for item in sample.objects
    ]
    results = [
        record(image, item, score=item.score)
        for image, detections in enumerate(found)
        for item in detections
        if item.name in categories
    ]
    with contextlib.redirect_stdout(io.StringIO()):
        evaluation = COCOeval(index(truth), index(results), "bbox")
        # COCO weighs 100 boxes of a class in a picture, which would cap a crowded one's recall.
        crowds = (Counter(item.name for item in sample.objects) for sample in dataset.samples)
        most = max(max(crowd.values(), default=0) for crowd in crowds)
        if most > 100:
            evaluation.params.maxDets.append(2 * most)
        evaluation.evaluate()
        evaluation.accumulate()
    return evaluation


def _summarise(evaluation: COCOeval) -> dict[str, float]:
    """What ``COCOeval.summarize`` gives, which cannot follow another limit than 100."""
    precision, recall = evaluation.eval["precision"][..., -1], evaluation.eval["recall"]
    parts = {"AP": precision[..., 0], "AP50": precision[0, ..., 0], "AP75": precision[5, ..., 0]}
    parts |= {f"AP{size}": precision[..., n] for n, size in enumerate("sml", start=1)}
    parts |= {f"AR{limit}": recall[..., 0, n] for n, limit in enumerate((1, 10, 100))}
    parts |= {f"AR{size}": recall[..., n, -1] for n, size in enumerate("sml", start=1)}
    return {name: 100 * float(x[x >= 0].mean()) for name, x in parts.items() if (x >= 0).any()}
