import pytest
import torch
from torch import nn

import fpga_rcnn
from compiler.quantiser.calibration import choose_samples


@pytest.mark.parametrize(
    ("count", "sizes", "chosen"), [(3, (3, 224, 224), 3), (5000, (9,), 64), (99, (3, 800, 1344), 8)]
)
def test_samples_are_spread_and_bounded(count, sizes, chosen):
    indices = choose_samples(count, sizes)
    assert len(set(indices)) == chosen
    assert count * 0.6 < indices[-1] < count


def test_a_large_average_has_no_gain_error():
    torch.manual_seed(0)
    batch = torch.rand(3, 2, 100, 110) ** torch.tensor([1.0, 2.0, 3.0]).view(-1, 1, 1, 1)
    model = nn.AdaptiveAvgPool2d(1)
    found = fpga_rcnn.compile(model, batch).run(batch, "golden").output
    torch.testing.assert_close(found, model(batch), rtol=0, atol=0.003)


def test_a_large_map_with_a_small_mean_fits_the_accumulator():
    torch.manual_seed(0)
    batch = torch.rand(2, 2, 60, 70) ** 20
    net = fpga_rcnn.compile(nn.AdaptiveAvgPool2d(1), batch)
    found = net.run(batch, "rtl").output
    torch.testing.assert_close(found, batch.mean((2, 3), keepdim=True), rtol=0, atol=0.001)
