"""A board at its pins: the real system among models of the parts around it."""
