"""Compiled simulators, and checks of each hardware module against golden."""
