"""Random graphs of supported layers: golden against float, and the RTL against golden."""

import pytest
import torch

import fpga_rcnn
from tests.models import random_network


@pytest.mark.parametrize("seed", range(100, 108))
def test_golden_tracks_float(seed):
    model, batch = random_network(seed)
    found = fpga_rcnn.compile(model, batch).run(batch, "golden").output
    for quantised, real in zip(found, model(batch), strict=True):
        assert (quantised - real).norm() < 0.1 * real.norm()


@pytest.mark.parametrize("board", ["ulx3s-85f", pytest.param("ulx3s-45f", marks=pytest.mark.tools)])
@pytest.mark.parametrize("seed", range(12))
def test_rtl_equals_golden(seed, board):
    model, batch = random_network(seed)
    net = fpga_rcnn.compile(model, batch, board)
    # Louder than calibration, so that layers saturate too.
    x = torch.stack([batch[0], 3 * batch[1]])
    torch.testing.assert_close(
        net.run(x, "rtl").output, net.run(x, "golden").output, rtol=0, atol=0
    )
