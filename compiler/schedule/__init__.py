"""From steps to one program: what stays on chip, where it lies, and when each engine works."""
