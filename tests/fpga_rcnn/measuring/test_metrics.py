from pathlib import Path

import numpy as np
import pytest

from fpga_rcnn.datasets.samples import Annotation, Dataset, Sample
from fpga_rcnn.measuring.metrics import Found, _evaluate_coco, measure

A, B, C = (0, 0, 10, 10), (20, 20, 30, 30), (50, 50, 60, 60)


def score(objects, boxes):
    found = [Found("cat", box, 1 / rank) for rank, box in enumerate(boxes, start=1)]
    return measure(Dataset(["cat", "absent"], [Sample(Path(), objects, (999, 999))]), [found])


@pytest.mark.parametrize(
    ("boxes", "voc07", "ap50"),
    [
        ([A, B], 1, 1),
        ([], 0, 0),
        ([A], 6 / 11, 51 / 101),
        ([A, A, B], (6 + 5 * 2 / 3) / 11, (51 + 50 * 2 / 3) / 101),
        ([C, A, B], 2 / 3, 2 / 3),
        ([(0, 0, 10, 5), B], 1, 1),
        ([(0, 0, 10, 4.9), B], 3 / 11, 25.5 / 101),
    ],
)
def test_average_precision_equals_the_worked_value(boxes, voc07, ap50):
    accuracy = score([Annotation("cat", A), Annotation("cat", B)], boxes)
    assert accuracy.voc07_map == pytest.approx(100 * voc07)
    assert accuracy.coco["AP50"] == pytest.approx(100 * ap50)
    assert list(accuracy.classes) == ["cat"]


@pytest.mark.parametrize("flag", ["difficult", "crowd"])
@pytest.mark.parametrize("boxes", [[A], [B, A]])
def test_an_object_that_does_not_count_is_neither_missed_nor_wrong(flag, boxes):
    accuracy = score([Annotation("cat", A), Annotation("cat", B, **{flag: True})], boxes)
    assert (accuracy.voc07_map, accuracy.coco["AP"]) == pytest.approx((100, 100))


def test_the_twelve_metrics_are_pycocotools_own():
    rng = np.random.default_rng(0)
    boxes = np.cumsum(rng.uniform(5, 200, (40, 2, 2)), axis=1).reshape(-1, 4)
    objects = [Annotation("cat", tuple(box)) for box in boxes]
    found = [[Found("cat", tuple(box + rng.normal(0, 2, 4)), rng.random()) for box in boxes[5:]]]
    dataset = Dataset(["cat"], [Sample(Path(), objects, (999, 999))])
    (theirs := _evaluate_coco(dataset, found)).summarize()
    assert list(measure(dataset, found).coco.values()) == pytest.approx(100 * theirs.stats)


def test_a_picture_of_more_than_100_objects_can_score_in_full():
    boxes = [(5 * n, 0, 5 * n + 4, 4) for n in range(120)]
    coco = score([Annotation("cat", box) for box in boxes], boxes).coco
    assert (coco["AP50"], coco["AR100"]) == pytest.approx((100, 100 * 100 / 120))
