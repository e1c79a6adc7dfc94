"""From a torch module to a quantised graph, a schedule and a memory image."""
