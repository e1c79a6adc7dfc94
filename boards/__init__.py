"""Board definitions, bitstream builds and Verilog export."""
