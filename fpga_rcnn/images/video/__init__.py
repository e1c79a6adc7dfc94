"""Video files and webcams: reading them, following objects through them, and writing them."""
