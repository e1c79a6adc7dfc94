import pytest
import torch
from torchvision.transforms.functional import to_tensor

from compiler.errors import UserError
from fpga_rcnn.images.reading import read_image, sample_photo
from fpga_rcnn.models import SHIPPED_DETECTOR, loading
from fpga_rcnn.models.faster_rcnn import mobilenet_faster_rcnn
from fpga_rcnn.models.loading import copy_weights, fit_norms, load_detector


@torch.no_grad()
def test_the_float_model_made_from_the_int8_file_finds_the_same_person():
    detector, photo = load_detector(SHIPPED_DETECTOR), read_image(sample_photo())
    expected = detector.detect(photo, "golden")
    model = mobilenet_faster_rcnn(2).eval()
    copy_weights(detector, model, ["new", "person"])
    (found,) = model([to_tensor(photo)])
    assert (expected.labels[0], found["labels"][0]) == ("person", 2)
    assert (found["boxes"][:3] - expected.boxes[0]).abs().amax(dim=1).min() < 40

    fit_norms(model, [to_tensor(photo)])
    (refitted,) = model([to_tensor(photo)])
    assert model.backbone.mix[0][0][1].running_mean.any()
    assert torch.allclose(refitted["boxes"][0], found["boxes"][0], atol=0.1)


@torch.no_grad()
def test_a_model_that_pools_seven_bins_of_its_main_map_is_a_start(monkeypatch):
    detector = load_detector(SHIPPED_DETECTOR)
    layers = loading.real_parameters(detector.graph)
    layers = {name: layer for name, layer in layers.items() if "detail" not in name}
    layers["roi_heads.box_roi_pool.reduce.0"] = layers.pop("backbone.narrow.0")
    weight, bias = torch.randn(320, 48, 7, 7), torch.randn(320)
    layers["roi_heads.box_head.1.0"] = weight.view(320, -1, 1, 1), bias
    monkeypatch.setattr(loading, "real_parameters", lambda _: layers)
    model = mobilenet_faster_rcnn(1).eval()
    copy_weights(detector, model, ["person"])

    early, enlarged, main = (torch.rand(1, c, n, n) for c, n in ((32, 4), (48, 4), (160, 2)))
    maps = model.backbone.detail(early, enlarged, main)
    assert torch.equal(maps["fine"], enlarged) and torch.equal(maps["main"], main)
    linear, norm, _ = model.roi_heads.box_head[1]
    for part in (5, 2):
        # The left of a box: two fifths of its width are 2.8 of the old bins.
        pooled = (torch.arange(5) < part).float().expand(1, 48, 5, 5)
        expected = (weight * (7 * part / 5 - torch.arange(7)).clamp(0, 1)).sum((1, 2, 3)) + bias
        torch.testing.assert_close(norm(linear(pooled.flatten(1)))[0], expected, atol=1e-3, rtol=0)


def test_another_architecture_is_refused():
    model = mobilenet_faster_rcnn(2)
    model.backbone.fine[0] = torch.nn.Conv2d(96, 32, 1)
    with pytest.raises(UserError, match=r"backbone\.fine\.0"):
        copy_weights(load_detector(SHIPPED_DETECTOR), model, ["a", "b"])
