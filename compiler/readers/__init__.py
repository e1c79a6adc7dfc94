"""From a user's model to a float graph."""
