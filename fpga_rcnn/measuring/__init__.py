"""Measuring a model: its accuracy, and its speed."""
