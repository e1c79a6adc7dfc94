"""From a user's model to a float graph.

Both readers run the model once in torch, under one tracer, so each layer is read in one place.
"""

from compiler.readers.cutting import Cut
from compiler.readers.module import for_inference, read_module
from compiler.readers.reading import Reading

__all__ = ["Cut", "Reading", "for_inference", "read_module"]
