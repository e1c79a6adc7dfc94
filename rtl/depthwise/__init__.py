"""The depthwise engine: per-channel convolutions, channel scaling and global averages."""

from rtl.depthwise.engine import DepthwiseEngine

__all__ = ["DepthwiseEngine"]
