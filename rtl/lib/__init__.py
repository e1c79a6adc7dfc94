"""Parts that the engines are built from: streams, RAMs, multipliers, loops and requantising."""
