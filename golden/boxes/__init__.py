"""The box engine: from logits and deltas to boxes, and their suppression."""
