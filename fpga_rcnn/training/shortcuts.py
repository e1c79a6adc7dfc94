"""Changes to a model that make it train faster, and leave what it computes as it was."""

import copy
from functools import partial
from itertools import pairwise

import torch
from timm.layers import BatchNormAct2d
from torch import Tensor, nn
from torch.nn.utils import fuse_conv_bn_eval


class FrozenStage(nn.Module):
    """Computes what ``stage`` does in eval mode, with its batch norms folded away."""

    def __init__(self, stage: nn.Module) -> None:
        super().__init__()
        self.stage = copy.deepcopy(stage).eval()
        for block in list(self.stage.modules()):
            for (name, layer), (norm_name, norm) in pairwise(list(block.named_children())):
                if isinstance(layer, nn.Conv2d) and isinstance(norm, BatchNormAct2d):
                    setattr(block, name, fuse_conv_bn_eval(layer, norm))
                    setattr(block, norm_name, norm.act)
        self.requires_grad_(False)

    def forward(self, images: Tensor) -> Tensor:
        if images.is_cuda:
            return self.stage(images)
        # One picture's expanded maps stay in the CPU's cache; a batch's do not.
        return torch.cat([self.stage(image) for image in images.split(1)])


def widen_slow_convolutions(model: nn.Module) -> None:
    """On a CPU, a strided or wide depthwise layer's gradient is many times slower in bfloat16."""
    for layer in (part for part in model.modules() if isinstance(part, nn.Conv2d)):
        is_slow = layer.groups > 1 and (layer.stride, layer.kernel_size) != ((1, 1), (3, 3))
        if is_slow and layer.weight.requires_grad:
            layer.forward = partial(_in_float32, layer)  # type: ignore[method-assign]


def _in_float32(layer: nn.Conv2d, x: Tensor) -> Tensor:
    with torch.autocast("cpu", enabled=False):
        return nn.Conv2d.forward(layer, x.float()).to(x.dtype)
