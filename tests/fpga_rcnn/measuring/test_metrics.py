from pathlib import Path

import pytest

from fpga_rcnn.datasets.samples import Annotation, Dataset, Sample
from fpga_rcnn.measuring.metrics import Found, measure

A, B, C = (0, 0, 10, 10), (20, 20, 30, 30), (50, 50, 60, 60)


def score(objects, boxes):
    found = [Found("cat", box, 1 / rank) for rank, box in enumerate(boxes, start=1)]
    return measure(Dataset(["cat", "absent"], [Sample(Path(), objects)]), [found])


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
