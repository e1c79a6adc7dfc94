"""The core behind AXI4, for other people's systems."""
