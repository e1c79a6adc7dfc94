"""Keeping the pictures that score a model apart from those that train it."""

import hashlib
import os
import sys
from collections import Counter
from collections.abc import Collection, Iterable

from compiler.errors import UserError
from fpga_rcnn.datasets.layouts import HELD_OUT_SPLITS, TRAINING_SPLITS, Layout
from fpga_rcnn.datasets.samples import Dataset, Sample

HELD_OUT = "held-out"
SHARE = 0.15
MOST_HELD_OUT = 1000


def for_training(layout: Layout, split: str) -> tuple[Dataset, str, Dataset]:
    """The pictures to train on, and the name and pictures of a split with none of those."""
    training = layout.read_labelled(split)
    seen = {sample.fingerprint for sample in training.samples}
    for name in HELD_OUT_SPLITS:
        is_other = name in layout.names and name != split
        if is_other and (validation := _unseen(layout, name, seen)).classes:
            return training, name, validation
    held = {sample.fingerprint for sample in hold_out(training.samples)}
    return without(training, held), HELD_OUT, without(training, seen - held)


def for_scoring(layout: Layout, split: str | None, seen: Collection[str]) -> tuple[str, Dataset]:
    """The split that was asked for, or else pictures that the model has not ``seen``."""
    if split is not None and (split in layout.names or split not in ("val", HELD_OUT)):
        return split, layout.read_labelled(layout.choose(split, ()))
    held_out = [name for name in HELD_OUT_SPLITS if name in layout.names and split != HELD_OUT]
    for name in held_out:
        if (dataset := _unseen(layout, name, seen)).classes:
            return name, dataset
    name = layout.choose(None, (*HELD_OUT_SPLITS, *TRAINING_SPLITS))
    whole = layout.read_labelled(name)
    dataset = without(whole, seen)
    if len(dataset.samples) == len(whole.samples):
        if split is None and name not in TRAINING_SPLITS:
            return name, dataset
    elif dataset.classes:
        return HELD_OUT, dataset
    raise UserError(
        f"{layout.path} has no pictures that were kept out of training; "
        f"give --split {name} to score training pictures"
    )


def hold_out(samples: list[Sample]) -> list[Sample]:
    """A share that the pictures' names settle, and that leaves every class some pictures."""
    left = Counter(name for sample in samples for name in _classes(sample))
    held: list[Sample] = []
    ranked = sorted(samples, key=lambda x: hashlib.sha256(os.fsencode(x.image.stem)).digest())
    # Pictures with objects and pictures without each give their share.
    for group in ([x for x in ranked if x.objects], [x for x in ranked if not x.objects]):
        wanted = len(held) + round(len(group) * min(SHARE, MOST_HELD_OUT / len(samples)))
        for sample in group:
            if len(held) < wanted and all(left[name] > 1 for name in _classes(sample)):
                left.subtract(_classes(sample))
                held.append(sample)
    return held


def without(dataset: Dataset, seen: Collection[str]) -> Dataset:
    return _of(x for x in dataset.samples if not (seen and x.fingerprint in seen))


def _unseen(layout: Layout, split: str, seen: Collection[str]) -> Dataset:
    try:
        return without(layout.read(split), seen)
    except UserError as error:
        # Many data sets list a test split, and keep its labels secret.
        if split != "test" or not any(name in layout.names for name in TRAINING_SPLITS):
            raise
        print(f"warning: split test is left out: {error}", file=sys.stderr)
        return Dataset([], [])


def _classes(sample: Sample) -> set[str]:
    return {item.name for item in sample.objects}


def _of(samples: Iterable[Sample]) -> Dataset:
    samples = list(samples)
    return Dataset(sorted(set().union(*map(_classes, samples))), samples)
