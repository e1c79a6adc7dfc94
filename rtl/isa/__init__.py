"""The instruction set, defined once for both the hardware and the compiler."""
