from functools import partial

import pytest
import torch

from compiler.detectors.heads.recognition import recognise
from compiler.detectors.raw_heads import described
from compiler.errors import UserError
from compiler.readers import read_module
from tests import one_stage
from tests.one_stage import ANCHORS, CLASSES, HEIGHT, KINDS, WIDTH, Detector, corners, make

UNIT = torch.tensor([WIDTH, HEIGHT] * 2)
FLAT_ANCHORS = torch.tensor(ANCHORS).flatten().tolist()
SPELLINGS = {
    "plain": None,
    "transposed": lambda x: x.transpose(1, 2),
    "no batch": lambda x: x[0],
    "fractions": lambda x: torch.cat([x[..., :4] / UNIT, x[..., 4:]], dim=-1),
    "scores, then corners": lambda x: (x[..., 4:], corners(x) / UNIT),
    "y first": lambda x: {"boxes": corners(x)[:, :, None, [1, 0, 3, 2]], "scores": x[..., 4:]},
    "corner and size": lambda x: (torch.cat([corners(x)[..., :2], x[..., 2:4]], -1), x[..., 4:]),
}


def cut_of(model):
    return read_module(model, (3, HEIGHT, WIDTH)).cut()


def assert_decodes_alike(head, cut, kind, model):
    image = one_stage.pictures()[0] / 255
    maps = dict(zip(cut.graph.outputs, cut.graph.run(image), strict=True))
    ours, theirs = (
        torch.cat([boxes / 100, scores], dim=1)
        for boxes, scores in (head.decode(maps), one_stage.boxes_and_scores(kind, model, image))
    )
    assert ours.shape == theirs.shape
    assert torch.cdist(theirs, ours, p=1).amin(1).max() < 1e-3


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("spelling", SPELLINGS)
def test_each_head_in_each_spelling(kind, spelling):
    model = make(kind, SPELLINGS[spelling])
    cut = cut_of(model)
    assert_decodes_alike(recognise(cut), cut, kind, model)


@pytest.mark.parametrize(
    ("kind", "pack"),
    [
        ("yolov4", lambda x: (corners(x), x[..., 4:5] * x[..., 5:])),
        ("yolov3", lambda x: torch.cat([x[..., :5], x[..., 4:5] * x[..., 5:]], dim=-1)),
        ("yolov6", lambda x: torch.cat([x[..., :4], torch.ones(1, 120, 1), x[..., 4:]], dim=-1)),
        ("yolov5", lambda x: x.split([192, 48], dim=1)),
        ("ssd", lambda x: (corners(x), x[..., 5:])),
    ],
)
def test_spellings_that_only_some_heads_have(kind, pack):
    model = make(kind, pack)
    cut = cut_of(model)
    assert_decodes_alike(recognise(cut), cut, kind, model)


def test_raw_maps_beside_the_boxes_are_left_out():
    model = make("yolov5")

    def forward(image):
        raw = [x for (x,) in model.raw(image)]
        decoded = [one_stage.yolov5(n, x).flatten(1, 3) for n, x in enumerate(raw)]
        return torch.cat(decoded, dim=1), [one_stage.by_anchor(x) for x in raw]

    model.forward = forward
    cut = cut_of(model)
    assert_decodes_alike(recognise(cut), cut, "yolov5", model)


def test_priors_with_sigmoid_scores():
    model = Detector([2 * CLASSES, 8], partial(one_stage.ssd, score=torch.sigmoid))
    cut = cut_of(model)
    assert_decodes_alike(recognise(cut), cut, "ssd", model)


def bent(x, columns, function):
    return torch.cat(
        [x[..., : columns.start], function(x[..., columns]), x[..., columns.stop :]], -1
    )


@pytest.mark.parametrize("kind", ["yolov8", "yolov5", "ssd"])
@pytest.mark.parametrize(
    "pack",
    [
        "raw",
        lambda x: bent(x, slice(0, 1), lambda y: y + 3),
        lambda x: bent(x, slice(2, 4), lambda y: y.pow(1.1)),
        lambda x: bent(x, slice(6, 7), torch.sqrt),
        lambda x: bent(x, slice(5, 7), lambda y: y.flip(-1)),
        lambda x: bent(x, slice(0, 4), lambda y: y.roll(1, 1)),
        lambda x: torch.cat([x, x[..., :2]], dim=-1),
    ],
    ids=["raw", "moved", "grown", "rescored", "relabelled", "mismatched", "with points"],
)
def test_near_misses_are_not_recognised(kind, pack):
    assert recognise(cut_of(make(kind, pack))) is None


@pytest.mark.parametrize(
    ("kind", "name", "anchors", "scale_xy"),
    [
        ("yolov8", "yolov8", None, None),
        ("yolox", "yolox", None, None),
        ("yolov5", "yolov5", FLAT_ANCHORS, None),
        ("yolov3", "yolov3", FLAT_ANCHORS, None),
        ("yolov4", "yolov3", FLAT_ANCHORS, [1.2, 1.05]),
    ],
)
def test_raw_heads(kind, name, anchors, scale_xy):
    model = make(kind, "raw")
    cut = cut_of(model)
    assert_decodes_alike(described(cut, name, anchors, scale_xy, 0), cut, kind, model)


@pytest.mark.parametrize(
    ("name", "anchors", "scale_xy", "message"),
    [
        ("yolov9", None, None, "no head 'yolov9'; choose from yolov3"),
        ("yolov3", None, None, "model's 2 levels, finest first; it has 0 numbers"),
        ("yolov3", FLAT_ANCHORS[:6], None, "it has 6 numbers"),
        ("yolov3", [9] * 12, None, "16 channels of the 8x12 output .* 3 anchors on each level"),
        ("yolov3", [0] * 8, None, "above 0"),
        ("yolov3", FLAT_ANCHORS, [1, 1, 1], "one for each of 2 levels"),
        ("yolov5", FLAT_ANCHORS, [1], "is for a yolov3 head"),
        ("yolox", FLAT_ANCHORS, None, "takes no --anchors"),
        ("yolov8", None, None, "do not make a yolov8 head"),
    ],
)
def test_wrong_descriptions_are_named(name, anchors, scale_xy, message):
    with pytest.raises(UserError, match=message):
        described(cut_of(make("yolov3", "raw")), name, anchors, scale_xy, 0)
