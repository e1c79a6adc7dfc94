import random

import pytest
import torch

from compiler.box_lists import in_floats, pack_image_size
from compiler.detectors.heads.recognition import recognise
from compiler.detectors.heads.tables import Rules, head_op
from compiler.detectors.heads.taps import tap_head
from compiler.readers import read_module
from golden.boxes.one_stage import RANK, keep_best
from tests import one_stage
from tests.one_stage import CLASSES, HEIGHT, KINDS, WIDTH


@pytest.mark.parametrize(
    ("kind", "calibrated_share"), [*((kind, 1) for kind in KINDS), ("yolov8", 0.7)]
)
def test_every_anchor_is_decoded_as_in_float(kind, calibrated_share):
    """From float maps that are rounded to bytes, so all that is lost is the head's own doing."""
    model, image = one_stage.make(kind), one_stage.pictures()[0] / 255
    cut = read_module(model, (3, HEIGHT, WIDTH)).cut()
    seen = dict(zip(cut.graph.outputs, cut.graph.run(image), strict=True))
    seen = {name: x.clamp(max=x.max() * calibrated_share) for name, x in seen.items()}
    graph, head, formats = tap_head(cut.graph, recognise(cut), [seen])
    op = head_op(head, "size", formats, Rules(iou=1, threshold=0))
    maps = [formats[n].quantise(x) for n, x in zip(graph.outputs, graph.run(image), strict=True)]
    boxes, scores, labels = in_floats(op.candidates(pack_image_size(HEIGHT, WIDTH), *maps))

    wanted_boxes, wanted_scores = one_stage.boxes_and_scores(kind, model, image)
    slack = 0.2 + 0.02 * (wanted_boxes[:, 2:] - wanted_boxes[:, :2]).amax(1, keepdim=True)
    slack += 0.8 * (kind == "yolov6")  # Its sides come in steps of a tenth of a cell.
    wanted_boxes = wanted_boxes.clamp(min=0).minimum(torch.tensor([WIDTH, HEIGHT] * 2))
    alike = ((wanted_boxes[:, None] - boxes).abs().amax(2) < slack) & (
        (wanted_scores[:, labels - 1] - scores).abs() < 0.015
    )
    assert alike.any(0).all()
    visible = (wanted_boxes[:, 2:] - wanted_boxes[:, :2]).amin(1) > 1
    for label in range(CLASSES):
        expected = visible & (wanted_scores[:, label] > 0.01)
        assert expected.sum() > 20 and alike[expected][:, labels == label + 1].any(1).all()


@pytest.mark.parametrize("spread", [1, 5, 1000])
def test_the_best_are_kept_and_the_earliest_win_ties(spread):
    rng = random.Random(spread)
    scores = torch.tensor([rng.randrange(spread * RANK) for _ in range(500)])
    expected = (scores // RANK).argsort(descending=True, stable=True)[:40]
    assert keep_best(scores, 40).sort().values.tolist() == expected.sort().values.tolist()
    assert keep_best(scores, 500).tolist() == list(range(500))
