import torch

from fpga_rcnn.detector import Detections
from fpga_rcnn.images.video.tracking import Tracker


def test_ids_last_through_a_crossing_a_doubt_a_gap_and_second_boxes():
    tracker, seen = Tracker(10, 0.5), []
    for step in range(20):
        things = [
            ("person", 10 * step, 0.2 if step in (5, 6) else 0.9),
            ("dog", 200 - 10 * step, 0.8),
            ("person", 500, 0.3),
            ("dog", 215 - 10 * step, 0.7),
        ][: 0 if step in (13, 14) else 4]
        boxes = torch.tensor([[x, 0.0, x + 60, 80] for _, x, _ in things]).view(-1, 4)
        scores = torch.tensor([score for *_, score in things])
        found = Detections(boxes, [name for name, *_ in things], scores, None)
        shown, ids = tracker.follow(found, step / 10)
        seen.append(list(zip(shown.labels, ids, strict=True)))
    both = [("person", 1), ("dog", 2)]
    assert seen == [[] if step in (0, 13, 14) else both for step in range(20)]
