"""What ``fpga-rcnn bench`` measures, and what it compares that with."""
