"""Training the float detector, in batches that keep a GPU busy."""
