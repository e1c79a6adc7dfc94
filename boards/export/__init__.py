"""What ``boards.verilog`` writes: modules, test benches and the register map."""
