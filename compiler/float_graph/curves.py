"""What kind of function a curve is, told from what it computes and not from how it is spelled."""

from math import inf
from typing import NamedTuple

import torch

from compiler.float_graph.layers import Curve

BEND = 12
"""Past this, SiLU and its kin are straight."""

_HALF = torch.cat([torch.linspace(0, 16, 4097), torch.logspace(-4, 6, 400)])
_PROBES = torch.cat([-_HALF, _HALF]).unique()


class Line(NamedTuple):
    """``clamp(gain * x + offset, low, high)``."""

    gain: float
    offset: float
    low: float
    high: float


def compose(outer: Curve, inner: Curve) -> Curve:
    return lambda x: outer(inner(x))


def as_line(curve: Curve) -> Line | None:
    """The same function as a clamped line, such as ReLU6 or a scaling, if it is one."""
    x, y = _PROBES.double(), curve(_PROBES.clone()).double()
    if not y.isfinite().all():
        return None
    low, high = float(y.min()), float(y.max())
    between = ((y > low) & (y < high)).nonzero().flatten()
    if len(between) < 2:
        return Line(0, low, -inf, inf) if low == high else None
    gain = (y[between[-1]] - y[between[0]]) / (x[between[-1]] - x[between[0]])
    nearest = between[x[between].abs().argmin()]
    offset = y[nearest] - gain * x[nearest]
    noise = 1e-6 * ((gain * x).abs() + offset.abs())
    if (((gain * x + offset).clamp(low, high) - y).abs() > noise).any():
        return None
    is_flat = [int((y == bound).sum()) > 1 for bound in (low, high)]
    return Line(
        float(gain), float(offset), low if is_flat[0] else -inf, high if is_flat[1] else inf
    )


def is_like_relu(curve: Curve) -> bool:
    """Whether it bends gently near zero, and then rises one for one. Convolutions can hold such."""
    x = _PROBES[_PROBES.abs() < 1000]
    y = curve(x.clone())
    is_gentle = (y.diff().abs() < 1.5 * x.diff() + 1e-4).all()
    far_left = y[x < -BEND].diff() / x[x < -BEND].diff()
    is_straight = (y - x)[x > BEND].abs().max() < 1e-3 and far_left.max() - far_left.min() < 1e-2
    return bool(is_gentle and is_straight and y[x.abs().argmin()].abs() < 1)


def varying_part(curve: Curve) -> tuple[float, float]:
    """Outside these bounds the function is flat, as far as a byte can tell."""
    y = curve(_PROBES.clone()).nan_to_num()
    near = y[_PROBES.abs() < BEND]
    tolerance = min(float(near.max() - near.min()), 1) / 3000
    left, right = (((y - end).abs() > tolerance).nonzero().flatten() for end in (y[0], y[-1]))
    if not len(left) or not tolerance:
        return -inf, inf
    low, high = float(_PROBES[left[0] - 1]), float(_PROBES[right[-1] + 1])
    return low if -BEND < low <= 0 else -inf, high if 0 <= high < BEND else inf


def is_bounded(curve: Curve) -> bool:
    low, high = varying_part(curve)
    return high - low < inf
