"""A model in floating point: what every reader makes, and the quantiser takes."""
