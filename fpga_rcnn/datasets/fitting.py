"""Checking labels against their pictures, and bringing boxes to the upright picture's pixels."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from compiler.errors import UserError
from fpga_rcnn.datasets.samples import Dataset, Labels, Sample, Size, tidy_box
from fpga_rcnn.images.reading import read_size

BOX_UNITS = {
    "pixels": "pixels of the upright picture as it is now",
    "scaled": "pixels of the size that the label file states",
    "fractions": "fractions of the picture, from 0 to 1",
    "unturned": "pixels of the picture before EXIF turns it",
}
FAR = 0.25
"""How far a box may reach beyond its picture, as a share of the picture's side."""
NEAR = 0.02
TURNS = {2: "x", 3: "xy", 4: "y", 5: "t", 6: "tx", 7: "txy", 8: "ty"}
"""What each EXIF orientation does: transpose, then mirror x, then mirror y."""


def fit_dataset(pictures: Sequence[Labels], units: str | None = None) -> Dataset:
    """Names that differ only in case become one class, in its commonest spelling."""
    spellings: dict[str, str] = {}
    for name, _ in Counter(item.name for x in pictures for item in x.objects).most_common():
        spellings.setdefault(name.casefold(), name)
    samples = []
    for labels in pictures:
        objects = [replace(item, name=spellings[item.name.casefold()]) for item in labels.objects]
        samples.append(fit(replace(labels, objects=objects), units))
    return Dataset(sorted({item.name for sample in samples for item in sample.objects}), samples)


def fit(labels: Labels, units: str | None = None) -> Sample:
    """``units`` is a key of ``BOX_UNITS``. Without it, labels that leave doubt are refused."""
    size, orientation = read_size(labels.image)
    if not labels.objects:
        return Sample(labels.image, [], size)
    corners = np.array([item.box for item in labels.objects], dtype=float).reshape(-1, 2)
    stored = (size[1], size[0]) if orientation > 4 else size
    is_tiny = np.abs(corners).max() < 2 < min(size)
    if units is None and not labels.in_fractions:
        _refuse_doubt(labels, corners, size, stored, is_tiny)
    is_unturned = units == "unturned" and (stored == size or labels.stated_size != size)
    frame = stored if is_unturned else size
    if labels.in_fractions or (units == "fractions" and is_tiny):
        frame = (1, 1)
    elif units == "scaled":
        frame = labels.stated_size or size
    if is_unturned:
        turns = TURNS.get(orientation, "")
        if "t" in turns:
            corners, frame = corners[:, ::-1], (frame[1], frame[0])
        corners = np.where(["x" in turns, "y" in turns], frame - corners, corners)
    gain = np.divide(size, frame)
    boxes = map(tidy_box, (corners * gain).clip(0, size).reshape(-1, 4).tolist())
    objects = [
        replace(item, box=box, mask_area=item.mask_area if frame == size else None)
        for item, box in zip(labels.objects, boxes, strict=True)
        if box
    ]
    return Sample(labels.image, objects, size)


def _refuse_doubt(
    labels: Labels, corners: np.ndarray, size: Size, stored: Size, is_tiny: bool
) -> None:
    stated = labels.stated_size or size
    overhang = np.maximum(corners - size, -corners).max(axis=0) - 1
    beyond = (overhang / size).max()
    differs = not np.allclose(stated, size, rtol=0.005, atol=1)
    # A tile may keep the size of the picture that it was cut from.
    is_tile = np.greater_equal(stated, size).all() and beyond <= NEAR
    says = f"{labels.source} is for a picture of {_show(stated)}, but {labels.image.name} is"
    as_is = "or --boxes pixels if the boxes fit it as it is"
    if is_tiny:
        raise UserError(
            f"{labels.source} has corners from 0 to 1, but {labels.image.name} is {_show(size)}; "
            "give --boxes fractions if they are fractions of it"
        )
    if differs and stated == stored:
        raise UserError(
            f"{says} {_show(size)} once EXIF turns it; give --boxes unturned if it was labelled "
            f"before turning, {as_is}"
        )
    if differs and not is_tile:
        raise UserError(
            f"{says} {_show(size)}; give --boxes scaled if it was resized after labelling, {as_is}"
        )
    if beyond > (FAR if stored == size or labels.stated_size else NEAR):
        x, y = corners[(np.maximum(corners - size, -corners) / size).max(axis=1).argmax()]
        turned = "" if stored == size else ", or --boxes unturned if they were drawn before turning"
        raise UserError(
            f"{labels.source} has a corner at {x:.0f},{y:.0f}, far outside {labels.image.name}, "
            f"which is {_show(size)}; give --boxes pixels to cut boxes at its edges{turned}"
        )


def _show(size: Size) -> str:
    return f"{size[0]}x{size[1]}"
