"""Sharing external memory between the core and the parts around it."""

from amaranth.lib import data

from rtl.io.sdram.chip import BEAT_ADDRESS

ADDRESS_BITS = BEAT_ADDRESS.size
"""Of a beat, for every part but the core."""
EXTENT = data.StructLayout({"address": ADDRESS_BITS, "beats": 16})
