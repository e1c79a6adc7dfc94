"""Calibration inputs, from whatever people keep them in: tensors, lists, data sets and loaders."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch.utils.data import DataLoader, Dataset, IterableDataset

from compiler.errors import UserError
from compiler.quantiser.calibration import MAX_SAMPLES, choose_samples
from fpga_rcnn.detector import as_pictures
from fpga_rcnn.network import as_floats

MAX_TAKEN = 4 * MAX_SAMPLES
"""An iterable may be endless. A sorted one shows more kinds of input the further it is read."""


def as_batch(calibration: Any) -> torch.Tensor:
    """A network's samples, as one float tensor."""
    if isinstance(calibration, torch.Tensor | np.ndarray):
        batch = as_floats(calibration, "calibration")
    else:
        samples = [as_floats(sample, "calibration") for sample in samples_of(calibration)]
        if len({sample.shape for sample in samples}) != 1:
            raise UserError("calibration needs at least one input, and all of one size")
        batch = torch.stack(samples)
    if not 2 <= batch.dim() <= 4 or not batch.numel():
        raise UserError(
            "calibration must be a batch of (channels, rows, columns), (channels, length) or "
            f"(features) inputs, not {tuple(batch.shape)}"
        )
    if batch.min() == batch.max():
        raise UserError("calibration is all one value; it must be typical inputs")
    return batch


def pictures_of(calibration: Any, channels: int = 3) -> list[torch.Tensor]:
    if not (pictures := as_pictures(samples_of(calibration), channels)):
        raise UserError("calibration needs at least one picture")
    return pictures


def samples_of(calibration: Any) -> list[Any]:
    """Single inputs, without their labels."""
    if isinstance(calibration, Image.Image) or getattr(calibration, "ndim", None) == 3:
        return [calibration]
    is_indexed = isinstance(calibration, list | tuple | torch.Tensor | np.ndarray | Dataset)
    if isinstance(calibration, list | tuple) and _is_labelled_batch(calibration):
        items: Iterable[Any] = [calibration]
    elif is_indexed and not isinstance(calibration, IterableDataset):
        items = (calibration[index] for index in choose_samples(len(calibration)))
    elif isinstance(calibration, Iterable) and not isinstance(calibration, str):
        items = calibration
    else:
        raise UserError(f"calibration must be a tensor, not a {type(calibration).__name__}")
    in_batches = isinstance(calibration, DataLoader) and calibration.batch_sampler is not None
    return list(islice((x for item in items for x in _unpacked(item, in_batches)), MAX_TAKEN))


def _unpacked(item: Any, is_batch: bool) -> Iterator[Any]:
    if isinstance(item, Mapping):
        item = next((x for x in item.values() if _is_input(x)), item)
    elif isinstance(item, list | tuple) and item and not isinstance(item[0], int | float):
        is_batch |= _is_labelled_batch(item)
        if _is_input(item[0]) or (isinstance(item[0], list | tuple) and _is_input(item[0][0])):
            item = item[0]
    is_list = isinstance(item, list | tuple) and item and _is_input(item[0])
    yield from item if is_batch or is_list or getattr(item, "ndim", None) == 4 else [item]


def _is_input(value: Any) -> bool:
    is_array = isinstance(value, torch.Tensor | np.ndarray)
    return isinstance(value, Image.Image) or (is_array and value.ndim > 0 and _is_float(value))


def _is_float(array: torch.Tensor | np.ndarray) -> bool:
    return "float" in str(array.dtype)


def _is_labelled_batch(pair: list[Any] | tuple[Any, ...]) -> bool:
    """Whether it is some inputs and a class number for each."""
    if len(pair) != 2 or not all(isinstance(x, torch.Tensor | np.ndarray) for x in pair):
        return False
    inputs, labels = pair
    return inputs.ndim > 1 and labels.shape == inputs.shape[:1] and not _is_float(labels)
