"""Run PyTorch detectors and classifiers on an INT8 FPGA accelerator."""
