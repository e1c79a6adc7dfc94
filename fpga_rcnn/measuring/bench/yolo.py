"""A network of YOLOv8n's shape, so that the benchmark needs nobody's weights."""

import torch
from torch import Tensor, nn
from torch.nn import functional

BINS = 16
STRIDES = (8, 16, 32)


def _conv(inputs: int, outputs: int, size: int = 1, stride: int = 1) -> nn.Module:
    conv = nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(outputs), nn.SiLU())


def _tower(inputs: int, width: int, outputs: int) -> nn.Module:
    last = nn.Conv2d(width, outputs, 1)
    return nn.Sequential(_conv(inputs, width, 3), _conv(width, width, 3), last)


class _Stage(nn.Module):
    """Half of the channels pass through pairs of convolutions, and every result is joined."""

    def __init__(self, inputs: int, outputs: int, pairs: int = 1, *, skips: bool = False) -> None:
        super().__init__()
        half, self.skips = outputs // 2, skips
        self.split, self.join = _conv(inputs, outputs), _conv((2 + pairs) * half, outputs)
        self.pairs = nn.ModuleList(
            nn.Sequential(_conv(half, half, 3), _conv(half, half, 3)) for _ in range(pairs)
        )

    def forward(self, *inputs: Tensor) -> Tensor:
        parts = list(self.split(torch.cat(inputs, 1)).chunk(2, 1))
        for pair in self.pairs:
            parts.append(pair(parts[-1]) + parts[-1] if self.skips else pair(parts[-1]))
        return self.join(torch.cat(parts, 1))


class Yolo(nn.Module):
    """Gives (batch, 4 + classes, cells): each box's centre and size in pixels, and its scores."""

    def __init__(self, classes: int) -> None:
        super().__init__()
        self.stem = _conv(3, 16, 3, 2)
        self.body = nn.ModuleList(
            nn.Sequential(_conv(width // 2, width, 3, 2), _Stage(width, width, pairs, skips=True))
            for width, pairs in ((32, 1), (64, 2), (128, 2), (256, 1))
        )
        self.narrow, self.pooled = _conv(256, 128), _conv(512, 256)
        self.upward = nn.ModuleList([_Stage(384, 128), _Stage(192, 64)])
        self.halve = nn.ModuleList([_conv(64, 64, 3, 2), _conv(128, 128, 3, 2)])
        self.downward = nn.ModuleList([_Stage(192, 128), _Stage(384, 256)])
        self.boxes = nn.ModuleList(_tower(n, 64, 4 * BINS) for n in (64, 128, 256))
        self.scores = nn.ModuleList(_tower(n, max(64, classes), classes) for n in (64, 128, 256))

    def forward(self, x: Tensor) -> Tensor:
        maps = [self.stem(x)]
        for stage in self.body:
            maps.append(stage(maps[-1]))
        pools = [self.narrow(maps.pop())]
        for _ in range(3):
            pools.append(functional.max_pool2d(pools[-1], 5, 1, 2))
        path = [self.pooled(torch.cat(pools, 1))]
        for stage in self.upward:
            path.append(stage(functional.interpolate(path[-1], scale_factor=2), maps.pop()))
        levels = [path.pop()]
        for halve, stage in zip(self.halve, self.downward, strict=True):
            levels.append(stage(halve(levels[-1]), path.pop()))
        return torch.cat([self._decode(n, level) for n, level in enumerate(levels)], 2)

    def _decode(self, number: int, level: Tensor) -> Tensor:
        rows, columns = (torch.arange(int(side)) + 0.5 for side in level.shape[2:])
        centres = torch.stack(torch.meshgrid(columns, rows, indexing="xy")).flatten(1)
        odds = self.boxes[number](level).flatten(2).unflatten(1, (4, BINS)).softmax(2)
        before, after = (odds * torch.arange(float(BINS))[:, None]).sum(2).chunk(2, 1)
        boxes = torch.cat([centres + (after - before) / 2, before + after], 1) * STRIDES[number]
        return torch.cat([boxes, self.scores[number](level).flatten(2).sigmoid()], 1)
