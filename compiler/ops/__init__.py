"""The ops of the quantised graph, grouped by the engine that runs them."""
