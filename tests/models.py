"""Small float models that several tests compile."""

import random

import torch
from torch import nn
from torch.nn import functional
from torchvision.models.detection import FasterRCNN
from torchvision.models.detection.anchor_utils import AnchorGenerator
from torchvision.models.detection.backbone_utils import BackboneWithFPN
from torchvision.models.detection.faster_rcnn import FastRCNNPredictor, TwoMLPHead
from torchvision.ops import MultiScaleRoIAlign, SqueezeExcitation


class Formula(nn.Module):
    """``function(self, x)``, with the given layers as attributes."""

    def __init__(self, function, **layers):
        super().__init__()
        self.function = function
        for name, layer in layers.items():
            setattr(self, name, layer)

    def forward(self, x):
        return self.function(self, x)


def with_statistics(model):
    """The model in evaluation mode, with weights that keep a signal alive and real batch norms."""
    for layer in model.modules():
        if isinstance(layer, nn.Conv1d | nn.Conv2d | nn.Linear):
            nn.init.kaiming_normal_(layer.weight, a=0.5)
        for name in ("running_mean", "running_var"):
            if getattr(layer, name, None) is not None:
                getattr(layer, name).add_(torch.rand(len(layer.running_mean)) - 0.5)
    return model.eval().requires_grad_(False)


def classifier():
    torch.manual_seed(0)
    layers = [nn.Conv2d(3, 8, 3, 2, 1), nn.BatchNorm2d(8), nn.ReLU6()]
    layers += [nn.Conv2d(8, 8, 3, groups=8), nn.ReLU(), nn.Flatten(), nn.Linear(8 * 3 * 4, 5)]
    return with_statistics(nn.Sequential(*layers)), torch.randn(12, 3, 9, 11)


def detector(**options):
    """A Faster R-CNN with a three-level FPN and RoIAlign, and pictures for it."""
    torch.manual_seed(0)
    stages = [nn.Sequential(nn.Conv2d(c, 12, 3, 2, 1), nn.ReLU()) for c in (3, 12, 12, 12)]
    pooler = MultiScaleRoIAlign(["0", "1"], 3, 2, canonical_scale=32)
    settings = {
        "min_size": 64,
        "max_size": 96,
        "rpn_anchor_generator": AnchorGenerator(((16,), (32,), (48,)), ((0.5, 2.0),) * 3),
        "rpn_pre_nms_top_n_test": 30,
        "rpn_post_nms_top_n_test": 20,
        "box_roi_pool": pooler,
        "box_head": TwoMLPHead(10 * 3 * 3, 24),
        "box_predictor": FastRCNNPredictor(24, 4),
        "box_score_thresh": 0.3,
        "box_detections_per_img": 40,
    }
    backbone = BackboneWithFPN(nn.Sequential(*stages), {"2": "0", "3": "1"}, [12, 12], 10)
    model = with_statistics(FasterRCNN(backbone, **settings | options))
    model.rpn.head.bbox_pred.weight *= 0.1
    model.roi_heads.box_predictor.bbox_pred.weight *= 0.2
    blotches = [torch.rand(1, 3, 6, 6) for _ in range(4)]
    sizes = [(80, 100), (128, 90), (64, 64), (50, 120)]
    return model, [
        functional.interpolate(x, size, mode="bilinear")[0]
        for x, size in zip(blotches, sizes, strict=True)
    ]


def random_network(seed):
    """A random graph of supported layers with awkward sizes, and a batch of inputs for it."""
    chance = random.Random(seed)
    torch.manual_seed(seed)
    batch = torch.randn(4, chance.choice((1, 3, 5, 19)), *chance.sample(range(9, 26), 2))
    blocks, x = nn.ModuleList(), batch
    for kind in chance.sample(BLOCKS, 5):
        blocks.append(with_statistics(kind(chance, x.shape[1])))
        x = blocks[-1](x)
    head = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(x.shape[1], 7))
    tapped = chance.randrange(len(blocks))

    def forward(self, x):
        values = [x := block(x) for block in self.blocks]
        return values[tapped], x, self.head(x)

    return Formula(forward, blocks=blocks, head=with_statistics(head)), batch


def _width(chance):
    return chance.choice((2, 7, 8, 16, 17, 24, 33, 40))


def _activation(chance):
    kinds = (nn.ReLU, nn.ReLU6, nn.Identity, nn.Hardswish, nn.SiLU, nn.LeakyReLU)
    return chance.choice(kinds)()


def _dense(chance, channels):
    kernel, width = (chance.choice((1, 2, 3, 5)), chance.choice((1, 3, 4))), _width(chance)
    padding = (kernel[0] // 2, kernel[1] // 2)
    convolution = nn.Conv2d(channels, width, kernel, chance.choice((1, 2)), padding)
    return nn.Sequential(convolution, nn.BatchNorm2d(width), _activation(chance))


def _depthwise(chance, channels):
    kernel, stride = chance.choice((3, 5)), chance.choice((1, 2))
    before = chance.randrange(kernel)
    padding = nn.ZeroPad2d((before, kernel - 1 - before, kernel - 1 - before, before))
    convolution = nn.Conv2d(channels, channels, kernel, stride, groups=channels)
    return nn.Sequential(padding, convolution, _activation(chance))


def _bottleneck(chance, channels):
    width = _width(chance)
    body = nn.Sequential(
        nn.Conv2d(channels, width, 1),
        _activation(chance),
        nn.Conv2d(width, width, 3, padding=1, groups=width),
        _activation(chance),
        nn.Conv2d(width, channels, 1),
    )
    return Formula(lambda m, x: m.after(x + m.body(x)), body=body, after=_activation(chance))


def _excitation(chance, channels):
    gate = chance.choice((nn.Sigmoid, nn.Hardsigmoid))
    return SqueezeExcitation(channels, _width(chance), scale_activation=gate)


def _max_pool(chance, channels):
    kernel = chance.choice((2, 3))
    return nn.MaxPool2d(kernel, chance.choice((1, 2)), 1, ceil_mode=chance.random() < 0.5)


def _concatenation(chance, channels):
    return Formula(
        lambda m, x: torch.cat([m.left(x).relu(), x, m.right(x)], 1),
        left=nn.Conv2d(channels, _width(chance), 1),
        right=nn.Conv2d(channels, _width(chance), 3, padding=1),
    )


def _pyramid(chance, channels):
    width = _width(chance)
    return Formula(
        lambda m, x: m.fine(x) + functional.interpolate(m.coarse(x), x.shape[2:]),
        fine=nn.Conv2d(channels, width, 1),
        coarse=nn.Conv2d(channels, width, 3, 2, 1),
    )


BLOCKS = (_dense, _dense, _depthwise, _bottleneck, _excitation, _max_pool, _concatenation, _pyramid)
