"""A board at its pins: the real system between a model of the SDRAM and a serial port."""
