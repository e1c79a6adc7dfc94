import torch
from torch import nn

import fpga_rcnn
from compiler.quantiser import refinement
from tests.models import Formula, with_statistics


def test_small_channels_survive_a_hardswish_beside_a_large_one(monkeypatch):
    torch.manual_seed(0)
    model = Formula(
        lambda m, x: (m.depthwise(y := m.act(m.stem(x))), y),
        stem=nn.Conv2d(3, 8, 3),
        act=nn.Hardswish(),
        depthwise=nn.Conv2d(8, 8, 3, groups=8),
    )
    model, batch = with_statistics(model), torch.randn(4, 3, 16, 16)
    loudness = torch.tensor([8.0] + [0.3] * 7).view(-1, 1, 1, 1)
    model.stem.weight *= loudness
    model.depthwise.weight /= loudness

    def errors():
        found = fpga_rcnn.compile(model, batch).run(batch, "golden").output
        return [(q - real).std() / real.std() for q, real in zip(found, model(batch), strict=True)]

    fine, shared = errors()
    monkeypatch.setattr(refinement, "MAX_CHANNELS", 0)
    assert fine < 0.4 * errors()[0]
    assert shared < 0.05
