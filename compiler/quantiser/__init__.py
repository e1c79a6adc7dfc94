"""From a float graph to the quantised graph."""

from compiler.quantiser.quantise import Given, Quantised, quantise

__all__ = ["Given", "Quantised", "quantise"]
