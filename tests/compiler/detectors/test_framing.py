import pytest
import torch
from torchvision.models.detection.transform import GeneralizedRCNNTransform

from compiler.box_lists import pack_image_size
from compiler.detectors.framing import IMAGE, IMAGE_SIZE, Framing

MEAN = [0.485, 0.456, 0.406]


@pytest.mark.parametrize("size", [(375, 500), (500, 333), (17, 23), (90, 1000), (427, 640)])
@pytest.mark.parametrize("options", [{}, {"fixed_size": (100, 60)}, {"size_divisible": 8}])
def test_frames_are_torchvisions(size, options):
    torch.manual_seed(0)
    transform = GeneralizedRCNNTransform(320, 640, MEAN, [1.0] * 3, **options).eval()
    pixels = torch.randint(256, (3, *size), dtype=torch.uint8)
    expected, _ = transform([pixels / 255])
    inputs = Framing.of(transform).inputs(pixels)
    assert torch.equal(inputs[IMAGE_SIZE], pack_image_size(*expected.image_sizes[0]))
    real = inputs[IMAGE] / 255 - torch.tensor(MEAN).view(3, 1, 1)
    torch.testing.assert_close(real, expected.tensors[0], rtol=0, atol=1.1 / 255)


def test_a_sliver_keeps_one_row():
    framing = Framing.of(GeneralizedRCNNTransform(320, 320, MEAN, [1.0] * 3))
    assert framing.inputs(torch.zeros(3, 1, 5000, dtype=torch.uint8))[IMAGE].shape == (3, 32, 320)
