import copy

import pytest
import torch
from torch import nn

from fpga_rcnn.models.faster_rcnn import Backbone
from fpga_rcnn.training.shortcuts import FrozenStage, widen_slow_convolutions


@pytest.fixture(scope="module")
def stages():
    torch.manual_seed(0)
    backbone = Backbone(imagenet=False)
    torch.optim.swa_utils.update_bn([torch.randn(4, 3, 64, 64)], backbone)
    return backbone.eval().stages


@torch.no_grad()
def test_frozen_stages_have_no_norms_and_compute_the_same(stages):
    x = torch.randn(3, 3, 64, 64)
    for stage in stages:
        frozen = FrozenStage(stage)
        assert not any(isinstance(layer, nn.BatchNorm2d) for layer in frozen.modules())
        torch.testing.assert_close(frozen(x), x := stage(x), atol=1e-3, rtol=1e-3)


def test_a_widened_layer_keeps_its_values_and_its_inputs_type():
    layer = nn.Conv2d(8, 8, 3, stride=2, groups=8)
    widen_slow_convolutions(widened := copy.deepcopy(layer))
    x = torch.randn(2, 8, 9, 9).bfloat16()
    with torch.autocast("cpu", torch.bfloat16):
        result = widened(x)
    assert torch.equal(result, layer(x.float()).bfloat16())
