"""Frames a second through each link and through the camera, and the host's share of them."""
