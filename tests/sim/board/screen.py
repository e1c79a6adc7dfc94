"""What the camera's scaler and the display should give, worked out on whole pictures."""

import numpy as np

from fpga_rcnn.live.labels import colour_of, lettering

BITS = np.array([5, 6, 5])


def _widened(levels, bits):
    """To a byte, with the top bits repeated below."""
    return levels << 8 - bits | levels >> np.maximum(2 * bits - 8, 0) * (bits < 8)


def scaled(frame, rows, columns):
    """The mean of the square of four that ends each pixel's share of the frame."""
    levels = np.pad(frame.astype(int) >> 8 - BITS, ((1, 0), (1, 0), (0, 0)), "edge")
    sums = levels[1:, 1:] + levels[1:, :-1] + levels[:-1, 1:] + levels[:-1, :-1]
    means = (sums << 6 - BITS) + (sums >> 2 * BITS - 6)
    y, x = (-(-np.arange(1, n + 1) * whole // n) - 1 for n, whole in ((rows, 480), (columns, 640)))
    return means[np.ix_(y, x)].astype(np.uint8)


def painted(frame, corners, numbers, classes, size):
    """``corners`` are in sixteenths of the pixels of a model's input of ``size``."""
    canvas = np.zeros((260, 512, 3), int)
    canvas[:240, :320] = scaled(frame, 240, 320) >> 8 - BITS
    scales = np.rint(4096 * np.array([320 / size[1], 240 / size[0]] * 2)).astype(int)
    places = (np.asarray(corners) * scales >> 16).clip(0, [319, 239] * 2)
    for (left, top, right, bottom), number in zip(places, numbers, strict=True):
        levels = np.array(colour_of(number))
        colour = levels << BITS - 3 | levels >> 6 - BITS
        canvas[[top, bottom], left : right + 1] = canvas[top : bottom + 1, [left, right]] = colour
        ink = np.pad(lettering(classes[number - 1], number), ((1, 1), (0, 0)))
        top -= len(ink) * (top >= len(ink))
        canvas[top : top + len(ink), left : left + ink.shape[1]] = np.where(
            ink[..., None], 0, colour
        )
    return _widened(canvas[:240, :320], BITS).repeat(2, axis=0).repeat(2, axis=1).astype(np.uint8)
