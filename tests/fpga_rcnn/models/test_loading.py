import pytest
import torch
from torchvision.transforms.functional import to_tensor

from compiler.errors import UserError
from fpga_rcnn.images.reading import read_image, sample_photo
from fpga_rcnn.models import SHIPPED_DETECTOR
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


def test_another_architecture_is_refused():
    model = mobilenet_faster_rcnn(2)
    model.backbone.fine[0] = torch.nn.Conv2d(96, 32, 1)
    with pytest.raises(UserError, match=r"backbone\.fine\.0"):
        copy_weights(load_detector(SHIPPED_DETECTOR), model, ["a", "b"])
