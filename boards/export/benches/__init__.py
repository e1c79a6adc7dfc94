"""Self-checking Verilog-2005 test benches, with vectors from the golden models."""
