"""From a torch module to a quantised graph: trace, fuse, calibrate and round."""
