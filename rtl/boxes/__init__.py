"""The box engine: anchors, top-k, softmax, decoding and NMS."""

from rtl.boxes.engine import BoxEngine

__all__ = ["BoxEngine"]
