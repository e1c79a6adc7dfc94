"""The integer reference for the hardware, in torch."""
