"""The shipped detector: its float definition and its trained INT8 file."""

from pathlib import Path

SHIPPED_DETECTOR = Path(__file__).with_name("voc_detector.safetensors")
