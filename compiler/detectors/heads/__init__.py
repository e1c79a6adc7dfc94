"""The head of a one-stage detector: recognising it, and handing it to the box engine."""
