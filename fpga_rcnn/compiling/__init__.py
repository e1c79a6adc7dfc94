"""From what users hand to ``compile``, to the compiler's steps for each kind of model."""
