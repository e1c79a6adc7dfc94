"""Learning from DINOv2's description of each part of a picture, as well as from its labels.

The teacher is far too slow to look at every view. It describes each picture once, and a view's
targets are cut from that description as its pixels are cut from the picture.
"""

from collections.abc import Sequence
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np
import timm
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torchvision.transforms.functional import normalize, to_tensor
from tqdm import tqdm

from fpga_rcnn.models.faster_rcnn import HEAD_WIDTHS, NECK_CHANNELS, STRIDE
from fpga_rcnn.training.examples import Example
from fpga_rcnn.training.hardware import best_device, quick_floats

TEACHER = "vit_small_patch14_dinov2.lvd142m"
PATCH = 14
PATCHES = 24
"""Along a picture's long side."""
TRAITS = 128
"""How many principal components of the teacher's features are kept."""
SURVEYED = 256
"""How many pictures those components are taken from."""
BOX_SHARE = 0.3


class Teacher:
    def __init__(self) -> None:
        self._device = best_device()
        model = timm.create_model(TEACHER, pretrained=True, dynamic_img_size=True)
        self._model: Any = model.eval().to(self._device)

    @torch.no_grad()
    def features(self, example: Example) -> Tensor:
        """Of (rows, columns, features)."""
        columns, rows = (max(round(PATCHES * x / max(example.size)), 1) for x in example.size)
        picture = to_tensor(example.crop((0, 0, 1, 1), (PATCH * columns, PATCH * rows)))
        settings = self._model.pretrained_cfg
        picture = normalize(picture, settings["mean"], settings["std"]).to(self._device)
        with quick_floats(self._device):
            tokens = self._model.forward_features(picture[None])
        return tokens[0, -rows * columns :].float().cpu().view(rows, columns, -1)


def write_traits(examples: Sequence[Example]) -> None:
    """Describe each example in a file beside its own, by traits of mean 0 and mean variance 1."""
    shuffled = [examples[n] for n in np.random.default_rng(0).permutation(len(examples))]
    described = map(Teacher().features, tqdm(shuffled, "describing", leave=False, disable=None))
    surveyed = list(islice(described, SURVEYED))
    patches = torch.cat([features.flatten(0, 1) for features in surveyed])
    variances, axes = torch.linalg.eigh(patches.T.cov())
    mean, axes = patches.mean(dim=0), axes[:, -TRAITS:] / variances[-TRAITS:].mean().sqrt()
    for example, features in zip(shuffled, chain(surveyed, described), strict=True):
        np.save(_file(example), ((features - mean) @ axes).permute(2, 0, 1).half().numpy())


def read_traits(example: Example, places: np.ndarray) -> Tensor:
    """Of (places, traits), at rows of x and y as fractions of the picture."""
    traits = torch.from_numpy(np.load(_file(example))).float()
    grid = torch.from_numpy(2 * places - 1).float()
    return F.grid_sample(traits[None], grid[None, None], "bilinear", "border", False)[0, :, 0].T


def _file(example: Example) -> Path:
    return example.path.with_suffix(".npy")


class Pupil(nn.Module):
    """Guesses the teacher's traits from the detector's features. It is dropped after training."""

    def __init__(self) -> None:
        super().__init__()
        self.cells = nn.Sequential(
            nn.Linear(NECK_CHANNELS, 2 * TRAITS), nn.ReLU(), nn.Linear(2 * TRAITS, TRAITS)
        )
        self.boxes = nn.Linear(HEAD_WIDTHS[-1], TRAITS)
        # Random guesses would disturb a trained detector with their first gradients.
        for last in (self.cells[-1], self.boxes):
            nn.init.zeros_(last.get_parameter("weight"))

    def forward(
        self, traits: Tensor, objects: Tensor, main: Tensor, rois: Tensor, embeddings: Tensor
    ) -> Tensor:
        """The loss. Half of a map's weight lies on its objects, and small ones count for more."""
        side, traits = traits.shape[1], traits.flatten(1, 2)
        covered = _covered(objects[..., :4], side)
        weights = (covered / (covered.sum(dim=2, keepdim=True) + 1).sqrt()).sum(dim=1)
        weights = weights / weights.mean().clamp(min=1e-3) + 1
        errors = (self.cells(main.flatten(2).mT) - traits).square().mean(dim=2)
        in_boxes = F.normalize(_covered(rois, side), p=1, dim=2) @ traits
        box_error = F.mse_loss(self.boxes(embeddings).float(), in_boxes.flatten(0, 1).float())
        return (errors * weights).mean() / 2 + BOX_SHARE * box_error


def _covered(boxes: Tensor, side: int) -> Tensor:
    """The share of each cell of the main map that each box covers."""
    edges = (boxes[..., None] / STRIDE - torch.arange(side, device=boxes.device)).clamp(0, 1)
    across, down = (edges[..., 2:, :] - edges[..., :2, :]).unbind(-2)
    return (down[..., None] * across[..., None, :]).flatten(-2)
