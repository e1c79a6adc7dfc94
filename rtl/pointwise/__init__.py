"""The pointwise engine: dense convolutions and linear layers on a systolic array."""

from rtl.pointwise.engine import PointwiseEngine

__all__ = ["PointwiseEngine"]
