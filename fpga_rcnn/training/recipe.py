"""The settings of a training run."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Recipe:
    epochs: int
    batch_size: int
    learning_rate: float
    frozen_stages: int
    """How many of the backbone's eight stages stay as they are, counted from the input."""
    augmentation: float
    """From 0 (flips and mild changes of scale) to 1 (mosaics, blends and strong colour changes)."""
    seed: int = 0


FROM_IMAGENET = Recipe(
    epochs=200, batch_size=32, learning_rate=2e-3, frozen_stages=0, augmentation=1.0
)
FROM_DETECTOR = Recipe(
    epochs=30, batch_size=8, learning_rate=2e-3, frozen_stages=5, augmentation=0.2
)
