"""What a detector has beyond its layers: its way with pictures, and its boxes."""
