import pytest
import torch
from torch import nn
from torchvision.models.detection.anchor_utils import AnchorGenerator
from torchvision.transforms.v2.functional import to_pil_image

import fpga_rcnn
from compiler.errors import UserError
from tests.models import detector


def override(path, method, function):
    """Give a part a subclass, whose ``method`` takes the parent's as its first argument."""

    def customise(model):
        part = model.get_submodule(path)
        parent = type(part)

        def own(self, *args):
            return function(getattr(parent, method).__get__(self), *args)

        part.__class__ = type("Custom", (parent,), {method: own})

    return customise


def hook(path, function):
    return lambda model: model.get_submodule(path).register_forward_hook(
        lambda _, __, y: function(y)
    )


def shifted(detections):
    return [found | {"boxes": found["boxes"] + 3} for found in detections]


def best_only(parent, *args):
    return tuple([column[:1] for column in part] for part in parent(*args))


CUSTOM = {
    "bgr": ("transform", override("transform", "normalize", lambda up, x: up(x.flip(0)))),
    "no resizing": ("transform", override("transform", "resize", lambda _, *args: args)),
    "anchors": ("rpn.anchor_generator", hook("rpn.anchor_generator", lambda y: [y[0] + 4])),
    "proposals": ("rpn", override("rpn", "filter_proposals", best_only)),
    "growth cap": ("rpn", lambda model: setattr(model.rpn.box_coder, "bbox_xform_clip", -1)),
    "pooler": ("roi_heads.box_roi_pool", hook("roi_heads.box_roi_pool", torch.sqrt)),
    "postprocessing": ("roi_heads", override("roi_heads", "postprocess_detections", best_only)),
    "scaling back": (
        "the model",
        override("transform", "postprocess", lambda _, found, *__: found),
    ),
    "hook on the model": ("the model", hook("", shifted)),
    "hook before the model": (
        "transform",
        lambda model: model.register_forward_pre_hook(lambda _, x: ([1 - x[0][0]],)),
    ),
}


@pytest.mark.parametrize(("part", "customise"), CUSTOM.values(), ids=CUSTOM)
def test_a_part_that_is_not_stock_is_named(part, customise):
    # Calibration itself shows neither a resizing nor a box.
    model, pictures = detector(box_score_thresh=0.999)
    customise(model)
    with pytest.raises(UserError, match=rf"^{part} \(\w+\) gives other results"):
        fpga_rcnn.compile(model, pictures[2:3])


def test_harmless_subclasses_and_hooks_on_layers_are_compiled():
    model, pictures = detector()
    override("rpn", "filter_proposals", lambda parent, *args: parent(*args))(model)
    hook("roi_heads.box_predictor.cls_score", lambda y: y + torch.tensor([0, 0, 9, 0]))(model)
    (found,) = (
        fpga_rcnn.compile(nn.DataParallel(model), pictures).run(pictures[:1], "golden").output
    )
    assert found["labels"].unique().tolist() == [2]


def test_an_rpn_may_read_only_the_maps_that_it_names():
    model, pictures = detector(rpn_anchor_generator=AnchorGenerator(((32,),), ((0.5, 2.0),)))
    override("rpn", "forward", lambda up, x, maps, _: up(x, {"1": maps["1"]}))(model)
    model.rpn.featmap_names = ["1"]
    (found,) = fpga_rcnn.compile(model, pictures).run(pictures[:1], "golden").output
    assert found["scores"][0] == pytest.approx(model(pictures[:1])[0]["scores"][0].item(), abs=0.06)
    model.rpn.featmap_names = ["0"]
    with pytest.raises(UserError, match="gives other results"):
        fpga_rcnn.compile(model, pictures)


@pytest.mark.parametrize(("channels", "means"), [(1, 1), (3, 1)])
def test_one_mean_serves_grey_and_colour(channels, means):
    model, pictures = detector(image_mean=[0.4] * means, image_std=[0.3] * means)
    model.backbone.body["0"][0] = nn.Conv2d(channels, 12, 3, 2, 1)
    photos = [to_pil_image(picture[:channels]) for picture in pictures]
    found = fpga_rcnn.compile(model, photos).detect(photos[2], "golden")
    (wanted,) = model([pictures[2][:channels]])
    assert found.scores[0] == pytest.approx(wanted["scores"][0].item(), abs=0.03)
