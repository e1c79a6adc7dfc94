"""The settings of a training run."""

import math
from dataclasses import dataclass, replace

from compiler.errors import UserError

LEAST_VIEWS = 10_000
"""By default a small data set is passed over until the model has seen this many pictures."""
LIMITS = {
    "epochs": (1, 1_000_000),
    "batch_size": (1, 1024),
    "learning_rate": (1e-9, 1),
    "frozen_stages": (0, 8),
    "augmentation": (0, 1),
    "teaching": (0, 100),
    "blend": (0, 1),
    "backbone_blend": (0, 1),
    "seed": (0, 2**32 - 1),
}


@dataclass(frozen=True)
class Recipe:
    epochs: int
    batch_size: int
    learning_rate: float
    frozen_stages: int
    """How many of the backbone's eight stages stay as they are, counted from the input."""
    augmentation: float
    """From 0 (flips and mild changes of scale) to 1 (mosaics, blends and strong colour changes)."""
    teaching: float = 0.0
    """The weight of a teacher's description of the pictures, beside their labels'."""
    blend: float = 0.0
    """The starting model's share in the result. Two good models' mean is often better than both."""
    backbone_blend: float = 0.0
    """The same for the backbone alone, which a long run fits too closely to its own pictures."""
    seed: int = 0

    def __post_init__(self) -> None:
        for name, (least, most) in LIMITS.items():
            if not least <= getattr(self, name) <= most:
                raise UserError(f"--{name.replace('_', '-')} must be from {least} to {most}")


FROM_IMAGENET = Recipe(
    epochs=28, batch_size=8, learning_rate=2e-3, frozen_stages=4, augmentation=0.5
)
FROM_DETECTOR = Recipe(
    epochs=30, batch_size=8, learning_rate=2e-3, frozen_stages=5, augmentation=0.2
)
FOR_SMALL_OBJECTS = Recipe(
    epochs=12, batch_size=8, learning_rate=2e-3, frozen_stages=4, augmentation=0.5
)
"""From a detector, which has seen few small objects and has more to learn of them."""


def default_recipe(views: int, *, imagenet: bool, crops: bool) -> Recipe:
    """For a data set of which one epoch shows this many ``views``."""
    recipe = FROM_IMAGENET if imagenet else FOR_SMALL_OBJECTS if crops else FROM_DETECTOR
    return replace(recipe, epochs=max(recipe.epochs, math.ceil(LEAST_VIEWS / views)))
