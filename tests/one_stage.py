"""Small one-stage detectors, each decoded in its own words and not by the compiler's formulas."""

import torch
from torch import nn
from torch.nn import functional

HEIGHT, WIDTH = 64, 96
STRIDES = 8, 16
CLASSES = 3
ANCHORS = [[[10, 14], [22, 17]], [[30, 45], [60, 40]]]


def pictures(count=6, height=HEIGHT, width=WIDTH):
    """Blobs of colour, as bytes."""
    coarse = torch.rand(count, 3, 5, 7, generator=torch.Generator().manual_seed(1))
    return list((functional.interpolate(coarse, (height, width), mode="bilinear") * 255).byte())


class Detector(nn.Module):
    """Each level has a convolution for each of ``widths``. ``pack`` spells the outputs."""

    def __init__(self, widths, decode=None, pack=None, seed=0):
        super().__init__()
        torch.manual_seed(seed)
        self.fine = nn.Sequential(nn.Conv2d(3, 16, 8, 8), nn.ReLU())
        self.coarse = nn.Sequential(nn.Conv2d(16, 16, 3, 2, 1), nn.ReLU())
        self.heads = nn.ModuleList(
            nn.ModuleList(nn.Conv2d(16, width, 1) for width in widths) for _ in STRIDES
        )
        for parameter in self.parameters():
            parameter.data *= 2.5
        self.decode, self.pack = decode, pack
        self.eval()

    def raw(self, image):
        fine = self.fine(image)
        features = fine, self.coarse(fine)
        return [[conv(x) for conv in head] for x, head in zip(features, self.heads, strict=True)]

    def decoded(self, image):
        """Centres and sizes, objectness or background if there is any, and class scores."""
        levels = [self.decode(n, *maps) for n, maps in enumerate(self.raw(image))]
        return torch.cat([level.reshape(1, -1, level.shape[-1]) for level in levels], dim=1)

    def forward(self, image):
        if self.pack == "raw":
            return [torch.cat(maps, dim=1) for maps in self.raw(image)][::-1]
        table = self.decoded(image)
        return self.pack(table) if self.pack else table


def cells(x):
    """Column and row, for maps whose last three dimensions are rows, columns and channels."""
    rows, columns = torch.meshgrid(*map(torch.arange, x.shape[-3:-1]), indexing="ij")
    return torch.stack([columns, rows], dim=-1).float()


def by_anchor(x):
    return x.unflatten(1, (2, -1)).permute(0, 1, 3, 4, 2)


def anchors(level):
    return torch.tensor(ANCHORS[level]).float().view(2, 1, 1, 2)


def sides(level, distances, logits):
    low, high = (cells(distances) + 0.5 + x for x in (-distances[..., :2], distances[..., 2:]))
    box = torch.cat([(low + high) / 2, high - low], dim=-1) * STRIDES[level]
    return torch.cat([box, logits.permute(0, 2, 3, 1).sigmoid()], dim=-1)


def yolov8(level, box, logits):
    odds = box.permute(0, 2, 3, 1).unflatten(-1, (4, -1)).softmax(-1)
    return sides(level, odds @ torch.arange(odds.shape[-1]).float(), logits)


def yolov6(level, box, logits):
    return sides(level, box.permute(0, 2, 3, 1), logits)


def yolov5(level, x):
    y = by_anchor(x).sigmoid()
    centre = (y[..., :2] * 2 - 0.5 + cells(y)) * STRIDES[level]
    return torch.cat([centre, (y[..., 2:4] * 2) ** 2 * anchors(level), y[..., 4:]], dim=-1)


def yolov3(level, x, scales=(1, 1)):
    y, scale = by_anchor(x), scales[level]
    centre = (y[..., :2].sigmoid() * scale - (scale - 1) / 2 + cells(y)) * STRIDES[level]
    return torch.cat([centre, y[..., 2:4].exp() * anchors(level), y[..., 4:].sigmoid()], dim=-1)


def yolov4(level, x):
    return yolov3(level, x, scales=(1.2, 1.05))


def yolox(level, box, objectness, logits):
    y = torch.cat([box, objectness.sigmoid(), logits.sigmoid()], dim=1).permute(0, 2, 3, 1)
    box = torch.cat([y[..., :2] + cells(y), y[..., 2:4].exp()], dim=-1) * STRIDES[level]
    return torch.cat([box, y[..., 4:]], dim=-1)


def ssd(level, logits, box, score=lambda x: x.softmax(-1)):
    y, priors = by_anchor(box), anchors(level)
    centre = (cells(y) + 0.5) * STRIDES[level] + y[..., :2] * 0.1 * priors
    size = (y[..., 2:] * 0.2).exp() * priors
    return torch.cat([centre, size, score(by_anchor(logits))], dim=-1).permute(0, 2, 3, 1, 4)


KINDS = {
    "yolov8": ([64, CLASSES], yolov8),
    "yolov6": ([4, CLASSES], yolov6),
    "yolov5": ([2 * (5 + CLASSES)], yolov5),
    "yolov4": ([2 * (5 + CLASSES)], yolov4),
    "yolov3": ([2 * (5 + CLASSES)], yolov3),
    "yolox": ([4, 1, CLASSES], yolox),
    "ssd": ([2 * (1 + CLASSES), 8], ssd),
}


def make(kind, pack=None):
    model = Detector(*KINDS[kind], pack)
    for box, *_ in model.heads:
        # Boxes of a few cells, with their sides the right way round.
        if kind == "yolov6":
            box.bias.data += 4
        elif kind == "yolov8":
            box.bias.data -= torch.arange(16).repeat(4) / 2
    return model


def corners(table):
    centre, size = table[..., :2], table[..., 2:4]
    return torch.cat([centre - size / 2, centre + size / 2], dim=-1)


def boxes_and_scores(kind, model, image):
    """For every anchor."""
    with torch.no_grad():
        (table,) = model.decoded(image[None])
    scores = table[:, -CLASSES:]
    has_objectness = table.shape[1] > 4 + CLASSES and kind != "ssd"
    return corners(table), scores * table[:, 4:5] if has_objectness else scores
