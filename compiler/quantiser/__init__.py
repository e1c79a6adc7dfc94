"""From a float graph to the quantised graph."""
