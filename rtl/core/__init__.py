"""What runs the engines: the sequencer, the scratchpad and the way to external memory."""

from rtl.core.top import Core

__all__ = ["Core"]
