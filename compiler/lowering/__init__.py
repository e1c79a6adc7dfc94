"""From the graph's ops to steps: the engines' commands for any tile of a result."""
