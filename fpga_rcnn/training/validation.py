"""Scoring a model on the pictures that it is not trained on, during a run and after it."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import numpy as np
from torchvision.models.detection import FasterRCNN

from fpga_rcnn.datasets.names import match_names
from fpga_rcnn.datasets.samples import Dataset
from fpga_rcnn.detector import Detector
from fpga_rcnn.images.reading import read_image
from fpga_rcnn.measuring.evaluation import find_all, float_finder
from fpga_rcnn.measuring.metrics import has_object, measure
from fpga_rcnn.measuring.plots import plot_progress, save_plot, save_plots
from fpga_rcnn.training.frame_rate import inputs_for
from fpga_rcnn.training.geometry import Geometry
from fpga_rcnn.training.trainer import Trainer

QUICK_SHARE = 0.012
"""A score on the way looks at this share of the pixels that the whole run trains on."""


class Validation:
    def __init__(
        self, name: str, dataset: Dataset, classes: Sequence[str], geometry: Geometry
    ) -> None:
        self._name, self._dataset, self._geometry = name, dataset, geometry
        self._finder = partial(float_finder, classes=classes, tile=geometry.tile)
        self._names = match_names(classes, dataset.classes)
        for sample in dataset.samples:
            read_image(sample.image)  # A damaged one is better found now than after an hour.

    def quick_scorer(self, views: int) -> Callable[[FasterRCNN], float] | None:
        """AP50 on as many pictures as a run of ``views`` can afford, if that is any."""
        geometry, samples = self._geometry, self._dataset.samples
        samples = [samples[n] for n in np.random.default_rng(0).permutation(len(samples))]
        inputs = np.cumsum([inputs_for(sample, geometry) for sample in samples])
        affordable = max(QUICK_SHARE * views * (geometry.view / geometry.size) ** 2, 4)
        part = Dataset(self._dataset.classes, samples[: int((inputs <= affordable).sum())])

        def score(model: FasterRCNN) -> float:
            found = find_all(self._finder(model), part.samples, self._names, quiet=True)
            return measure(part, found).coco["AP50"]

        return score if has_object(part) else None

    def report(self, model: FasterRCNN, detector: Detector, trainer: Trainer, folder: Path) -> None:
        save_plot(plot_progress(trainer.losses, trainer.scores), folder / "training.png")
        if has_object(self._dataset):
            on_golden = detector.finder("golden")
            for form, find in (("float", self._finder(model)), ("INT8", on_golden)):
                found = find_all(find, self._dataset.samples, self._names)
                accuracy = measure(self._dataset, found)
                scores = f"VOC07 mAP {accuracy.voc07_map:.1f}, AP50 {accuracy.coco['AP50']:.1f}"
                print(f"{form} on split {self._name}: {scores}", flush=True)
            save_plots(self._dataset, found, folder)
        print(f"plots are in {folder}")
